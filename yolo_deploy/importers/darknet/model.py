"""From what a user names (a cfg or a built-in, weights, names, a size) to a checked model."""

from dataclasses import dataclass, replace
from pathlib import Path

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import MAX_CLASSES, Head, ModelSpec, Size, index_labels, parse_size
from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.architectures import BUILT_IN
from yolo_deploy.importers.darknet.cfg import read_cfg
from yolo_deploy.importers.darknet.official import OFFICIAL, official_weights
from yolo_deploy.importers.darknet.shapes import Shape, layer_shapes
from yolo_deploy.importers.darknet.weights import Weights, array_shapes, read_weights
from yolo_deploy.io.files import PathLike, beside
from yolo_deploy.io.text_files import read_labels, read_names


@dataclass(frozen=True)
class DarknetModel:
    architecture: dn.Architecture
    weights: Weights
    spec: ModelSpec
    files: tuple[Path, ...] = ()


def is_darknet(model: PathLike) -> bool:
    return str(model) in BUILT_IN or Path(model).suffix.lower() == ".cfg"


def load_darknet(
    model: PathLike,
    weights: PathLike | None = None,
    names: PathLike | None = None,
    size: Size | None = None,
) -> DarknetModel:
    cfg = None if str(model) in BUILT_IN else Path(model)
    if cfg:
        architecture = read_cfg(cfg)
        for note in architecture.notes:
            progress.note(note)
        weights, names = weights or beside(cfg, ".weights"), names or beside(cfg, ".names")
    else:
        make = BUILT_IN[str(model)]
        architecture = make(len(read_names(names))) if names else make()
    if size is not None:
        architecture = resized(architecture, size)
    spec = describe(architecture)
    if names:
        spec = spec.with_names(read_labels(names, len(spec.labels), architecture.name))
    if not weights:
        if cfg:
            raise YoloDeployError(
                f"There is no {cfg.stem}.weights beside {cfg}. Give the file with --weights."
            )
        weights = official_weights(architecture)
        if not names and (labels := OFFICIAL[str(model)].labels):
            spec = spec.with_names(labels)
    files = tuple(Path(file) for file in (cfg, weights, names) if file)
    return DarknetModel(architecture, read_weights(Path(weights), architecture), spec, files)


def describe(architecture: dn.Architecture) -> ModelSpec:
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
    # In Darknet the last head's NMS governs them all.
    return replace(spec, distance_exponent=heads[max(heads)].distance_exponent)


def _head(layer: dn.DetectionHead, shape: Shape, architecture: dn.Architecture) -> Head:
    width, height = architecture.width, architecture.height
    grid = (layer.side, layer.side) if layer.kind == "detection" else (shape.width, shape.height)
    units = {"region": (width / grid[0], height / grid[1]), "detection": (width, height)}
    unit_x, unit_y = units.get(layer.kind, (1, 1))
    anchors = tuple((float(w * unit_x), float(h * unit_y)) for w, h in layer.anchors)
    return Head(layer.kind, *grid, anchors, float(layer.scale_xy))


def resized(
    architecture: dn.Architecture, size: Size, layers: int | None = None
) -> dn.Architecture:
    """With only its first `layers` trained, the others may change shape."""
    width, height = parse_size(size)
    changed = replace(architecture, width=width, height=height)
    if (
        architecture.has_dense_layers
        and array_shapes(changed)[:layers] != array_shapes(architecture)[:layers]
    ):
        raise YoloDeployError(
            f"{architecture.name} has a fully connected layer, which ties its weights to "
            f"{architecture.width}x{architecture.height}. Leave out --size."
        )
    return changed
