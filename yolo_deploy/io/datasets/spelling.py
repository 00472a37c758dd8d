"""A file's name as the disk has it. Windows ignores case, and macOS how an accent is encoded, so
a dataset that was made there can spell one name in two ways."""

import os
import unicodedata
from collections import defaultdict
from functools import lru_cache
from pathlib import Path


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def on_disk(path: Path) -> Path:
    """The path itself, unless it is missing and has exactly one other spelling."""
    if os.path.lexists(path) or not path.name:
        return path
    if not (folder := on_disk(path.parent)).is_dir():
        return path
    if (same := folder / path.name).exists():
        return same
    spellings = _names(folder.absolute(), folder.stat().st_mtime_ns).get(folded(path.name), ())
    return folder / spellings[0] if len(spellings) == 1 else path


@lru_cache(64)
def _names(folder: Path, _changed: int) -> dict[str, list[str]]:
    names = defaultdict[str, list[str]](list)
    for path in folder.glob("*"):
        names[folded(path.name)].append(path.name)
    return names
