"""Results that are slow to make, kept on disk under a hash of all that they depend on."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from yolo_deploy.errors import YoloDeployError
from yolo_deploy.files import cache_folder, write_atomically

KEPT = 8
_DIGEST_BYTES = 32


def cached(kind: str, files: Iterable[Path], settings: object, make: Callable[[], bytes]) -> bytes:
    """A cache that is damaged or cannot be written costs time alone."""
    key = hashlib.sha256(ascii(settings).encode())
    for file in files:
        key.update(_digest(file.read_bytes()))
    try:
        path = cache_folder(kind) / key.hexdigest()
    except RuntimeError:  # A container's user may have no home.
        return make()
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(content := stored[_DIGEST_BYTES:]):
            with suppress(OSError):
                path.touch()
            return content
    content = make()
    with suppress(OSError, YoloDeployError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(path, _digest(content) + content)
        for old in sorted(path.parent.iterdir(), key=lambda other: other.stat().st_mtime)[:-KEPT]:
            old.unlink()
    return content


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
