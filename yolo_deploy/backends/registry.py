"""Choose the back end for a model, and open it. One that cannot start is never replaced quietly."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from yolo_deploy.backends.base import Backend, ModelFormat, Runner, RunOptions
from yolo_deploy.core.errors import UnavailableError, YoloDeployError, one_of
from yolo_deploy.core.registry import Registry
from yolo_deploy.graph.metadata import is_exported
from yolo_deploy.io.files import existing_file

ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
BACKENDS = Registry[Backend]("`backend=`", "yolo_deploy.backends", "BACKEND")

_DEVICE_NAMES = {"cpu": "the CPU", "cuda": "a GPU"}


def register_backend(backend: Backend) -> None:
    """Add a back end that is defined outside this package."""
    BACKENDS.register(backend)


def all_backends() -> list[Backend]:
    """Return every back end, whether or not it works here, in the order of preference."""
    return sorted(map(BACKENDS.__getitem__, BACKENDS.names()), key=lambda one: one.priority)


def model_format(model: Any) -> ModelFormat:
    suffix = Path(model).suffix.lower() if isinstance(model, str | os.PathLike) else None
    return "onnx" if suffix == ".onnx" else "engine" if suffix in ENGINE_SUFFIXES else "source"


def is_engine(path: Path) -> bool:
    return model_format(path) == "engine"


def is_artifact(path: Path) -> bool:
    """Return whether this is one of our own files. Another exporter's ONNX file is a source."""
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
    usable = [backend for backend in all_backends() if model_format(model) in backend.formats]
    backend = named or usable[0]
    if backend not in usable:
        raise UnavailableError(
            f"{model} runs on {one_of(other.name for other in usable)}, not on {backend.name}."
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
            f"{backend.name} runs on {_DEVICE_NAMES[backend.devices[0]]}. On "
            f"{_DEVICE_NAMES[device]}, use {one_of(others)}."
        )
    backend.require(options)


def open_runner(model: Any, options: RunOptions | None = None) -> Runner:
    """Open an ONNX file, an engine or, on a back end that takes one, a source model."""
    backend, options = choose_backend(model, options or RunOptions())
    model = Path(model) if model_format(model) != "source" else model
    if model_format(model) == "engine":
        _require_engine_file(model)
    require_backend(backend, options)
    return backend.open(model, options)


def _require_engine_file(path: Path) -> None:
    """Name what is wrong with the file itself, which can be told without a GPU."""
    with path.open("rb") as file:
        first_byte = file.read(1)
    if not first_byte:
        raise YoloDeployError(f"{path} is empty. Build it again with `yd.build()`.")
    if first_byte == b"\x08":  # This is the tag of an ONNX file's first field.
        raise YoloDeployError(
            f"{path} is an ONNX file, not an engine. Rename it to end in .onnx, and make an "
            "engine of it with `yd.build()`."
        )
