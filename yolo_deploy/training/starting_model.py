"""Load the model that training starts from, and resize its heads for the dataset's classes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, suggestion
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import TASKS, ModelSpec
from yolo_deploy.graph.artifact import read_onnx
from yolo_deploy.graph.metadata import SPEC_KEY
from yolo_deploy.importers.checkpoint import is_trained, load_trained
from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.architectures import BUILT_IN
from yolo_deploy.importers.darknet.cfg import read_cfg
from yolo_deploy.importers.darknet.classes import output_layers, with_classes
from yolo_deploy.importers.darknet.model import describe, is_darknet, resized
from yolo_deploy.importers.darknet.official import OFFICIAL, official_weights
from yolo_deploy.importers.darknet.shapes import head_input_size
from yolo_deploy.importers.darknet.torch_network import DarknetNetwork
from yolo_deploy.importers.darknet.weights import (
    Weights,
    check_parameter_count,
    read_starting_weights,
)
from yolo_deploy.importers.options import SourceOptions
from yolo_deploy.importers.pytorch.ultralytics import ultralytics_task
from yolo_deploy.importers.pytorch.unpickling import read_checkpoint
from yolo_deploy.io.files import sibling_file
from yolo_deploy.io.text_files import read_names
from yolo_deploy.training.options import TrainingOptions

_OBJECTNESS_BIAS = -5.0  # Nearly every box is background, whose loss would swamp the rest.


@dataclass(frozen=True)
class StartingModel:
    architecture: dn.Architecture
    weights: Weights
    """The weights of the first layers: all of them, a backbone's, or none."""
    names: tuple[str, ...]
    """The class names that came with the weights, if any did."""
    is_unfinished: bool = False
    """Whether the weights come from a last.pt, whose run may have stopped early."""
    has_names: bool = True
    """False if `names` are only the numbers of a checkpoint that was trained with no names."""

    @property
    def has_head_weights(self) -> bool:
        return max(output_layers(self.architecture), default=0) < len(self.weights)


def load_starting_model(options: TrainingOptions) -> StartingModel:
    """Load a cfg, a built-in network or a checkpoint, with whatever weights it has.

    Unlike export, this accepts a backbone's weights, weights for other classes, or none.
    """
    names = read_names(options.names) if options.names else ()
    if options.weights and options.pretrained is False:
        raise YoloDeployError("choose `weights=` or `pretrained=False`.")
    if not is_darknet(options.model):
        return _from_checkpoint(options, names)
    if options.weights and options.weights.suffix.lower() == ".pt":
        raise YoloDeployError(
            f"`weights=` takes Darknet's files. Name {options.weights} as the model."
        )
    weights, cfg = options.weights, Path(options.model)
    if options.model in BUILT_IN:
        architecture = BUILT_IN[options.model]()
        if options.pretrained and not weights:
            weights = official_weights(architecture)
            names = names or OFFICIAL[options.model].labels
    else:
        architecture = read_cfg(cfg)
        for note in architecture.notes:
            progress.note(note)
        weights = weights or (
            None if options.pretrained is False else sibling_file(cfg, ".weights")
        )
        if not names and (file := sibling_file(cfg, ".names")):
            names = read_names(file)
        if options.pretrained and not weights:
            raise YoloDeployError(f"there is no {cfg.stem}.weights beside {cfg}. Give `weights=`.")
    loaded: Weights = []
    if weights:
        architecture, loaded = read_starting_weights(weights, architecture)
    # Random weights suit any size, but a dense layer's trained ones do not.
    if options.size:
        architecture = resized(architecture, options.size, len(loaded))
    return StartingModel(architecture, loaded, names)


def _from_checkpoint(options: TrainingOptions, names: tuple[str, ...]) -> StartingModel:
    path = Path(options.model)
    content: Any = read_checkpoint(path) if path.suffix.lower() == ".pt" else None
    if not is_trained(content):
        _refuse_other_tasks(path, content)
        raise YoloDeployError(
            f"{options.model} cannot be trained here. Name a .cfg, a checkpoint that `train` "
            f"wrote, or a built-in ({', '.join(BUILT_IN)}).{suggestion(options.model, BUILT_IN)}"
        )
    SourceOptions(options.weights).allow(path, ())
    model = load_trained(content, path, SourceOptions(size=options.size)).model
    weights = [] if options.pretrained is False else model.weights
    return StartingModel(
        replace(model.architecture, name=f"{model.spec.name}.cfg"),
        weights,
        names or model.spec.labels,
        "training" in content,
        has_names=bool(names) or model.spec.has_names,
    )


def _refuse_other_tasks(path: Path, checkpoint: Any) -> None:
    """Refuse a file that states a task whose results are more than upright boxes or classes."""
    is_onnx = path.suffix.lower() == ".onnx" and path.is_file()
    name = _stated_task(path) if is_onnx else ultralytics_task(checkpoint)
    if not (name and name in TASKS.names()):
        return
    if getattr(task := TASKS[name], "iou_type", "bbox") != "bbox":
        raise YoloDeployError(
            f"{path} is a {task.model_noun}, and training covers only upright boxes and "
            "classes. Train it in its own framework. `export` can then quantize it to INT8."
        )


def _stated_task(path: Path) -> str | None:
    """Return the task in the metadata of an ONNX file, whether ours or Ultralytics'."""
    metadata = read_onnx(path).metadata_props
    if SPEC_KEY in metadata:
        return ModelSpec.from_json(metadata[SPEC_KEY], path).task
    return metadata.get("task")


def adapt_to_classes(
    start: StartingModel, classes: int, inherited: Mapping[int, int]
) -> tuple[dn.Architecture, Weights]:
    """Return the architecture and the weights for a new number of classes.

    `inherited` maps each old class that keeps its trained weights to its new index. Layers and
    classes with no trained weights get random ones.
    """
    check_parameter_count(architecture := with_classes(start.architecture, classes))
    weights, outputs = _initial_weights(architecture), output_layers(architecture)
    old_classes = len(describe(start.architecture).labels)
    for index, arrays in enumerate(start.weights):
        if index not in outputs:
            weights[index] = arrays
            continue
        old_shared, old_rows = _output_rows(outputs[index], old_classes)
        shared, rows = _output_rows(outputs[index], classes)
        for name, array in arrays.items():
            weights[index][name][shared] = array[old_shared]
            weights[index][name][rows[:, [*inherited.values()]]] = array[old_rows[:, [*inherited]]]
    return architecture, weights


def _output_rows(head: dn.DetectionHead | None, classes: int) -> tuple[Array, Array]:
    """Return the indices of an output layer's class-independent rows, and of its per-class rows.

    The per-class indices are shaped [box, class]. `head` is None for a classifier.
    """
    if head is None:
        return np.arange(0), np.arange(classes)[None]
    if head.decoder.is_flat:
        by_class, shared = np.split(
            np.arange(head_input_size(head, classes)), [head.side**2 * classes]
        )
        return shared, by_class.reshape(-1, classes)
    values = head.decoder.values_per_box(classes)
    rows = np.arange(len(head.anchors) * values).reshape(-1, values)
    return rows[:, :-classes], rows[:, -classes:]


def _initial_weights(architecture: dn.Architecture) -> Weights:
    """Return random weights, with biases that give the first predictions low scores."""
    network = DarknetNetwork(architecture)
    # PyTorch's default initialisation would make the signal vanish in a stack with no batch norm.
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d) and module.bias is not None:
            torch.nn.init.kaiming_normal_(module.weight, 0.1)
    weights, classes = network.darknet_weights(), len(describe(architecture).labels)
    for index, head in output_layers(architecture).items():
        (shared, rows), bias = _output_rows(head, classes), weights[index]["bias"]
        weights[index]["kernel"] *= 0.05
        bias[:] = 0
        if head and head.decoder.is_flat:
            bias[shared[len(shared) // 5 :]] = 0.5  # Boxes start in the middle of their cells.
        elif head:
            bias[shared[:, -1]], bias[rows] = _OBJECTNESS_BIAS, -math.log(max(classes - 1, 0.2))
    return weights
