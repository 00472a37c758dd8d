"""Name and write annotated images and videos, without losing an earlier result or a source."""

import os
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import cv2

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.redaction import is_url, redacted_name
from yolo_deploy.io.files import ensure_writable_folder, numbered_paths, write_atomically
from yolo_deploy.io.finding import WRITABLE_IMAGE_SUFFIXES
from yolo_deploy.io.images.reading import Image, Page

_REMEDY = "Give `save=` another folder."


class ResultFolder:
    """An output folder in which results mirror the folders of their sources.

    Args:
        folder: Where the results go.
        roots: The folder that holds each path or glob that the user gave. A result
            keeps the part of its source's path that lies below their common ancestor.
        sources: Every source file. None of them is ever replaced.
        overwrite: Whether a result replaces a file of the same name, or gets a numeric suffix.
    """

    def __init__(
        self, folder: Path, roots: Sequence[Path], sources: Sequence[Path], overwrite: bool
    ) -> None:
        if is_url(str(folder)) or (folder.exists() and not folder.is_dir()):
            kind = "a file" if folder.exists() else "an address"
            raise YoloDeployError(f"{redacted_name(folder)} is {kind}. Give `save=` a folder.")
        ensure_writable_folder(folder, _REMEDY)
        self.folder, self.overwrite = folder, overwrite
        levels = map(set, zip(*map(_path_parts, roots), strict=False))
        self._common_prefix_length = len([*takewhile(lambda names: len(names) == 1, levels)])
        self._sources = {*map(_file_id, sources)} - {None} if overwrite else set()
        self._used_paths: set[str] = set()
        self._saved: set[tuple[Path, int]] = set()

    @property
    def has_images(self) -> bool:
        return bool(self._saved)

    def save_image(self, source: Path, page: Page, annotated: Image) -> None:
        """Save one page of a source, unless it is already saved because it was listed twice."""
        if (source, page.number) in self._saved:
            return
        frame = f"-frame{page.number:0{len(str(page.total - 1))}}" if page.total > 1 else ""
        suffix = source.suffix if source.suffix.lower() in WRITABLE_IMAGE_SUFFIXES else ".png"
        path = self.prepare_output_path(source.stem + frame + suffix, source)
        write_atomically(path, _encode(path, annotated), self.overwrite)
        self._saved.add((source, page.number))

    def prepare_output_path(self, name: str, source: Path | None) -> Path:
        """Create a result's folder and return its output path. `source` is None for a stream."""
        parents = _path_parts(source.parent)[self._common_prefix_length :] if source else ()
        path = self.folder.joinpath(*parents, name)
        ensure_writable_folder(path.parent, _REMEDY)
        if self.overwrite:
            path = next(filter(self._may_replace, numbered_paths(path)))
            self._used_paths.add(str(path).casefold())  # Some file systems ignore case.
        return path

    def _may_replace(self, path: Path) -> bool:
        return str(path).casefold() not in self._used_paths and _file_id(path) not in self._sources


def save_annotated(path: Path, image: Image) -> None:
    write_atomically(path, _encode(path, image))


def _encode(path: Path, image: Image) -> bytes:
    succeeded, encoded = cv2.imencode(path.suffix, image)
    if not succeeded:
        raise YoloDeployError(f"cannot write {path}: the image is too large for that format.")
    return encoded.tobytes()


def _path_parts(folder: Path) -> list[str]:
    """Split an absolute path into folder names. A Windows drive letter counts as the first."""
    # Path.resolve would follow links, and results should mirror the path that the user knows.
    parts = Path(os.path.abspath(folder)).parts  # noqa: PTH100
    return [parts[0].strip(":/\\"), *parts[1:]]


def _file_id(path: Path) -> tuple[int, int] | None:
    """Return a file's device and inode, which identify it under any name, or None if missing."""
    if not path.exists():
        return None
    status = path.stat()
    return status.st_dev, status.st_ino
