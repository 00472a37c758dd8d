"""Give each process its own runner, so that a Detector can be pickled or forked into workers.

A runner holds threads and GPU memory, which cannot be pickled and do not survive a fork. A worker
therefore opens the model's file again when it first needs a runner.
"""

import ctypes
import os
import threading
import uuid
import weakref
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from yolo_deploy.backends.base import Runner, RunOptions
from yolo_deploy.backends.registry import model_format, open_runner
from yolo_deploy.core.errors import YoloDeployError

_CACHED_MODELS = 4


class RunnerHandle:
    """Opens a model once in each process that uses it.

    A pickled handle carries the file's bytes, because the worker may be on another machine.
    """

    def __init__(self, model: Any, options: RunOptions) -> None:
        runner = model if isinstance(model, Runner) else open_runner(model, options)
        self._by_process = {os.getpid(): _OpenRunner(runner)}
        self._options, self._id = options, uuid.uuid4().hex
        # An unexported model is code and several files, so it cannot be serialized as one file.
        self._path = None if model_format(model) == "source" else Path(model).absolute()
        self._file_version = self._path and _file_version(self._path)
        self._model_bytes: bytes | None = None

    @property
    def runner(self) -> Runner:
        """The runner that belongs to this process."""
        if (pid := os.getpid()) not in self._by_process:
            self._by_process[pid] = self._reopen()
        return self._by_process[pid].runner

    def close(self) -> None:
        """Close this process's runner, unless other copies of the handle may be using it."""
        if (opened := self._by_process.pop(os.getpid(), None)) and not opened.is_cached:
            opened.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model_bytes": self._read_model()[1], "_by_process": {}}

    def _reopen(self) -> "_OpenRunner":
        """Return a runner from the cache. A pool unpickles the handle anew for every task."""
        key = (os.getpid(), self._id)
        with _cache_lock:
            if not (opened := _cache.pop(key, None)):
                name, content = self._read_model()
                with TemporaryDirectory() as folder:
                    (copy := Path(folder, name)).write_bytes(content)
                    opened = _OpenRunner(open_runner(copy, self._options), is_cached=True)
            _cache[key] = opened
            if len(_cache) > _CACHED_MODELS:
                del _cache[next(iter(_cache))]
        return opened

    def _read_model(self) -> tuple[str, bytes]:
        """Return the name of the model's file, and the bytes that it had when it was opened."""
        if not self._path:
            raise YoloDeployError(
                "only a model that was opened from an .onnx file or an engine can be pickled or "
                "used after a fork. Make such a file with `yd.export()`, or open the model in "
                "each process."
            )
        if self._model_bytes is not None:
            return self._path.name, self._model_bytes
        if _file_version(self._path) != self._file_version:
            raise YoloDeployError(
                f"{self._path} has changed or gone since it was opened, so another process would "
                "not get the same model. Open it again."
            )
        return self._path.name, self._path.read_bytes()


class _OpenRunner:
    """Closes a runner once nothing uses it, or else at exit, while CUDA is still loaded."""

    def __init__(self, runner: Runner, is_cached: bool = False) -> None:
        self.runner, self.is_cached = runner, is_cached
        self.close = weakref.finalize(self, _close_unless_inherited, runner, os.getpid())
        _all_runners.add(runner)


# These are the reopened runners by process and handle, the least recently used first.
_cache: dict[tuple[int, str], _OpenRunner] = {}
_cache_lock = threading.Lock()
_all_runners = weakref.WeakSet[Runner]()


def _close_unless_inherited(runner: Runner, owner_pid: int) -> None:
    if owner_pid == os.getpid():
        runner.close()


def _after_fork_in_child() -> None:
    """Make sure that the child never frees a runner that it has inherited.

    The destructor of an ONNX Runtime session waits for its threads, which exist only in the parent,
    so it never returns. A list of the runners would merely put that off until the child exits and
    Python clears its modules. The extra reference costs no memory that the fork had not shared.
    """
    global _cache_lock
    _cache_lock = threading.Lock()  # Another thread of the parent may have held it.
    for runner in _all_runners:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(runner))


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_after_fork_in_child)


def _file_version(path: Path) -> tuple[int, int] | None:
    """Return a file's size and modification time, or None if it is missing."""
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None
