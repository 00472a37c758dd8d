"""A disk cache for results that are slow to compute, such as engines and compiled kernels."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.files import cache_folder, write_atomically

MAX_ENTRIES = 8
"""How many entries of each kind are kept. The least recently used are deleted."""
_DIGEST_BYTES = 32


class CacheEntry:
    """One cached result, whose key is a hash of the settings and inputs that it depends on.

    An entry that is corrupt or cannot be written is a cache miss, and never an error.
    """

    def __init__(
        self, kind: str, settings: object, inputs: Iterable[bytes | memoryview] = ()
    ) -> None:
        key = hashlib.sha256(ascii(settings).encode())
        for content in inputs:
            key.update(_digest(content))
        self._kind, self._name = kind, key.hexdigest()

    def read(self) -> bytes | None:
        with suppress(OSError, RuntimeError):  # A container's user may have no home folder.
            stored = (path := cache_folder(self._kind) / self._name).read_bytes()
            if stored[:_DIGEST_BYTES] == _digest(content := stored[_DIGEST_BYTES:]):
                with suppress(OSError):
                    path.touch()
                return content
        return None

    def write(self, content: bytes) -> None:
        with suppress(OSError, RuntimeError, YoloDeployError):
            (folder := cache_folder(self._kind)).mkdir(0o700, parents=True, exist_ok=True)
            write_atomically(folder / self._name, _digest(content) + content)
            for old in sorted(folder.iterdir(), key=lambda other: other.stat().st_mtime)[
                :-MAX_ENTRIES
            ]:
                old.unlink()


def cached(
    kind: str, files: Iterable[Path], settings: object, compute: Callable[[], bytes]
) -> bytes:
    """Return the cached result for these files and settings, computing it on a miss."""
    entry = CacheEntry(kind, settings, map(Path.read_bytes, files))
    if (content := entry.read()) is None:
        entry.write(content := compute())
    return content


def _digest(content: bytes | memoryview) -> bytes:
    return hashlib.sha256(content).digest()
