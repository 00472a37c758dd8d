"""Read YOLO text labels: a file for each image, with an object on each line."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.datasets.dataset import KEYPOINTS, Dataset, Sample, missing_labels_note
from yolo_deploy.io.datasets.label_lines import parse_lines, raise_problems
from yolo_deploy.io.datasets.paths import fold_case, spelling_on_disk
from yolo_deploy.io.datasets.shapes import missing_shapes_error
from yolo_deploy.io.datasets.yolo_line import LineFormat
from yolo_deploy.io.finding import IMAGE_SUFFIXES, files_under

_LABEL_LINE = re.compile(rb"^\W*\d[\d.]*(?:[ \t]+-?[\d.][\d.eE+-]*){4}", re.MULTILINE)


def read_yolo_labels(
    source: Path,
    classes: Sequence[str],
    entries: Mapping[Path, Sequence[Path]],
    line: LineFormat | None,
) -> Dataset:
    """Read the labels of a dataset's images. An image with no label file is a background.

    `entries` maps each folder or list file that the dataset names to its images. If `line` is
    None, the labels are not read.
    """
    for entry, entry_images in entries.items():
        if not entry_images:
            raise YoloDeployError(f"{entry}, which {source} names, holds no images.")
    listed = [image for entry_images in entries.values() for image in entry_images]
    dataset = Dataset.unlabelled(source, images := [*dict.fromkeys(listed)])
    if not line:
        return dataset
    if line.iou_type == KEYPOINTS and not line.keypoint_shape:
        raise missing_shapes_error(source, line.iou_type)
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
    samples, parse = [], partial(line.parse, classes=len(classes))
    for image in images:
        objects, *others = [parse_lines(f, parse, problems) for f in files[image]] or [[]]
        if any({*other} != {*objects} for other in others):
            first, second = files[image]
            problems.append(f"{first} and {second} label one image differently. Remove one.")
        samples.append(Sample(image, objects, is_normalized=True))
    raise_problems(problems)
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
