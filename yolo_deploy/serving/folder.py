"""Collect a package's files in memory, and write its folder whole or not at all."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.files import TEMPORARY_NAME_PATTERN, temporary_path_in

Files = dict[str, str | bytes]
"""The content of each file, by its relative path. A path that ends in / is an empty folder."""


@dataclass(frozen=True)
class PackageContents:
    """The files of a package, and what to tell the user about it."""

    files: Files
    next_steps: list[str]
    """The commands to run in the package's folder. A line of explanation begins with #."""
    warnings: list[str] = field(default_factory=list)


def fill_template(name: str, /, **values: object) -> str:
    """Return a file of templates/ with each @KEY@ replaced by the value of the argument `key`.

    The values go into scripts with no quoting, so none may be a user's unchecked text.
    """
    text = Path(__file__).with_name("templates").joinpath(name).read_text("utf-8")
    return re.sub(r"@([A-Z_]+)@", lambda match: str(values[match[1].lower()]), text)


def source_files(folder: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the relative path and content of each file, except caches and CMake's output."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__pycache__"))
            and not Path(parent, name, "CMakeCache.txt").exists()
        )
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            yield path.relative_to(folder).as_posix(), path.read_bytes()


def require_new_or_empty(folder: Path) -> None:
    """Refuse a path that is in use. The temporary folder of a killed run does not count."""
    is_empty = folder.is_dir() and all(
        TEMPORARY_NAME_PATTERN.fullmatch(p.name) for p in folder.iterdir()
    )
    if os.path.lexists(folder) and not is_empty:
        raise YoloDeployError(
            f"{folder} already exists, and a package never overwrites anything. "
            "Remove it, or name a new or empty folder with `output=`."
        )


def write_folder(folder: Path, files: Files) -> None:
    """Write the files to a hidden temporary folder, and then move them into place."""
    # An empty folder may be a mount point or the current one, so it is filled and not replaced.
    partial = temporary_path_in(folder if folder.is_dir() else folder.parent)
    try:
        for name, content in files.items():
            _write_file(partial, name, content)
        require_new_or_empty(folder)  # Another program may have used it meanwhile.
        if partial.parent == folder:
            _move_to_parent(partial)
        else:
            partial.rename(folder)
    except OSError as error:
        raise YoloDeployError(
            f"cannot write {folder}: {error.strerror}. Name another folder with `output=`."
        ) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _move_to_parent(partial: Path) -> None:
    """Move a temporary folder's entries up one level, or none of them if that is interrupted.

    The scripts go last, so that a process killed between renames leaves none without its files.
    """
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
    for path in folder.iterdir():  # Killed runs may have left temporary folders behind.
        if TEMPORARY_NAME_PATTERN.fullmatch(path.name):
            shutil.rmtree(path, ignore_errors=True)


def _write_file(root: Path, name: str, content: str | bytes) -> None:
    path = root / name
    if name.endswith("/"):
        path.mkdir(parents=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    if path.suffix == ".sh":
        path.chmod(path.stat().st_mode | 0o111)
