"""Read the user's text files: plain text, lists of lines and class names."""

from pathlib import Path

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.files import PathLike, existing_file

MAX_BYTES = 4 << 20


def small_text_file(path: PathLike) -> Path:
    """Return the path of a file of settings or names, unless it is too large to be one."""
    if (path := existing_file(path)).stat().st_size > MAX_BYTES:
        raise YoloDeployError(
            f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for a file of settings or "
            "names. Is it the right file?"
        )
    return path


def read_text(path: PathLike) -> str:
    """Return the text of a UTF-8 file, which may start with a byte order mark."""
    not_utf8 = YoloDeployError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    try:
        text = existing_file(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_utf8 from error
    if "\0" in text:
        raise not_utf8
    return text


def read_lines(path: PathLike) -> list[str]:
    """Return the lines that are not blank, without the space around them."""
    return [*filter(None, map(str.strip, read_text(path).split("\n")))]


def read_names(path: PathLike) -> tuple[str, ...]:
    """Return the class names in a file that has one on each line."""
    if not (names := tuple(read_lines(small_text_file(path)))):
        raise YoloDeployError(f"{path} is empty. It needs one class name on each line.")
    return names
