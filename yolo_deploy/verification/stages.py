"""A source, an ONNX artifact and an engine, as things that can be compared."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from yolo_deploy.errors import YoloDeployError
from yolo_deploy.gpu.device import open_device
from yolo_deploy.graph.topology import Array
from yolo_deploy.progress import Reporter
from yolo_deploy.runtime.backend import Backend, gpu_ordinal
from yolo_deploy.runtime.heads_cpu import HeadsCpu
from yolo_deploy.runtime.opening import is_artifact, is_engine, open_backend
from yolo_deploy.sources import SourceOptions, load_source, options_for, own_options
from yolo_deploy.sources.source import ArtifactSource
from yolo_deploy.spec import ModelSpec

Layers = Callable[[Array], dict[str, Array]]


@dataclass
class Stage:
    name: str
    backend: Backend
    heads: Callable[[Array], list[Array]] | None
    layers: Layers | None
    """An engine shows neither its heads nor its layers."""

    @property
    def spec(self) -> ModelSpec:
        return self.backend.spec


def open_stages(
    names: tuple[str, str], options: SourceOptions, device: str | None, reporter: Reporter
) -> tuple[Stage, Stage]:
    paths = {name: Path(name) for name in names if is_artifact(Path(name))}
    if len(paths) == len(set(names)):
        options.allow("finished files", ())
    opened = {name: _artifact(path, device) for name, path in paths.items()}
    # A source takes the size of the stage that is less free to change it.
    for name in sorted(
        {*names} - {*paths}, key=lambda n: ("family" not in options_for(n), names.index(n))
    ):
        own = own_options(name, names, options)
        if opened and not own.size:
            settled = next(iter(opened.values())).spec
            own = own._replace(size=(settled.width, settled.height))
        opened[name] = _source(name, own, reporter)
    first, second = (opened[name] for name in names)
    for stage, other in ((first, second), (second, first)):
        onnx = paths.get(other.name)
        if stage.layers is None and onnx and not is_engine(onnx):
            stage.layers = _engine_layers(onnx, stage.backend.device)
    if first.spec.task != second.spec.task:
        raise YoloDeployError(f"of {' and '.join(names)}, one is a classifier and one a detector.")
    return first, second


def _source(name: str, options: SourceOptions, reporter: Reporter) -> Stage:
    source = load_source(name, options, reporter)
    return Stage(name, HeadsCpu(source.heads, source.spec, 1), source.heads, source.layers)


def _artifact(path: Path, device: str | None) -> Stage:
    backend = open_backend(path, None, device, 1)
    if is_engine(path):
        return Stage(str(path), backend, None, None)

    source = ArtifactSource(path, backend.spec)
    return Stage(str(path), backend, source.heads, source.layers)


def _engine_layers(onnx: Path, device: str) -> Layers:
    """From a second engine, built from the same ONNX file with every layer as an output."""

    def layers(pixels: Array) -> dict[str, Array]:
        from yolo_deploy.runtime.engine_probe import engine_layers

        return engine_layers(onnx, pixels, open_device(gpu_ordinal(device) or 0))

    return layers
