"""Where annotated images go."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from yolo_deploy.errors import YoloDeployError
from yolo_deploy.media.images import COLOR_SUFFIXES


def destinations(sources: Sequence[Path], folder: Path) -> dict[Path, Path]:
    """Each source's own name in the folder, numbered where two share one. Never over a source."""
    if folder.exists() and not folder.is_dir():
        raise YoloDeployError(f"{folder} is a file. Give --save a folder.")
    originals = {_identity(source) for source in sources if source.exists()}
    targets: dict[Path, Path] = {}
    taken: set[str] = set()
    numbers: dict[str, count[int]] = {}
    for source in dict.fromkeys(sources):
        suffix = source.suffix if source.suffix.lower() in COLOR_SUFFIXES else ".png"
        name = first_choice = source.stem + suffix
        # Some file systems ignore case.
        while name.casefold() in taken:
            name = f"{source.stem}-{next(numbers.setdefault(first_choice, count(2)))}{suffix}"
        taken.add(name.casefold())
        targets[source] = target = folder / name
        if target.exists() and _identity(target) in originals:
            raise YoloDeployError(f"saving would overwrite {target}. Give --save another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    return targets


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
