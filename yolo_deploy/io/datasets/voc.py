"""Read a Pascal VOC dataset, which has an XML file for each image."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.datasets.dataset import Annotation, Dataset, Sample, missing_labels_note
from yolo_deploy.io.datasets.paths import fold_case, spelling_on_disk
from yolo_deploy.io.files import with_forward_slashes
from yolo_deploy.io.finding import files_under, has_files_under, images_under
from yolo_deploy.io.text_files import read_lines

_XML_FOLDERS = ("Annotations", "labels")
# Some tools write these words in <difficult> in place of 0 and 1.
_DIFFICULT_WORDS = dict.fromkeys(("false", "no", "none", "unspecified", "unknown"), False)
_DIFFICULT_WORDS |= dict.fromkeys(("true", "yes"), True)


def is_voc(path: Path) -> bool:
    """Return whether a path is a VOC folder, or a list of images in a VOC folder's ImageSets/."""
    if path.is_dir():
        return _xml_folder(path) is not None
    return "ImageSets" in path.absolute().parts[-3:-1]


def read_voc(path: Path) -> Dataset:
    """Read a VOC folder, or a list in its ImageSets/. An image with no XML file is a background."""
    root = path.absolute()
    if path.is_dir():
        files = _xml_files(root)
        root = root.parent if root.name.lower() in map(str.lower, _XML_FOLDERS) else root
    else:
        root = next(folder for folder in root.parents if folder.name == "ImageSets").parent
        files = _xml_files(root)
    # FiftyOne keeps the images in data/, and the XML files in labels/.
    names = ["JPEGImages", "images", *(["data"] if (root / "labels").is_dir() else [])]
    named = (images_under(spelling_on_disk(root / name)) for name in names)
    in_image_folder = next(filter(None, named), [])
    images = in_image_folder or images_under(root)
    by_stem = _by_stem(images)
    if not path.is_dir():
        files, images = _read_image_set(path, _by_stem(files), by_stem)
    classes: dict[str, int] = {}
    samples = [_read_sample(file, by_stem, classes) for file in files]
    labelled_by: dict[Path, Path] = {}
    for file, sample in zip(files, samples, strict=True):
        if (first := labelled_by.setdefault(sample.path, file)) != file:
            raise YoloDeployError(f"{first} and {file} both label {sample.path}. Move one of them.")
    if not classes:
        raise YoloDeployError(f"{path} has no objects.")
    if path.is_dir() and not in_image_folder:
        # Other folders of the dataset may hold masks or drawn results.
        folders = {image.parent for image in labelled_by}
        images = [image for image in images if not folders.isdisjoint(image.parents)]
    # A copy of a labelled image under the same name, such as its mask, is not a background.
    stems = {(image.parent, image.stem) for image in labelled_by}
    backgrounds = [image for image in images if (image.parent, image.stem) not in stems]
    samples += [Sample(image, []) for image in backgrounds]
    notes = missing_labels_note(backgrounds)
    return Dataset(path, tuple(classes), tuple(samples), classes_are_ordered=False, notes=notes)


def _xml_folder(root: Path) -> Path | None:
    """Return the folder that holds a dataset's XML files, without listing them all."""
    folders = [spelling_on_disk(root / name) for name in _XML_FOLDERS]
    # A folder with no XML file at its top level holds several splits, or is not a dataset.
    if any(root.glob("[!.]*.[xX][mM][lL]")):
        folders.append(root)
    return next((folder for folder in folders if has_files_under(folder, (".xml",))), None)


def _xml_files(root: Path) -> list[Path]:
    return files_under(folder, (".xml",)) if (folder := _xml_folder(root)) else []


def _by_stem(files: Iterable[Path]) -> dict[str, list[Path]]:
    groups = defaultdict[str, list[Path]](list)
    for file in files:
        groups[fold_case(file.stem)].append(file)
    return groups


def _read_image_set(
    list_file: Path, xml_files: dict[str, list[Path]], images: dict[str, list[Path]]
) -> tuple[list[Path], list[Path]]:
    """Return the XML files that a list names, and the images in it that have none."""
    files, backgrounds = dict[Path, None](), dict[Path, None]()
    for line in read_lines(list_file):
        if file := _file_for_line(line, xml_files, list_file):
            files[file] = None
        elif image := _file_for_line(line, images, list_file):
            backgrounds[image] = None
        else:
            raise YoloDeployError(f"{list_file} lists {line}, which has no XML file and no image.")
    # An XML file under a wrong name would turn its image into a background.
    orphans = [found[0] for stem, found in xml_files.items() if stem not in images]
    if backgrounds and (orphans := [file for file in orphans if file not in files]):
        raise YoloDeployError(
            f"{next(iter(backgrounds))} has no XML file, and {len(orphans):,} XML files match no "
            f"image, such as {orphans[0]}. Give each its image's name, or remove it."
        )
    return [*files], [*backgrounds]


def _file_for_line(line: str, by_stem: dict[str, list[Path]], list_file: Path) -> Path | None:
    """Return the file that a line of an image list names, or None if there is none.

    The name may hold spaces. In the list for a single class, it is followed by -1, 0 or 1.
    """
    for stem in (line, re.sub(r"\s+(-1|0|1)$", "", line), Path(with_forward_slashes(line)).stem):
        found = by_stem.get(fold_case(stem), [])
        found = [file for file in found if file.parent.name.lower() == "annotations"] or found
        found = [file for file in found if file.stem == stem] or found
        if len(found) > 1:
            raise YoloDeployError(
                f"{list_file} lists {line}, which could be {found[0]} or {found[1]}. Move one."
            )
        if found:
            return found[0]
    return None


def _find_image(xml: Path, stated: Path, images: dict[str, list[Path]]) -> Path:
    """Return the image that an XML file labels. `stated` is the path in its <filename>."""
    # The XML file's own name comes first, since <filename> goes stale when files are renamed.
    found = images.get(fold_case(xml.stem)) or images.get(fold_case(stated.stem)) or []
    found = [image for image in found if image.stem == xml.stem] or found
    found = [image for image in found if image.parent == xml.parent] or found
    found = [image for image in found if image.name == stated.name] or found
    if not found:
        raise YoloDeployError(f"cannot find the image of {xml}, in JPEGImages or beside it.")
    if len(found) > 1:
        raise YoloDeployError(f"{xml} could label {found[0]} or {found[1]}. Move one of them.")
    return found[0]


def _read_sample(path: Path, images: dict[str, list[Path]], classes: dict[str, int]) -> Sample:
    """Parse one XML file, and add any class that is new to `classes`."""
    try:
        root = ElementTree.fromstring(path.read_bytes().lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise YoloDeployError(f"{path} is not valid XML: {error}.") from error
    if root.tag != "annotation":
        raise YoloDeployError(f"{path} is not a Pascal VOC file: it has no <annotation>.")

    def number(element: ElementTree.Element, tag: str, default: str = "") -> float:
        text = (element.findtext(tag) or "").strip() or default
        try:
            if math.isfinite(value := float(text)):
                return value
        except ValueError:
            pass
        raise YoloDeployError(f"{path}: {tag} must be a number, not {text!r}.")

    image = _find_image(path, Path(with_forward_slashes(root.findtext("filename") or "")), images)
    objects = []
    for element in root.findall("object"):
        corners = ("xmin", "ymin", "xmax", "ymax")
        left, top, right, bottom = (number(element, f"bndbox/{tag}") for tag in corners)
        name = unicodedata.normalize("NFC", element.findtext("name") or "").strip()
        if not name or right < left or bottom < top:
            raise YoloDeployError(f"{path}: each object needs a name, and each min below its max.")
        box = (left, top, right - left, bottom - top)
        word = (element.findtext("difficult") or "").strip().lower()
        difficult = (
            _DIFFICULT_WORDS[word]
            if word in _DIFFICULT_WORDS
            else bool(number(element, "difficult", "0"))
        )
        objects.append(Annotation(classes.setdefault(name, len(classes)), box, is_crowd=difficult))
    width, height = (int(number(root, f"size/{side}", "0")) for side in ("width", "height"))
    return Sample(image, objects, (width, height) if width and height else None)
