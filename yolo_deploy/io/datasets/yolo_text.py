"""YOLO text labels: a file for each image, with a line of class, x, y, width and height a box."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from yolo_deploy.core.errors import YoloDeployError, listed_problems
from yolo_deploy.io.datasets.dataset import Annotation, Dataset, Sample, missing_labels_note
from yolo_deploy.io.datasets.paths import folded, on_disk
from yolo_deploy.io.finding import SUFFIXES, files_under
from yolo_deploy.io.text_files import read_text

_SLACK = 0.05  # Labelling tools let a box overhang the image a little.
_LABEL_LINE = re.compile(rb"^\W*\d[\d.]*(?:[ \t]+-?[\d.][\d.eE+-]*){4}", re.MULTILINE)


def label_images(
    source: Path, classes: Sequence[str], entries: Mapping[Path, Sequence[Path]], with_labels: bool
) -> Dataset:
    """Read the labels of a dataset's images. An image with no label file is a background.

    `entries` has each folder or list file that the dataset names, with its images.
    """
    for entry, own in entries.items():
        if not own:
            raise YoloDeployError(f"{entry}, which {source} names, holds no images.")
    listed = [image for own in entries.values() for image in own]
    dataset = Dataset.unlabelled(source, images := [*dict.fromkeys(listed)])
    if not with_labels:
        return dataset
    files = _label_files(images)
    for entry, own in entries.items():
        _refuse_strays(entry, own, {file for image in own for file in files[image]})
        if not any(files[image] for image in own):
            raise YoloDeployError(
                f"no image of {entry} has labels. For {own[0].name} they would be in "
                f"{_label_paths(own[0])[0]}. If all are backgrounds, make that an empty file."
            )
    problems: list[str] = []
    samples = []
    for image in images:
        objects, *others = [_read_labels(f, len(classes), problems) for f in files[image]] or [[]]
        if any({*other} != {*objects} for other in others):
            first, second = files[image]
            problems.append(f"{first} and {second} label one image differently. Remove one.")
        samples.append(Sample(image, objects, is_normalized=True))
    if problems:
        raise YoloDeployError(listed_problems(problems))
    notes = missing_labels_note([image for image in images if not files[image]])
    if repeats := len(listed) - len(images):
        notes += (f"Images that are listed again count once: {repeats:,} repeats are left out.",)
    return Dataset(source, tuple(classes), tuple(samples), notes=notes)


def _label_files(images: Sequence[Path]) -> dict[Path, list[Path]]:
    places = {image: _label_paths(image) for image in images}
    exact = {image: [*filter(Path.is_file, paths)] for image, paths in places.items()}
    # a.txt is not for A.jpg where there is an a.jpg too.
    taken = {file for files in exact.values() for file in files}

    def respelled(paths: list[Path]) -> list[Path]:
        return [path for path in map(on_disk, paths) if path.is_file() and path not in taken]

    return {image: exact[image] or respelled(places[image]) for image in images}


def _label_paths(image: Path) -> list[Path]:
    return [folder / f"{image.stem}.txt" for folder in _label_folders(image.parent)]


def _label_folders(images: Path) -> list[Path]:
    """Return the `labels` folder that mirrors a folder of images, if any, and then that folder."""
    parts = images.absolute().parts
    mirrored = [i for i, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
    return [*(Path(*parts[:i], "labels", *parts[i + 1 :]) for i in mirrored[-1:]), Path(*parts)]


def _refuse_strays(entry: Path, images: Sequence[Path], used: set[Path]) -> None:
    """Refuse label files that belong to no image, since their objects would pass for background."""
    unused = {*_text_files(entry, images)} - used
    # A link or another spelling can lead to a file that is in use.
    real = {file.resolve() for file in used} if unused else used
    if strays := sorted(f for f in unused if f.resolve() not in real and _holds_boxes(f)):
        raise YoloDeployError(
            f"{len(strays):,} label files match no image, such as {strays[0]}. A label file has "
            f"its image's name with .txt as the suffix, as {images[0].stem}.txt does for "
            f"{images[0].name}. Rename them, restore their images, or remove them."
        )


def _text_files(entry: Path, images: Sequence[Path]) -> Iterator[Path]:
    """Yield the text files that can only be meant for the images of a folder or a list."""
    if entry.is_dir():
        for folder in _label_folders(entry):
            yield from files_under(on_disk(folder), (".txt",))
        return
    # A list may leave out some of a folder's images, and their labels with them.
    for parent in {image.parent for image in images}:
        stems = {folded(path.stem) for path in parent.glob("*") if path.suffix.lower() in SUFFIXES}
        for folder in _label_folders(parent):
            texts = on_disk(folder).glob("[!.]*.[tT][xX][tT]")
            yield from (path for path in texts if folded(path.stem) not in stems)


def _holds_boxes(path: Path) -> bool:
    """Tell a label file from the lists of classes or images and the notes that lie among them."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_LABEL_LINE.search(file.read(1024)))


def _read_labels(path: Path, classes: int, problems: list[str]) -> list[Annotation]:
    objects = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if words := line.partition("#")[0].split():
            try:
                objects.append(_truth(words, classes))
            except ValueError as error:
                problems.append(f"{path}, line {number}: {error}.")
    return objects


def _truth(words: list[str], classes: int) -> Annotation:
    try:
        class_id, *values = map(float, words)
    except ValueError:
        raise ValueError(
            f"expected numbers between spaces, found {' '.join(words)[:50]!r}"
        ) from None
    if not (class_id.is_integer() and 0 <= class_id < classes):
        raise ValueError(f"class {words[0]} is not among the dataset's, 0 to {classes - 1}")
    is_polygon = len(values) >= 6 and len(values) % 2 == 0
    if len(values) != 4 and not is_polygon:
        raise ValueError(f"expected a class and x, y, width and height, found {len(words)} values")
    if not all(math.isfinite(value) and -_SLACK <= value <= 1 + _SLACK for value in values):
        raise ValueError("coordinates must be fractions of the image, from 0 to 1, not pixels")
    if is_polygon:
        xs, ys = values[::2], values[1::2]
        return Annotation(int(class_id), (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)))
    x, y, width, height = values
    if min(width, height) < 0:
        raise ValueError("a width or a height is negative")
    return Annotation(int(class_id), (x - width / 2, y - height / 2, width, height))
