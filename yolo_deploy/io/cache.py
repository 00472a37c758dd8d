"""Results that are slow to make, kept on disk under a hash of all that they depend on."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.files import cache_folder, write_atomically

KEPT = 8
_DIGEST_BYTES = 32


class CacheEntry:
    """A cache that is damaged or cannot be written costs time alone."""

    def __init__(
        self, kind: str, settings: object, inputs: Iterable[bytes | memoryview] = ()
    ) -> None:
        key = hashlib.sha256(ascii(settings).encode())
        for content in inputs:
            key.update(_digest(content))
        self._kind, self._name = kind, key.hexdigest()

    def read(self) -> bytes | None:
        with suppress(OSError, RuntimeError):  # A container's user may have no home.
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
            for old in sorted(folder.iterdir(), key=lambda other: other.stat().st_mtime)[:-KEPT]:
                old.unlink()


def cached(kind: str, files: Iterable[Path], settings: object, make: Callable[[], bytes]) -> bytes:
    entry = CacheEntry(kind, settings, map(Path.read_bytes, files))
    if (content := entry.read()) is None:
        entry.write(content := make())
    return content


def _digest(content: bytes | memoryview) -> bytes:
    return hashlib.sha256(content).digest()
