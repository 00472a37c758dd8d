"""A package in memory, and the way it reaches the disk: whole, or not at all."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.files import PARTIAL_NAME, partial_in

Files = dict[str, str | bytes]
"""Content by relative path. A path that ends in a slash is an empty folder."""


@dataclass(frozen=True)
class Contents:
    files: Files
    steps: list[str]
    """What to run in the package's folder, with a # before each line of explanation."""
    warnings: list[str] = field(default_factory=list)


def template(name: str, /, **values: object) -> str:
    """Fills each @KEY@. No value is quoted, so none may be a user's text."""
    text = Path(__file__).with_name("templates").joinpath(name).read_text("utf-8")
    return re.sub(r"@([A-Z_]+)@", lambda match: str(values[match[1].lower()]), text)


def source_files(folder: Path) -> Iterator[tuple[str, bytes]]:
    """A folder of ours, without what running or building it has left there."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__pycache__"))
            and not Path(parent, name, "CMakeCache.txt").exists()
        )
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            yield path.relative_to(folder).as_posix(), path.read_bytes()


def require_free(folder: Path) -> None:
    """What a killed run has left in a folder does not count."""
    is_empty = folder.is_dir() and all(PARTIAL_NAME.fullmatch(p.name) for p in folder.iterdir())
    if os.path.lexists(folder) and not is_empty:
        raise YoloDeployError(
            f"{folder} already exists, and a package never overwrites anything. "
            "Remove it, or name a new or empty folder with -o."
        )


def write_folder(folder: Path, files: Files) -> None:
    # An empty folder may be a mount point or the current one, so it is filled and not replaced.
    partial = partial_in(folder if folder.is_dir() else folder.parent)
    try:
        for name, content in files.items():
            _write(partial, name, content)
        require_free(folder)  # It may have been taken meanwhile.
        if partial.parent == folder:
            _move_up(partial)
        else:
            partial.rename(folder)
    except OSError as error:
        raise YoloDeployError(
            f"cannot write {folder}: {error.strerror}. Name another folder with -o."
        ) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _move_up(partial: Path) -> None:
    """Scripts go last, so a kill between two renames leaves none that lacks its files."""
    folder = partial.parent
    names = [path.name for path in sorted(partial.iterdir(), key=lambda p: p.suffix == ".sh")]
    try:
        for name in names:
            (partial / name).rename(folder / name)
    except BaseException:
        for name in reversed(names):
            if not (partial / name).exists():
                (folder / name).rename(partial / name)
        raise
    for path in folder.iterdir():
        if PARTIAL_NAME.fullmatch(path.name):
            shutil.rmtree(path, ignore_errors=True)


def _write(root: Path, name: str, content: str | bytes) -> None:
    path = root / name
    if name.endswith("/"):
        path.mkdir(parents=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    if path.suffix == ".sh":
        path.chmod(path.stat().st_mode | 0o111)
