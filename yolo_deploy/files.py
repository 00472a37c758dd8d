"""Reading users' files, and writing ours without putting theirs at risk."""

import os
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from yolo_deploy.errors import YoloDeployError

PathLike = str | os.PathLike[str]

_DOWNLOAD_AGAIN = "Download the weights file itself."
_IMPOSTORS = {
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` to get the weights.",
    b"<!doctype": f"an HTML page. {_DOWNLOAD_AGAIN}",
    b"<html": f"an HTML page. {_DOWNLOAD_AGAIN}",
    b"<?xml": f"an XML page. {_DOWNLOAD_AGAIN}",
}


def shipped_folder(name: str) -> Path:
    """A wheel carries plugins/ and configs/ inside the package; a checkout has them beside it."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


def shipped_or_own(name: str, folder: str, kind: str) -> Path:
    """One of our YAML files by its stem, or else the user's by its path."""
    shipped = {path.stem: path for path in sorted(shipped_folder(folder).glob("*.yaml"))}
    if not (path := shipped.get(name, Path(name))).exists():
        raise YoloDeployError(
            f"{name} is neither a file nor a shipped {kind} ({', '.join(shipped)})."
        )
    return path


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "yolo-deploy", name)


def existing_file(path: PathLike) -> Path:
    path = Path(path)
    if path.is_dir():
        raise YoloDeployError(f"{path} is a folder, and a file is needed here.")
    if not path.exists():
        raise YoloDeployError(f"{path} does not exist. Check the path.")
    return path


def beside(path: Path, suffix: str) -> Path | None:
    candidates = (path.with_suffix(suffix), path.with_suffix(suffix.upper()))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def refuse_impostor(weights: Path) -> None:
    """What a failed download or checkout leaves under a model's name."""
    with weights.open("rb") as file:
        start = file.read(256).lstrip().lower()
    for prefix, what in _IMPOSTORS.items():
        if start.startswith(prefix):
            raise YoloDeployError(f"{weights} is {what}")


def read_text(path: PathLike) -> str:
    try:
        return existing_file(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise YoloDeployError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_names(path: PathLike) -> tuple[str, ...]:
    if not (names := tuple(filter(None, map(str.strip, read_text(path).split("\n"))))):
        raise YoloDeployError(f"{path} is empty. It needs one class name on each line.")
    return names


def read_labels(path: PathLike, classes: int, model: object) -> tuple[str, ...]:
    if len(names := read_names(path)) != classes:
        raise YoloDeployError(
            f"{path} has {len(names)} names but {model} has {classes} classes. "
            "Use the file that it was trained with, one name on each line."
        )
    return names


def read_yaml(path: PathLike) -> dict[str, Any]:
    """Every scalar is text, so that a class named `no` or `007` keeps its name."""
    import yaml

    try:
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise YoloDeployError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise YoloDeployError(f"{path} must hold lines of key: value.")
    return content


def output_file(path: PathLike, inputs: Iterable[Path]) -> Path:
    """Check a destination before the slow work starts."""
    path = Path(path)
    if path.is_dir():
        raise YoloDeployError(f"{path} is a folder. Give the output a file name.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise YoloDeployError(f"{path} is an input and would be overwritten. Choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """A kill or a full disk leaves the old file, never half of the new one."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise YoloDeployError(f"cannot write {path}: {error.strerror}.") from error
    finally:
        partial.unlink(missing_ok=True)
