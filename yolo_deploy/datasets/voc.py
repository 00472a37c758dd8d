"""Pascal VOC: an XML file for each image."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from yolo_deploy.datasets.dataset import Dataset, Sample, Truth
from yolo_deploy.datasets.spelling import folded, on_disk
from yolo_deploy.errors import YoloDeployError
from yolo_deploy.files import portable
from yolo_deploy.media.finding import files_under, images_under
from yolo_deploy.text_files import read_lines


def is_voc(path: Path) -> bool:
    return bool(_xml_files(path)) if path.is_dir() else "ImageSets" in path.absolute().parts[-3:-1]


def read_voc(path: Path) -> Dataset:
    """A folder with Annotations/ or with XML beside its images, or a list in its ImageSets/."""
    root = path.absolute()
    if path.is_dir():
        files = _xml_files(root)
        root = root.parent if root.name.lower() == "annotations" else root
    else:
        root = next(folder for folder in root.parents if folder.name == "ImageSets").parent
        by_stem = _by_stem(_xml_files(root))
        files = [_listed_file(line, by_stem, path) for line in read_lines(path)]
    folders = [
        folder for name in ("JPEGImages", "images") if (folder := on_disk(root / name)).is_dir()
    ]
    images = _by_stem(images_under(folders[0] if folders else root))
    classes: dict[str, int] = {}
    samples = tuple(_sample(file, images, classes) for file in files)
    labelled_by: dict[Path, Path] = {}
    for file, sample in zip(files, samples, strict=True):
        if (first := labelled_by.setdefault(sample.path, file)) != file:
            raise YoloDeployError(f"{first} and {file} both label {sample.path}. Move one of them.")
    if not classes:
        raise YoloDeployError(f"{path} has no objects.")
    return Dataset(path, tuple(classes), samples, classes_are_ordered=False)


def _xml_files(folder: Path) -> list[Path]:
    if files := files_under(on_disk(folder / "Annotations"), (".xml",)):
        return files
    # With none at its top, a folder holds several splits, or is no dataset.
    return files_under(folder, (".xml",)) if any(folder.glob("[!.]*.[xX][mM][lL]")) else []


def _by_stem(files: Iterable[Path]) -> dict[str, list[Path]]:
    groups = defaultdict[str, list[Path]](list)
    for file in files:
        groups[folded(file.stem)].append(file)
    return groups


def _listed_file(line: str, by_stem: dict[str, list[Path]], listing: Path) -> Path:
    """A name may hold spaces. In one class's list, a flag follows it."""
    for stem in (line, line.rsplit(maxsplit=1)[0], Path(portable(line)).stem):
        found = by_stem.get(folded(stem), [])
        found = [file for file in found if file.parent.name.lower() == "annotations"] or found
        found = [file for file in found if file.stem == stem] or found
        if len(found) > 1:
            raise YoloDeployError(
                f"{listing} lists {line}, which could be {found[0]} or {found[1]}. Move one."
            )
        if found:
            return found[0]
    raise YoloDeployError(f"{listing} lists {line}, which has no XML file in Annotations.")


def _image_of(xml: Path, stated: Path, images: dict[str, list[Path]]) -> Path:
    # The XML's own name comes first: <filename> goes stale when files are renamed.
    found = images.get(folded(xml.stem)) or images.get(folded(stated.stem)) or []
    found = [image for image in found if image.stem == xml.stem] or found
    found = [image for image in found if image.parent == xml.parent] or found
    found = [image for image in found if image.name == stated.name] or found
    if not found:
        raise YoloDeployError(f"cannot find the image of {xml}, in JPEGImages or beside it.")
    if len(found) > 1:
        raise YoloDeployError(f"{xml} could label {found[0]} or {found[1]}. Move one of them.")
    return found[0]


def _sample(path: Path, images: dict[str, list[Path]], classes: dict[str, int]) -> Sample:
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

    image = _image_of(path, Path(portable(root.findtext("filename") or "")), images)
    objects = []
    for element in root.findall("object"):
        corners = ("xmin", "ymin", "xmax", "ymax")
        left, top, right, bottom = (number(element, f"bndbox/{tag}") for tag in corners)
        name = unicodedata.normalize("NFC", element.findtext("name") or "").strip()
        if not name or right < left or bottom < top:
            raise YoloDeployError(f"{path}: each object needs a name, and each min below its max.")
        box = (left, top, right - left, bottom - top)
        difficult = bool(number(element, "difficult", "0"))
        objects.append(Truth(classes.setdefault(name, len(classes)), box, is_crowd=difficult))
    width, height = (int(number(root, f"size/{side}", "0")) for side in ("width", "height"))
    return Sample(image, objects, (width, height) if width and height else None)
