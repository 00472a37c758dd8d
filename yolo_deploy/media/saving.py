"""Where annotated images and videos go."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2

from yolo_deploy.errors import YoloDeployError
from yolo_deploy.files import numbered_names, writable_folder, write_atomically
from yolo_deploy.media.finding import COLOR_SUFFIXES, VIDEO_SUFFIXES
from yolo_deploy.media.images import Image

# Decoders ignore what follows an image. This tells an earlier result, which a new run replaces,
# from a user's file of the same name. A video has it as its comment, near its start.
SIGNATURE = b"annotated by yolo-deploy"


def destinations(sources: Sequence[Path], folder: Path) -> list[Path]:
    """Each source's own name in the folder, numbered where that name is taken."""
    if folder.exists() and not folder.is_dir():
        raise YoloDeployError(f"{folder} is a file. Give --save a folder.")
    originals = {_identity(source) for source in sources if source.exists()}
    targets: list[Path] = []
    taken: set[str] = set()
    untried: dict[str, Iterator[str]] = {}

    def is_free(name: str) -> bool:
        path = folder / name
        is_theirs = path.exists() and (_identity(path) in originals or not _is_ours(path))
        # What a killed recording left is the only copy of those frames.
        return not (is_theirs or unfinished_name(path).exists()) and name.casefold() not in taken

    for source in sources:
        suffix = source.suffix if source.suffix.lower() in COLOR_SUFFIXES else ".png"
        suffix = ".mp4" if source.suffix.lower() in VIDEO_SUFFIXES else suffix
        name = source.stem + suffix
        if (folder / name).exists() and _identity(folder / name) in originals:
            raise YoloDeployError(
                f"saving would overwrite {folder / name}. Give --save another folder."
            )
        name = next(filter(is_free, untried.setdefault(name, numbered_names(source.stem, suffix))))
        taken.add(name.casefold())  # Some file systems ignore case.
        targets.append(folder / name)
    writable_folder(folder, "Give --save another folder.")
    return targets


def unfinished_name(path: Path) -> Path:
    return path.with_name(f"{path.stem}.unfinished{path.suffix}")


def save_annotated(path: Path, image: Image) -> None:
    succeeded, encoded = cv2.imencode(path.suffix, image)
    if not succeeded:
        raise YoloDeployError(f"cannot write {path}: the image is too large for that format.")
    write_atomically(path, encoded.tobytes() + SIGNATURE)


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if path.suffix == ".mp4":
            return SIGNATURE in file.read(4096)
        file.seek(max(path.stat().st_size - len(SIGNATURE), 0))
        return file.read() == SIGNATURE


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
