"""What training starts from, and that network with heads for the dataset's classes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, suggestion
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import DECODERS
from yolo_deploy.importers.checkpoint import is_trained, load_trained
from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.architectures import BUILT_IN
from yolo_deploy.importers.darknet.cfg import read_cfg
from yolo_deploy.importers.darknet.classes import output_layers, with_classes
from yolo_deploy.importers.darknet.model import describe, is_darknet, resized
from yolo_deploy.importers.darknet.official import OFFICIAL, official_weights
from yolo_deploy.importers.darknet.shapes import head_values
from yolo_deploy.importers.darknet.torch_network import DarknetNetwork
from yolo_deploy.importers.darknet.weights import (
    Weights,
    check_parameter_count,
    read_starting_weights,
)
from yolo_deploy.importers.loading import SourceOptions
from yolo_deploy.importers.pytorch.unpickling import read_checkpoint
from yolo_deploy.io.files import beside
from yolo_deploy.io.text_files import read_names
from yolo_deploy.training.job import Job

_FIRST_OBJECTNESS = -5.0  # Nearly every box is background, which would swamp the first steps.


@dataclass(frozen=True)
class Start:
    architecture: dn.Architecture
    weights: Weights
    """Of the first layers: all of them, a backbone's, or none."""
    names: tuple[str, ...]
    """Empty if there are none."""
    is_unfinished: bool = False
    has_names: bool = True
    """False if `names` are only the numbers of a checkpoint that was trained with no names."""

    @property
    def is_whole(self) -> bool:
        return max(output_layers(self.architecture), default=0) < len(self.weights)


def load_start(job: Job) -> Start:
    names = read_names(job.names) if job.names else ()
    if job.weights and job.pretrained is False:
        raise YoloDeployError("choose --weights or --scratch.")
    if not is_darknet(job.model):
        return _from_checkpoint(job, names)
    if job.weights and job.weights.suffix.lower() == ".pt":
        raise YoloDeployError(f"--weights takes Darknet's files. Name {job.weights} as the model.")
    weights, cfg = job.weights, Path(job.model)
    if job.model in BUILT_IN:
        architecture = BUILT_IN[job.model]()
        if job.pretrained and not weights:
            weights = official_weights(architecture)
            names = names or OFFICIAL[job.model].labels
    else:
        architecture = read_cfg(cfg)
        for note in architecture.notes:
            progress.note(note)
        weights = weights or (None if job.pretrained is False else beside(cfg, ".weights"))
        if not names and (file := beside(cfg, ".names")):
            names = read_names(file)
        if job.pretrained and not weights:
            raise YoloDeployError(f"there is no {cfg.stem}.weights beside {cfg}. Give --weights.")
    loaded: Weights = []
    if weights:
        architecture, loaded = read_starting_weights(weights, architecture)
    # Random weights suit any size, but a dense layer's trained ones do not.
    if job.size:
        architecture = resized(architecture, job.size, len(loaded))
    return Start(architecture, loaded, names)


def _from_checkpoint(job: Job, names: tuple[str, ...]) -> Start:
    path = Path(job.model)
    if not (path.suffix.lower() == ".pt" and is_trained(content := read_checkpoint(path))):
        raise YoloDeployError(
            f"{job.model} cannot be trained here. Name a .cfg, a checkpoint that `train` wrote, or "
            f"a built-in ({', '.join(BUILT_IN)}).{suggestion(job.model, BUILT_IN)}"
        )
    SourceOptions(job.weights).allow(path, ())
    model = load_trained(content, path, SourceOptions(size=job.size)).model
    weights = [] if job.pretrained is False else model.weights
    return Start(
        replace(model.architecture, name=f"{model.spec.name}.cfg"),
        weights,
        names or model.spec.labels,
        "training" in content,
        has_names=bool(names) or model.spec.has_names,
    )


def adapted(start: Start, classes: int, kept: Mapping[int, int]) -> tuple[dn.Architecture, Weights]:
    """`kept` maps the start's classes to the new ones that inherit their rows."""
    check_parameter_count(architecture := with_classes(start.architecture, classes))
    weights, outputs = _untrained(architecture), output_layers(architecture)
    old_classes = len(describe(start.architecture).labels)
    for index, arrays in enumerate(start.weights):
        if index not in outputs:
            weights[index] = arrays
            continue
        old_shared, old_rows = _rows(outputs[index], old_classes)
        shared, rows = _rows(outputs[index], classes)
        for name, array in arrays.items():
            weights[index][name][shared] = array[old_shared]
            weights[index][name][rows[:, [*kept.values()]]] = array[old_rows[:, [*kept]]]
    return architecture, weights


def _rows(head: dn.DetectionHead | None, classes: int) -> tuple[Array, Array]:
    """An output layer's rows: those that all classes share, and each class's as [box, class]."""
    if head is None:
        return np.arange(0), np.arange(classes)[None]
    if head.kind == "detection":
        by_class, shared = np.split(np.arange(head_values(head, classes)), [head.side**2 * classes])
        return shared, by_class.reshape(-1, classes)
    values = DECODERS[head.kind].values_per_box(classes)
    rows = np.arange(len(head.anchors) * values).reshape(-1, values)
    return rows[:, :-classes], rows[:, -classes:]


def _untrained(architecture: dn.Architecture) -> Weights:
    network = DarknetNetwork(architecture)
    # PyTorch's default would fade the signal in a stack with no batch norm.
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d) and module.bias is not None:
            torch.nn.init.kaiming_normal_(module.weight, 0.1)
    weights, classes = network.darknet_weights(), len(describe(architecture).labels)
    for index, head in output_layers(architecture).items():
        (shared, rows), bias = _rows(head, classes), weights[index]["bias"]
        weights[index]["kernel"] *= 0.05
        bias[:] = 0
        if head and head.kind == "detection":
            bias[shared[len(shared) // 5 :]] = 0.5  # Boxes in the middle of their cells.
        elif head:
            bias[shared[:, -1]], bias[rows] = _FIRST_OBJECTNESS, -math.log(max(classes - 1, 0.2))
    return weights
