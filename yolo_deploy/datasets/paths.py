"""Paths as dataset files write them: relative to who knows what, or from another machine."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath

from yolo_deploy.datasets.spelling import folded, on_disk
from yolo_deploy.errors import YoloDeployError
from yolo_deploy.files import portable
from yolo_deploy.text_files import read_lines


def working_folder(dataset: Path) -> list[Path]:
    """It counts as a base only if it holds the dataset's file, or its own images could be taken."""
    return [Path.cwd()] if dataset.absolute().is_relative_to(Path.cwd()) else []


def locate(written: object, bases: Sequence[Path], named_in: Path) -> Path:
    """Under the first base that has it. Failing that, the dataset has moved, so drop the leading
    folders one by one."""
    parts = PurePosixPath(portable(written)).parts
    # A folder keeps its parent's name too, or valid/images could match some other split's images.
    keep = 1 if PurePosixPath(*parts).suffix or parts[-2:-1] == ("..",) else 2
    for start in range(max(len(parts) - keep + 1, 1)):
        for base in bases:
            if (path := on_disk(base.joinpath(*parts[start:]))).exists():
                return path
    raise YoloDeployError(f"cannot find {written}, which {named_in} names. Correct that path.")


def named_images(
    dataset: Path, names: Sequence[str], folders: Sequence[Path], advice: str
) -> list[Path]:
    """In the first folder that has the first image, if need be without the leading folders that
    all the names share."""
    paths = [PurePosixPath(name).parts for name in names]
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    shared = [*takewhile(lambda level: len({*level}) == 1, levels)]
    for start in range(len(shared) + 1):
        for folder in folders:
            if on_disk(folder.joinpath(*paths[0][start:])).is_file():
                return [on_disk(folder.joinpath(*parts[start:])) for parts in paths]
    raise YoloDeployError(f"cannot find {names[0]}, the first image of {dataset}. {advice}")


def listed_images(listing: Path, bases: Sequence[Path]) -> list[Path]:
    """One path on each line. All resolve as the first does, so none can match a stranger."""
    lines = [portable(line.strip('"')) for line in read_lines(listing)]
    if not lines:
        raise YoloDeployError(f"{listing} lists no images.")
    found, first = locate(lines[0], [*bases, listing.parent], listing), PurePosixPath(lines[0])
    while first.name and folded(first.name) == folded(found.name):
        first, found = first.parent, found.parent
    paths = (
        p.relative_to(first) if p.is_relative_to(first) else p for p in map(PurePosixPath, lines)
    )
    return [on_disk(found / path) for path in paths]
