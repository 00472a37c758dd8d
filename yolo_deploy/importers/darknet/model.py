"""Load a Darknet model from a cfg or a built-in name, and work out its spec."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import MAX_CLASSES, Head, ModelSpec, Size, index_labels, parse_size
from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.architectures import BUILT_IN
from yolo_deploy.importers.darknet.cfg import read_cfg
from yolo_deploy.importers.darknet.official import OFFICIAL, official_weights
from yolo_deploy.importers.darknet.shapes import Shape, layer_shapes
from yolo_deploy.importers.darknet.weights import Weights, array_shapes, read_weights
from yolo_deploy.importers.options import NamesFile
from yolo_deploy.importers.source import Source, TorchSource
from yolo_deploy.io.files import PathLike, sibling_file

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class DarknetModel:
    architecture: dn.Architecture
    weights: Weights
    spec: ModelSpec
    files: tuple[Path, ...] = ()

    def at_size(self, size: Size) -> "DarknetModel":
        """Return the model with the same weights, for another input size."""
        architecture = resized(self.architecture, size)
        new = describe(architecture)
        spec = replace(self.spec, width=new.width, height=new.height, heads=new.heads)
        return replace(self, architecture=architecture, spec=spec)


class _DarknetSource(TorchSource):
    def __init__(self, model: DarknetModel) -> None:
        def make() -> "nn.Module":
            from yolo_deploy.importers.darknet.torch_network import inference_network

            return inference_network(model.architecture, model.weights)

        super().__init__(make, model.spec, model.files)
        self._model = model

    def _at_size(self, width: int, height: int) -> Source:
        return _DarknetSource(self._model.at_size((width, height)))


def darknet_source(model: DarknetModel) -> TorchSource:
    """Return the model as a Source, which runs and exports it with PyTorch."""
    return _DarknetSource(model)


def is_darknet(model: PathLike) -> bool:
    return str(model) in BUILT_IN or Path(model).suffix.lower() == ".cfg"


def load_darknet(
    model: PathLike,
    weights: PathLike | None = None,
    names: NamesFile | None = None,
    size: Size | None = None,
) -> DarknetModel:
    """Load a cfg or a built-in network with its weights.

    By default a cfg takes the .weights and .names files beside it, and a built-in network takes its
    official weights and their labels. If `names` is given, it sets a built-in network's number of
    classes, and the caller applies it in place of those defaults.
    """
    cfg = None if str(model) in BUILT_IN else Path(model)
    if cfg:
        architecture = read_cfg(cfg)
        for note in architecture.notes:
            progress.note(note)
        weights = weights or sibling_file(cfg, ".weights")
    else:
        make = BUILT_IN[str(model)]
        architecture = make(len(names.labels)) if names else make()
    if size is not None:
        architecture = resized(architecture, size)
    spec = describe(architecture)
    if cfg and not names and (file := sibling_file(cfg, ".names")):
        names = NamesFile.read(file)
        spec = names.apply(spec, architecture.name)
    if not weights:
        if cfg:
            raise YoloDeployError(
                f"There is no {cfg.stem}.weights beside {cfg}. Give the file with `weights=`."
            )
        weights = official_weights(architecture)
        if not names and (labels := OFFICIAL[str(model)].labels):
            spec = spec.with_names(labels)
    files = tuple(Path(file) for file in (cfg, weights, names.path if names else None) if file)
    return DarknetModel(architecture, read_weights(Path(weights), architecture), spec, files)


def describe(architecture: dn.Architecture) -> ModelSpec:
    """Return a network's spec, with placeholder labels. One with no head layer is a classifier."""
    shapes = [output for _, output in layer_shapes(architecture)]
    heads = architecture.heads
    counts = {head.classes for head in heads.values()}
    if len(counts) > 1:
        found = (f"classes={head.classes} on line {head.line}" for head in heads.values())
        raise YoloDeployError(f"the heads of {architecture.name} disagree: {', '.join(found)}.")
    if not heads and not any(isinstance(layer, dn.Softmax) for layer in architecture.layers):
        raise YoloDeployError(
            f"{architecture.name} has no [yolo], [region], [detection] or [softmax] layer. "
            "Is the file complete?"
        )
    classes = counts.pop() if heads else shapes[-1].values
    if classes > MAX_CLASSES:
        raise YoloDeployError(
            f"{architecture.name} has {classes:,} classes; the limit is {MAX_CLASSES:,}."
        )
    spec = ModelSpec(
        name=Path(architecture.name).stem,
        width=architecture.width,
        height=architecture.height,
        labels=index_labels(classes),
        heads=tuple(_head(head, shapes[index], architecture) for index, head in heads.items()),
        color="gray" if architecture.channels == 1 else "rgb",
        fit="letterbox" if architecture.letterbox else "stretch",
    )
    if not heads:
        return replace(spec, task="classify", fit="crop")
    # Darknet applies the last head's NMS settings to every head.
    return replace(spec, distance_exponent=heads[max(heads)].distance_exponent)


def _head(layer: dn.DetectionHead, shape: Shape, architecture: dn.Architecture) -> Head:
    """Return a head layer as the spec holds it, with its anchors in input pixels."""
    width, height, decoder = architecture.width, architecture.height, layer.decoder
    grid = (layer.side, layer.side) if decoder.is_flat else (shape.width, shape.height)
    unit_x: float = 1
    unit_y: float = 1
    if decoder.is_flat:
        unit_x, unit_y = width, height
    elif decoder.anchors_in_cells:
        unit_x, unit_y = width / grid[0], height / grid[1]
    anchors = tuple((float(w * unit_x), float(h * unit_y)) for w, h in layer.anchors)
    return Head(layer.kind, *grid, anchors, float(layer.scale_xy))


def resized(
    architecture: dn.Architecture, size: Size, layers: int | None = None
) -> dn.Architecture:
    """Return the network for another input size, if its trained weights still fit it.

    If only the first `layers` layers have trained weights, the others may change shape.
    """
    width, height = parse_size(size)
    changed = replace(architecture, width=width, height=height)
    if (
        architecture.has_dense_layers
        and array_shapes(changed)[:layers] != array_shapes(architecture)[:layers]
    ):
        raise YoloDeployError(
            f"{architecture.name} has a fully connected layer, which ties its weights to "
            f"{architecture.width}x{architecture.height}. Leave out `size=`."
        )
    return changed
