"""Paths as dataset files write them: relative to who knows what, or from another machine."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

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
            if (path := base.joinpath(*parts[start:])).exists():
                return path
    raise YoloDeployError(f"cannot find {written}, which {named_in} names. Correct that path.")


def image_folder(dataset: Path, first_image: str, folders: Sequence[Path], advice: str) -> Path:
    """The first that has that image. All the others must then be there too."""
    for folder in folders:
        if (folder / first_image).is_file():
            return folder
    raise YoloDeployError(f"cannot find {first_image}, the first image of {dataset}. {advice}")


def listed_images(listing: Path, bases: Sequence[Path]) -> list[Path]:
    """One path on each line. All resolve as the first does, so none can match a stranger."""
    lines = [portable(line.strip('"')) for line in read_lines(listing)]
    if not lines:
        raise YoloDeployError(f"{listing} lists no images.")
    found, first = locate(lines[0], [*bases, listing.parent], listing), PurePosixPath(lines[0])
    while first.name and first.name == found.name:
        first, found = first.parent, found.parent
    paths = map(PurePosixPath, lines)
    return [found / (p.relative_to(first) if p.is_relative_to(first) else p) for p in paths]
