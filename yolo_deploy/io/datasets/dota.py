"""Read DOTA's labelTxt: a file for each image, with four corners and a class name on each line."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.datasets.dataset import (
    MAX_COORDINATE,
    Annotation,
    Dataset,
    Sample,
    missing_labels_note,
)
from yolo_deploy.io.datasets.label_lines import parse_lines, raise_problems
from yolo_deploy.io.datasets.paths import fold_case, spelling_on_disk
from yolo_deploy.io.finding import files_under, images_under

# MMRotate writes the labels of its tiles to annfiles/.
_LABEL_FOLDERS = ("labeltxt", "annfiles")
_HEADER = re.compile(r"\W*[a-z][a-z_ ]*['\"]?\s*:", re.IGNORECASE)
_COMMENT = r"(?<!\S)#"  # A class name can have a # inside it.


def label_folder(path: Path) -> Path | None:
    """Return a folder's DOTA labels. A folder of labels, such as labelTxt-v1.5, is its own."""
    if path.is_dir() and path.absolute().name.lower().startswith(_LABEL_FOLDERS):
        return path
    return next(filter(Path.is_dir, (spelling_on_disk(path / n) for n in _LABEL_FOLDERS)), None)


def read_dota(source: Path, label_folders: Sequence[Path], with_polygons: bool) -> Dataset:
    """Read folders of labels, each with the images folder that is beside it."""
    files: dict[Path, Path | None] = {}
    for folder in label_folders:
        files |= _labels_by_image(folder)
    classes: dict[str, int] = {}
    problems: list[str] = []

    def parse(words: list[str]) -> Annotation | None:
        if _HEADER.match(" ".join(words)):
            return None
        corners, name, is_difficult = _parse_object(words)
        found = Annotation.around(classes.setdefault(name, len(classes)), corners, with_polygons)
        return replace(found, is_crowd=is_difficult)

    samples = [
        Sample(image, parse_lines(file, parse, problems, _COMMENT) if file else [])
        for image, file in files.items()
    ]
    raise_problems(problems)
    if not classes:
        raise YoloDeployError(f"the label files of {source} hold no objects.")
    notes = missing_labels_note([image for image, file in files.items() if not file])
    return Dataset(source, tuple(classes), tuple(samples), classes_are_ordered=False, notes=notes)


def _labels_by_image(folder: Path) -> dict[Path, Path | None]:
    image_folder = spelling_on_disk(folder.absolute().parent / "images")
    if not (images := _by_stem(images_under(image_folder))):
        raise YoloDeployError(f"{image_folder} holds no images for the labels in {folder}.")
    labels = _by_stem(files_under(folder, (".txt",)))
    if orphans := [file for stem, file in labels.items() if stem not in images]:
        raise YoloDeployError(
            f"{len(orphans):,} label files match no image in {image_folder}, such as {orphans[0]}. "
            "Rename them, restore their images, or remove them."
        )
    return {image: labels.get(stem) for stem, image in images.items()}


def _by_stem(files: Sequence[Path]) -> Mapping[str, Path]:
    by_stem: dict[str, Path] = {}
    for file in files:
        if (other := by_stem.setdefault(fold_case(file.stem), file)) != file:
            raise YoloDeployError(
                f"{other} and {file} have one name, by which labels are matched. Remove one."
            )
    return by_stem


def _parse_object(words: list[str]) -> tuple[list[float], str, bool]:
    """Return a line's corners, its class, and whether it is difficult, which it may not say."""
    try:
        corners = [*map(float, words[:8])]
    except ValueError:
        corners = []
    if len(words) < 9 or not (corners and all(abs(each) <= MAX_COORDINATE for each in corners)):
        raise ValueError(
            f"expected eight coordinates and a class name, found {' '.join(words)[:50]!r}"
        )
    if len(words) == 9 and re.fullmatch(r"-?\d*\.\d+", words[8]):
        raise ValueError("this is YOLO text, which belongs in a labels folder with a data.yaml")
    name, flag = words[8:], "0"
    if len(name) > 1 and re.fullmatch(r"\d(\.0*)?", name[-1]):
        flag = name.pop()
    # A tile marks an object that its edge cuts with 2, which is ignored as 1 is.
    return corners, " ".join(name), float(flag) != 0
