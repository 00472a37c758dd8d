"""YOLO text labels: a file for each image, with a line of class, x, y, width and height a box."""

import math
from collections.abc import Sequence
from pathlib import Path

from yolo_deploy.datasets.dataset import Dataset, Sample, Split, Truth
from yolo_deploy.datasets.spelling import on_disk
from yolo_deploy.errors import YoloDeployError, listed_problems
from yolo_deploy.text_files import read_text

_SLACK = 0.05  # Labelling tools let a box overhang the image a little.


def label_images(
    source: Path, classes: Sequence[str], images: Sequence[Path], split: Split
) -> Dataset:
    """An image with no label file has no objects."""
    if split == "calibration":  # It needs no labels, so a bad one must not stand in its way.
        return Dataset(source, tuple(classes), tuple(Sample(image, []) for image in images))
    files = _label_files(images)
    problems: list[str] = []
    samples = [
        Sample(image, _read_labels(file, len(classes), problems) if file else [], in_fractions=True)
        for image, file in zip(images, files, strict=True)
    ]
    if problems:
        raise YoloDeployError(listed_problems(problems))
    dataset = Dataset(source, tuple(classes), tuple(samples))
    if not any(files):
        raise YoloDeployError(
            f"no image of {source} has labels. For {images[0].name} they would be in "
            f"{_label_paths(images[0])[0]}."
        )
    return dataset


def _label_files(images: Sequence[Path]) -> list[Path | None]:
    places = [*map(_label_paths, images)]
    exact = [next(filter(Path.is_file, paths), None) for paths in places]
    taken = set(exact)  # a.txt is not for A.jpg where there is an a.jpg too.

    def respelled(paths: list[Path]) -> Path | None:
        return next((p for p in map(on_disk, paths) if p.is_file() and p not in taken), None)

    return [file or respelled(paths) for file, paths in zip(exact, places, strict=True)]


def _label_paths(image: Path) -> list[Path]:
    """In a `labels` folder that mirrors the images' folder, or beside the image."""
    parts = image.absolute().parts
    mirrored = [i for i, part in enumerate(parts[:-1]) if part.lower() in ("images", "jpegimages")]
    twins = [Path(*parts[:i], "labels", *parts[i + 1 :]) for i in mirrored[-1:]]
    return [path.parent / f"{path.stem}.txt" for path in (*twins, image)]


def _read_labels(path: Path, classes: int, problems: list[str]) -> list[Truth]:
    objects = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if words := line.partition("#")[0].split():
            try:
                objects.append(_truth(words, classes))
            except ValueError as error:
                problems.append(f"{path}, line {number}: {error}.")
    return objects


def _truth(words: list[str], classes: int) -> Truth:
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
        return Truth(int(class_id), (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)))
    x, y, width, height = values
    if min(width, height) < 0:
        raise ValueError("a width or a height is negative")
    return Truth(int(class_id), (x - width / 2, y - height / 2, width, height))
