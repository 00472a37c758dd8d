"""A back end that follows its Detector into other processes."""

import ctypes
import os
import threading
import uuid
import weakref
from collections import OrderedDict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from yolo_deploy.backends.base import Runner, RunOptions
from yolo_deploy.backends.registry import open_runner
from yolo_deploy.core.errors import YoloDeployError

_KEPT_IN_A_WORKER = 4


class Handle:
    """Opens an artifact once in each process. A pickle carries the file's bytes, since the worker
    may be on another machine."""

    def __init__(self, artifact: Any, options: RunOptions) -> None:
        self._options, self.key = options, uuid.uuid4().hex
        self._content: bytes | None = None
        self._path = Path(artifact).absolute() if isinstance(artifact, str | os.PathLike) else None
        self._opened: dict[int, _Opened] = {}
        backend = artifact if isinstance(artifact, Runner) else open_runner(artifact, options)
        self._opened[os.getpid()] = _Opened(backend)
        self._state = self._path and _state_of(self._path)

    @property
    def runner(self) -> Runner:
        # After a fork, the parent's has lost its threads and its GPU.
        if (pid := os.getpid()) not in self._opened:
            self._opened[pid] = _shared(self)
        return self._opened[pid].backend

    def close(self) -> None:
        if (opened := self._opened.pop(os.getpid(), None)) and not opened.is_shared:
            opened.close()

    def open_again(self) -> Runner:
        assert self._path
        with TemporaryDirectory() as folder:
            (copy := Path(folder, self._path.name)).write_bytes(self._bytes())
            return open_runner(copy, self._options)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_content": self._bytes(), "_opened": {}}

    def _bytes(self) -> bytes:
        if self._content is not None:
            return self._content
        if not self._path:
            raise YoloDeployError(
                "only a model that was opened from a file can go to another process."
            )
        if _state_of(self._path) != self._state:
            raise YoloDeployError(
                f"{self._path} has changed or gone since it was opened, so another process would "
                "not get the same model. Open it again."
            )
        return self._path.read_bytes()


class _Opened:
    def __init__(self, backend: Runner, is_shared: bool = False) -> None:
        self.backend, self.is_shared = backend, is_shared
        # Also runs when this is dropped or Python exits, while CUDA is still there.
        self.close = weakref.finalize(self, _close_if_ours, backend, os.getpid())
        _alive.add(backend)


# Freeing an inherited back end would wait for threads that the fork left behind.
_alive = weakref.WeakSet[Runner]()


def _keep_for_ever() -> None:
    for backend in _alive:  # A list of them would be freed at exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(backend))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_for_ever)


def _close_if_ours(backend: Runner, pid: int) -> None:
    if pid == os.getpid():
        backend.close()


# A pool unpickles the model again for every task.
_recent = OrderedDict[tuple[int, str], _Opened]()
_locks: dict[int, threading.Lock] = {}


def _shared(handle: Handle) -> _Opened:
    key = (os.getpid(), handle.key)
    with _locks.setdefault(os.getpid(), threading.Lock()):
        if key not in _recent:
            _recent[key] = _Opened(handle.open_again(), is_shared=True)
        _recent.move_to_end(key)
        for old in [other for other in _recent if other[0] == key[0]][:-_KEPT_IN_A_WORKER]:
            del _recent[old]
        return _recent[key]


def _state_of(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None
