"""A source, an ONNX artifact and an engine, as things that can be compared."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from yolo_deploy.backends.base import Runner, RunOptions, gpu_ordinal
from yolo_deploy.backends.common.reference import ReferenceRunner
from yolo_deploy.backends.cuda.device import open_device
from yolo_deploy.backends.openvino.runner import OpenVinoRunner
from yolo_deploy.backends.registry import is_artifact, is_engine, open_runner
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.importers.loading import SourceOptions, load_source, options_for, own_options
from yolo_deploy.importers.source import ArtifactSource

Layers = Callable[[Array], dict[str, Array]]


@dataclass
class Stage:
    name: str
    backend: Runner
    heads: Callable[[Array], list[Array]] | None
    layers: Layers | None
    """An engine shows neither its heads nor its layers."""

    @property
    def spec(self) -> ModelSpec:
        return self.backend.spec


def open_stages(
    names: tuple[str, str],
    options: SourceOptions,
    backend: str | None,
    device: str | None,
) -> tuple[Stage, Stage]:
    """Open both stages.

    `backend` runs the last of them that is an exported ONNX file. The other keeps its usual back
    end, so that one file can be compared with itself on two.
    """
    paths = {side: Path(name) for side, name in enumerate(names) if is_artifact(Path(name))}
    onnx_sides = [side for side, path in paths.items() if not is_engine(path)]
    if backend and not onnx_sides:
        raise YoloDeployError(
            f"--backend chooses what runs an exported .onnx file, and neither {names[0]} nor "
            f"{names[1]} is one."
        )
    if len(paths) == len(names):
        options.allow("finished files", ())
    opened = {
        side: _artifact(path, backend if [side] == onnx_sides[-1:] else None, device)
        for side, path in paths.items()
    }
    # A source takes the size of the stage that is less free to change it.
    for side in sorted({0, 1} - {*paths}, key=lambda n: ("family" not in options_for(names[n]), n)):
        own = own_options(names[side], names, options)
        if opened and not own.size:
            settled = next(iter(opened.values())).spec
            own = own._replace(size=(settled.width, settled.height))
        opened[side] = _source(names[side], own)
    first, second = opened[0], opened[1]
    for stage in (first, second):
        if stage.layers is None and onnx_sides:
            stage.layers = _engine_layers(paths[onnx_sides[-1]], stage.backend.device)
    if first.spec.task != second.spec.task:
        raise YoloDeployError(f"of {' and '.join(names)}, one is a classifier and one a detector.")
    return first, second


def _source(name: str, options: SourceOptions) -> Stage:
    source = load_source(name, options)
    return Stage(name, ReferenceRunner(source.heads, source.spec, 1), source.heads, source.layers)


def _artifact(path: Path, backend_name: str | None, device: str | None) -> Stage:
    backend = open_runner(path, RunOptions(backend_name, device, 1))
    name = f"{path} on {backend_name}" if backend_name else str(path)
    if backend.name == "tensorrt":
        return Stage(name, backend, None, None)
    if isinstance(backend, OpenVinoRunner):
        return Stage(name, backend, backend.heads, backend.layers)
    source = ArtifactSource(path, backend.spec)
    return Stage(name, backend, source.heads, source.layers)


def _engine_layers(onnx: Path, device: str) -> Layers:
    """From a second engine, built from the same ONNX file with every layer as an output."""

    def layers(pixels: Array) -> dict[str, Array]:
        from yolo_deploy.backends.tensorrt.layer_probe import engine_layers

        return engine_layers(onnx, pixels, open_device(gpu_ordinal(device) or 0))

    return layers
