"""Choose the back end for a model, and open it. There is no silent fallback to another back end."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from yolo_deploy.backends.base import DEVICE_NAMES, Backend, ModelFormat, Runner, RunOptions
from yolo_deploy.core.errors import UnavailableError, YoloDeployError, failure_in_user_code, one_of
from yolo_deploy.core.registry import Registry
from yolo_deploy.graph.metadata import ENGINE_SUFFIXES, is_exported
from yolo_deploy.io.files import existing_file

ENTRY_POINT_GROUP = "yolo_deploy.backends"


class _BackendRegistry(Registry[Backend]):
    """Our own back ends, and those that installed packages declare as entry points.

    Reading the entry points scans every installed package, so it is done only for a name that is
    not ours and for the full list.
    """

    def get(self, name: str) -> Backend | None:
        if (backend := super().get(name)) or name in self._module_names:
            return backend
        entry_point = _entry_points().get(name)
        return _load_entry_point(entry_point) if entry_point else None

    def names(self) -> list[str]:
        return sorted({*self.registered_names(), *(_entry_points().keys() - self._module_names)})

    def registered_names(self) -> list[str]:
        """Return the names of the back ends that are known without reading the entry points."""
        return super().names()


def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry_point.name: entry_point for entry_point in entry_points(group=ENTRY_POINT_GROUP)}


def _load_entry_point(entry_point: Any) -> Backend:
    try:
        backend = entry_point.load()
    except Exception as error:  # One broken package must not stop `doctor` or `bench`.
        return _BrokenBackend(entry_point, failure_in_user_code(error))
    if not (isinstance(backend, Backend) and getattr(backend, "name", None) == entry_point.name):
        reason = f"it must be an instance of Backend whose name is {entry_point.name!r}"
        return _BrokenBackend(entry_point, reason)
    return backend


class _BrokenBackend(Backend):
    """Takes the place of an entry point that did not load, and gives the reason when it is used."""

    def __init__(self, entry_point: Any, reason: str) -> None:
        self.name = entry_point.name
        self._message = f"the back end {self.name} ({entry_point.value}) did not load: {reason}."

    def require(self, options: RunOptions) -> NoReturn:
        raise UnavailableError(self._message)

    def open(self, model: Any, options: RunOptions) -> NoReturn:
        self.require(options)


BACKENDS = _BackendRegistry("`backend=`", "yolo_deploy.backends", "BACKEND")


def register_backend(backend: Backend) -> None:
    """Add a back end to this process. A package adds one to every process by an entry point.

    Args:
        backend: An instance of a subclass of `yolo_deploy.backends.base.Backend`.

    Raises:
        YoloDeployError: Another back end has its name.

    Example:
        >>> yd.register_backend(MyBackend())
        >>> yd.Detector("my.onnx", backend="mine")
    """
    BACKENDS.register(backend)


def all_backends() -> list[Backend]:
    """Return every back end, whether or not it works here, in the order of preference."""
    return _by_priority(BACKENDS.names())


def _by_priority(names: Iterable[str]) -> list[Backend]:
    return sorted((BACKENDS[name] for name in names), key=lambda backend: backend.priority)


def model_format(model: Any) -> ModelFormat:
    suffix = Path(model).suffix.lower() if isinstance(model, str | os.PathLike) else None
    return "onnx" if suffix == ".onnx" else "engine" if suffix in ENGINE_SUFFIXES else "source"


def is_engine(path: Path) -> bool:
    return model_format(path) == "engine"


def is_artifact(path: Path) -> bool:
    """Return whether this is an engine or our own ONNX export, not a third-party ONNX file."""
    return is_engine(path) or (model_format(path) == "onnx" and is_exported(path))


def require_runnable(path: Path) -> None:
    if model_format(existing_file(path)) == "source":
        raise YoloDeployError(
            f"{path} is neither an .onnx file nor an engine ({', '.join(ENGINE_SUFFIXES)}). "
            "Make one with `yd.export()`."
        )


def choose_backend(model: Any, options: RunOptions) -> tuple[Backend, RunOptions]:
    """Return the back end for a model, and the options with its name and device filled in."""
    named = BACKENDS[options.backend] if options.backend else None
    if not (named and "source" in named.formats):
        require_runnable(Path(model))
        if any(options.source):
            raise YoloDeployError(
                "`weights=`, `names=` and `spec=` are for a back end that runs the source model. "
                f"{model} has them all."
            )
    kind = model_format(model)
    # A back end from an entry point runs only when it is named, so choosing the default back end
    # does not scan the entry points.
    backend = named or next(
        other for other in _by_priority(BACKENDS.registered_names()) if kind in other.formats
    )
    if kind not in backend.formats:
        usable = [other.name for other in all_backends() if kind in other.formats]
        raise UnavailableError(
            f"{model} runs on {one_of(usable)}, not on {backend.name}."
            + (" Name its source model instead." if "source" in backend.formats else "")
        )
    device = backend.devices[0] if options.device is None else options.device
    return backend, replace(options, backend=backend.name, device=device)


def require_backend(backend: Backend, options: RunOptions) -> None:
    """Raise UnavailableError unless the back end can run here, on the device that is asked for."""
    device = "cpu" if options.gpu is None else "cuda"
    if device not in backend.devices:
        others = [b.name for b in all_backends() if device in b.devices and "onnx" in b.formats]
        raise UnavailableError(
            f"{backend.name} runs on {DEVICE_NAMES[backend.devices[0]]}. On "
            f"{DEVICE_NAMES[device]}, use {one_of(others)}."
        )
    backend.require(options)


def open_runner(model: Any, options: RunOptions | None = None) -> Runner:
    """Open an ONNX file, an engine or, if the back end accepts one, an unexported model."""
    backend, options = choose_backend(model, options or RunOptions())
    model = Path(model) if model_format(model) != "source" else model
    if model_format(model) == "engine":
        _require_engine_file(model)
    require_backend(backend, options)
    return backend.open(model, options)


def _require_engine_file(path: Path) -> None:
    """Reject a file that is obviously not an engine. This check needs no GPU."""
    with path.open("rb") as file:
        first_byte = file.read(1)
    if not first_byte:
        raise YoloDeployError(f"{path} is empty. Build it again with `yd.build()`.")
    if first_byte == b"\x08":  # This is the tag of an ONNX file's first field.
        raise YoloDeployError(
            f"{path} is an ONNX file, not an engine. Rename it to end in .onnx, and make an "
            "engine of it with `yd.build()`."
        )
