"""Read YOLO text labels: a file for each image, with a class and a normalized box on each line."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from yolo_deploy.core.errors import YoloDeployError, listed_problems
from yolo_deploy.io.datasets.dataset import Annotation, Dataset, Sample, missing_labels_note
from yolo_deploy.io.datasets.paths import fold_case, spelling_on_disk
from yolo_deploy.io.finding import IMAGE_SUFFIXES, files_under
from yolo_deploy.io.text_files import read_text

_EDGE_TOLERANCE = 0.05  # Labelling tools let a box overhang the image a little.
_LABEL_LINE = re.compile(rb"^\W*\d[\d.]*(?:[ \t]+-?[\d.][\d.eE+-]*){4}", re.MULTILINE)


def read_yolo_labels(
    source: Path, classes: Sequence[str], entries: Mapping[Path, Sequence[Path]], with_labels: bool
) -> Dataset:
    """Read the labels of a dataset's images. An image with no label file is a background.

    `entries` maps each folder or list file that the dataset names to its images.
    """
    for entry, entry_images in entries.items():
        if not entry_images:
            raise YoloDeployError(f"{entry}, which {source} names, holds no images.")
    listed = [image for entry_images in entries.values() for image in entry_images]
    dataset = Dataset.unlabelled(source, images := [*dict.fromkeys(listed)])
    if not with_labels:
        return dataset
    files = _label_files(images)
    for entry, entry_images in entries.items():
        _refuse_orphan_labels(
            entry, entry_images, {file for image in entry_images for file in files[image]}
        )
        if not any(files[image] for image in entry_images):
            raise YoloDeployError(
                f"no image of {entry} has labels. For {entry_images[0].name} they would be in "
                f"{_label_paths(entry_images[0])[0]}. If all are backgrounds, make "
                "that an empty file."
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
    """Return the label files that exist for each image."""
    candidates = {image: _label_paths(image) for image in images}
    exact = {image: [*filter(Path.is_file, paths)] for image, paths in candidates.items()}
    # The file a.txt does not label A.jpg if there is an a.jpg too.
    taken = {file for files in exact.values() for file in files}

    def in_another_case(paths: list[Path]) -> list[Path]:
        return [
            path for path in map(spelling_on_disk, paths) if path.is_file() and path not in taken
        ]

    return {image: exact[image] or in_another_case(candidates[image]) for image in images}


def _label_paths(image: Path) -> list[Path]:
    return [folder / f"{image.stem}.txt" for folder in _label_folders(image.parent)]


def _label_folders(images: Path) -> list[Path]:
    """Return where labels may be: the parallel `labels` folder, if any, then the image folder."""
    parts = images.absolute().parts
    mirrored = [i for i, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
    return [*(Path(*parts[:i], "labels", *parts[i + 1 :]) for i in mirrored[-1:]), Path(*parts)]


def _refuse_orphan_labels(entry: Path, images: Sequence[Path], used: set[Path]) -> None:
    """Refuse label files that match no image, since their objects would count as background."""
    unused = {*_text_files(entry, images)} - used
    # A link or another spelling can lead to a file that is in use.
    real = {file.resolve() for file in used} if unused else used
    if orphans := sorted(f for f in unused if f.resolve() not in real and _is_label_file(f)):
        raise YoloDeployError(
            f"{len(orphans):,} label files match no image, such as {orphans[0]}. A label file has "
            f"its image's name with .txt as the suffix, as {images[0].stem}.txt does for "
            f"{images[0].name}. Rename them, restore their images, or remove them."
        )


def _text_files(entry: Path, images: Sequence[Path]) -> Iterator[Path]:
    """Yield the text files in an entry's label folders, except the labels of unlisted images."""
    if entry.is_dir():
        for folder in _label_folders(entry):
            yield from files_under(spelling_on_disk(folder), (".txt",))
        return
    # A list may leave out some of a folder's images, and their labels with them.
    for parent in {image.parent for image in images}:
        stems = {
            fold_case(path.stem)
            for path in parent.glob("*")
            if path.suffix.lower() in IMAGE_SUFFIXES
        }
        for folder in _label_folders(parent):
            texts = spelling_on_disk(folder).glob("[!.]*.[tT][xX][tT]")
            yield from (path for path in texts if fold_case(path.stem) not in stems)


def _is_label_file(path: Path) -> bool:
    """Return whether a text file holds boxes, rather than class names, image paths or notes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_LABEL_LINE.search(file.read(1024)))


def _read_labels(path: Path, classes: int, problems: list[str]) -> list[Annotation]:
    """Return a label file's objects, and add a message to `problems` for each bad line."""
    objects = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if words := line.partition("#")[0].split():
            try:
                objects.append(_parse_annotation(words, classes))
            except ValueError as error:
                problems.append(f"{path}, line {number}: {error}.")
    return objects


def _parse_annotation(words: list[str], classes: int) -> Annotation:
    """Parse a class and a box or a polygon. A ValueError says what is wrong with them."""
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
    if not all(
        math.isfinite(value) and -_EDGE_TOLERANCE <= value <= 1 + _EDGE_TOLERANCE
        for value in values
    ):
        raise ValueError("coordinates must be fractions of the image, from 0 to 1, not pixels")
    if is_polygon:
        xs, ys = values[::2], values[1::2]
        return Annotation(int(class_id), (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)))
    x, y, width, height = values
    if min(width, height) < 0:
        raise ValueError("a width or a height is negative")
    return Annotation(int(class_id), (x - width / 2, y - height / 2, width, height))
