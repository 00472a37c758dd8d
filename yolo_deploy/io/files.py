"""Check the user's paths, and write files atomically and without overwriting by accident."""

import os
import re
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from urllib.parse import unquote

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.redaction import redacted_name

PathLike = str | os.PathLike[str]

TEMPORARY_NAME_PATTERN = re.compile(r"\.[0-9a-f]{32}\.partial")

_DOWNLOAD_AGAIN = "Download the weights file itself."
_FAILED_DOWNLOADS = {
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` to get the weights.",
    b"<!doctype": f"an HTML page. {_DOWNLOAD_AGAIN}",
    b"<html": f"an HTML page. {_DOWNLOAD_AGAIN}",
    b"<?xml": f"an XML page. {_DOWNLOAD_AGAIN}",
}


def shipped_folder(name: str) -> Path:
    """Return a data folder such as plugins/ or configs/.

    A wheel has these inside the package, and a checkout has them beside it.
    """
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


def shipped_or_user_yaml(name: str, folder: str, kind: str) -> Path:
    """Return the YAML file called `name` in a bundled folder, or else the file at that path."""
    shipped = {path.stem: path for path in sorted(shipped_folder(folder).glob("*.yaml"))}
    if not (path := shipped.get(name, Path(name))).exists():
        raise YoloDeployError(
            f"{name} is neither a file nor a shipped {kind} ({', '.join(shipped)})."
        )
    return path


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "yolo-deploy", name)


def local_path(source: PathLike) -> Path:
    """Return the path that a file:// URL names, and any other path as it is."""
    if not (isinstance(source, str) and source.lower().startswith("file://")):
        return Path(source)
    path = re.sub("^localhost(?=/)", "", unquote(source[len("file://") :]))
    if drive := re.match(r"/?([A-Za-z]:[/\\].*)", path):
        return Path(drive[1])
    is_on_a_server = sys.platform == "win32" and not path.startswith("/")
    return Path(f"//{path}" if is_on_a_server else path)


def existing_file(path: PathLike) -> Path:
    """Return the path, or raise an error if it is missing or is a folder."""
    path = Path(path)
    if path.is_dir():
        raise YoloDeployError(f"{path} is a folder, and a file is needed here.")
    if not path.exists():
        raise YoloDeployError(f"{redacted_name(path)} does not exist. Check the path.")
    return path


def sibling_file(path: Path, suffix: str) -> Path | None:
    """Return the file with the same stem and this suffix in any usual case, if there is one."""
    spellings = (suffix, suffix.upper(), suffix.title())
    return next(filter(Path.is_file, map(path.with_suffix, spellings)), None)


def with_forward_slashes(written: object) -> str:
    """Replace the backslashes in a path read from a file, in case it was written on Windows."""
    return str(written).strip().replace("\\", "/")


def numbered_names(stem: str, suffix: str) -> Iterator[str]:
    """Yield name.ext, name-2.ext, name-3.ext and so on, without end."""
    yield stem + suffix
    yield from (f"{stem}-{number}{suffix}" for number in count(2))


def numbered_paths(path: Path) -> Iterator[Path]:
    return map(path.with_name, numbered_names(path.stem, path.suffix))


def create_unique_file(path: Path) -> Path:
    """Create an empty file, with a numeric suffix if `path` is taken, and return its path.

    The check and the creation are one atomic step, so two processes cannot choose the same name.
    """
    candidates = numbered_paths(path)
    while True:
        with suppress(FileExistsError):
            (candidate := next(candidates)).touch(exist_ok=False)
            return candidate


def refuse_failed_download(weights: Path) -> None:
    """Raise an error if a model file is really a Git LFS pointer or a downloaded error page."""
    with weights.open("rb") as file:
        start = file.read(256).lstrip().lower()
    for prefix, what in _FAILED_DOWNLOADS.items():
        if start.startswith(prefix):
            raise YoloDeployError(f"{weights} is {what}")


def checked_output_path(path: PathLike, inputs: Iterable[Path]) -> Path:
    """Check that a file can be written and is none of `inputs`, before slow work starts."""
    path = Path(path)
    if path.is_dir():
        raise YoloDeployError(f"{path} is a folder. Give the output a file name.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise YoloDeployError(f"{path} is an input and would be overwritten. Choose another name.")
    ensure_writable_folder(path.parent, "Give the output another place.")
    return path


def ensure_writable_folder(folder: Path, remedy: str) -> None:
    """Create a folder if it is missing, and raise an error if it cannot be written to."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise YoloDeployError(f"cannot make {folder}: {error.strerror}. {remedy}") from error
    if not os.access(folder, os.W_OK):
        raise YoloDeployError(f"{folder} cannot be written to. {remedy}")


def temporary_path_in(folder: Path) -> Path:
    """Return a hidden temporary path in a folder. Its name matches TEMPORARY_NAME_PATTERN."""
    return folder / f".{uuid.uuid4().hex}.partial"


def write_atomically(path: Path, content: bytes | memoryview, overwrite: bool = True) -> None:
    """Write a file so that a killed process or a full disk never leaves it half replaced."""
    write_all_atomically({path: content}, overwrite)


def write_all_atomically(
    contents: Mapping[Path, bytes | memoryview], overwrite: bool = True
) -> None:
    """Write several files, and rename them into place only when all have been written.

    A full disk therefore cannot leave a mix of old files and new ones. Without `overwrite`, a
    name that is taken gets a numeric suffix, so no file is replaced.
    """
    temporary_paths = {path: temporary_path_in(path.parent) for path in contents}
    try:
        for path, content in contents.items():
            temporary_paths[path].write_bytes(content)
        for path, temporary in temporary_paths.items():
            temporary.replace(path if overwrite else create_unique_file(path))
    except OSError as error:
        raise YoloDeployError(f"cannot write {path}: {error.strerror}.") from error
    finally:
        for temporary in temporary_paths.values():
            with suppress(OSError):
                temporary.unlink()
