"""Training on labels: a detector's or a classifier's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from yolo_deploy.backends.common.reference import ReferenceRunner
from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, some_of
from yolo_deploy.core.progress import Advance
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import task_of
from yolo_deploy.importers.checkpoint import Checkpoint
from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.classes import output_layers
from yolo_deploy.importers.darknet.model import DarknetModel, describe
from yolo_deploy.importers.darknet.torch_network import DarknetNetwork, inference_network
from yolo_deploy.inference.predictor import Predictor
from yolo_deploy.io.datasets import Dataset
from yolo_deploy.io.datasets.classes import match_names
from yolo_deploy.training.anchors import coverage, with_fitted_anchors
from yolo_deploy.training.batches import Batch, Batches
from yolo_deploy.training.distributed import DistributedContext
from yolo_deploy.training.examples import box_sizes, load_examples
from yolo_deploy.training.job import Job
from yolo_deploy.training.loss_v1 import v1_losses
from yolo_deploy.training.losses import Losses, anchor_losses, softmax_loss
from yolo_deploy.training.network import size_step, training_network
from yolo_deploy.training.objective import Objective, Scores
from yolo_deploy.training.recipe import Recipe
from yolo_deploy.training.regularizers import DropBlock
from yolo_deploy.training.splits import chosen_classes, in_classes, load_splits, named
from yolo_deploy.training.start import Start, adapted


class Supervised(Objective):
    def __init__(
        self, job: Job, start: Start, recipe: Recipe, processes: DistributedContext
    ) -> None:
        self._recipe, self._device, before = recipe, processes.device, describe(start.architecture)
        if len({head.kind for head in before.heads}) > 1:
            raise YoloDeployError(f"{before.name} mixes kinds of head, so it cannot be trained.")
        train, val = load_splits(job, task_of(before).has_boxes)
        # Names that came with trained weights need not be those of a dataset that has none.
        if start.has_names and (job.names or not start.is_whole):
            train, val = named(train, start.names), named(val, start.names)
        chosen = chosen_classes(train, job.classes, start.names)
        labels = tuple(train.classes[index] for index in chosen)
        kept = _inherited(start, Dataset(train.source, labels, ()), job)
        architecture, weights = adapted(start, len(labels), kept)
        spec = describe(architecture)
        spec = spec.with_names(labels) if train.has_names else replace(spec, labels=labels)
        self._val = in_classes(val, train, spec)

        classes = {index: position for position, index in enumerate(chosen)}
        samples = [s for s in train.samples if spec.heads or s.objects[0].class_id in classes]
        examples = load_examples(samples, classes, spec, self._val.samples)
        if not len(sizes := box_sizes(examples) if examples else ()):
            raise YoloDeployError(
                f"{train.source} has no objects of {some_of(labels)} to train on."
            )
        if unseen := [train.classes[i] for i in chosen if i not in train.present_classes]:
            progress.note(f"{len(unseen)} classes are in no training image: {some_of(unseen)}.")
        has_anchors = spec.heads and spec.heads[0].kind != "detection"
        wants_new = not start.is_whole if recipe.anchors == "auto" else recipe.anchors == "fit"
        if has_anchors and wants_new:
            architecture = _fit_anchors(architecture, np.asarray(sizes))
            spec = replace(spec, heads=describe(architecture).heads)

        self._architecture, self._spec = architecture, spec
        self._trained = set(range(len(start.weights)))
        self._trained_rate = recipe.pretrained_rate
        if len(kept) < len(labels):
            self._trained -= output_layers(architecture).keys()
        else:
            self._trained_rate = _rate_for_known_classes(start, labels, recipe)
        self.model = training_network(architecture, weights, self._trained, recipe, processes)
        self.batches = Batches(
            examples, spec, recipe, job.epochs, job.seed, size_step(architecture)
        )
        self.scored = self._val.samples
        self._dropblocks = [m for m in self.model.modules() if isinstance(m, DropBlock)]

    def parameter_groups(self) -> list[dict[str, Any]]:
        assert isinstance(self.model, DarknetNetwork)
        recipe, groups = self._recipe, dict[tuple[float, float], list[Tensor]]()
        for index, layer in enumerate(self.model.layers):
            rate = recipe.learning_rate * (self._trained_rate if index in self._trained else 1)
            for name, parameter in layer.named_parameters():
                is_kernel = parameter.ndim > 1 and "bias" not in name
                if parameter.requires_grad:
                    groups.setdefault((rate, recipe.weight_decay * is_kernel), []).append(parameter)
        if not groups:
            raise YoloDeployError(f"freeze={recipe.freeze} leaves no layer to train.")
        return [{"params": p, "lr": rate, "weight_decay": d} for (rate, d), p in groups.items()]

    def begin_step(self, progress: float) -> None:
        for block in self._dropblocks:
            block.share = self._recipe.dropblock * progress

    def losses(self, outputs: Sequence[Tensor], batch: Batch) -> Losses:
        if not self._spec.heads:
            logits, classes = outputs[0].float(), batch.classes.to(self._device)
            return {"class": softmax_loss(logits, classes, self._recipe.label_smoothing)}
        if self._spec.heads[0].kind == "detection":
            return v1_losses(outputs[0], batch, self._spec)
        return anchor_losses(outputs, batch, self._spec, self._recipe)

    def result(self, model: nn.Module) -> Checkpoint:
        assert isinstance(model, DarknetNetwork)
        return Checkpoint(DarknetModel(self._architecture, model.darknet_weights(), self._spec))

    def scores(self, trained: Checkpoint, advance: Advance) -> Scores:
        """In FP32, through the fitting, decode and NMS that an exported file has."""
        network = inference_network(self._architecture, trained.model.weights).to(self._device)

        def heads(pixels: Array) -> list[Array]:
            results = network(torch.from_numpy(pixels).to(self._device))
            return [head.contiguous().numpy(force=True) for head in results]

        backend = ReferenceRunner(heads, self._spec, batch=1 if self._device.type == "cpu" else 8)
        task, predict = task_of(self._spec), Predictor(backend).predict
        found = task.evaluate(predict, backend.batch, self._spec, self._val, advance)
        names = {"top1": "top-1", "top5": "top-5", "ap": "AP", "ap50": "AP50"}
        return {name: found[key] or 0.0 for key, name in names.items() if key in found}


def _inherited(start: Start, new: Dataset, job: Job) -> dict[int, int]:
    """The start's classes whose rows go on, each with its place among the new classes."""
    if not start.is_whole:
        return {}
    count = len(describe(start.architecture).labels)
    if len(start.names) == count:
        kept = match_names(start.names, new)
    elif job.names and len(start.names) != len(new.classes) and not job.classes:
        raise YoloDeployError(
            f"{job.names} has {len(start.names)} names, but the weights have {count} classes. "
            "Give the names that they were trained with."
        )
    else:
        progress.note("The weights' classes have no names to match. Give them with --names.")
        return {}
    progress.note(f"{len(kept)} of the {len(new.classes)} classes start from trained weights.")
    return kept


def _rate_for_known_classes(start: Start, labels: Sequence[str], recipe: Recipe) -> float:
    # Numbers can match by chance, and an unfinished run has not learnt its classes yet.
    if start.is_unfinished or all(map(str.isdecimal, labels)):
        return recipe.pretrained_rate
    progress.note(
        "The weights know every class, so they learn slowly, at known_rate="
        f"{recipe.known_rate:g}. For images of a new kind, add --set known_rate=0.5."
    )
    return recipe.known_rate


def _fit_anchors(architecture: dn.Architecture, sizes: Array) -> dn.Architecture:
    fitted = with_fitted_anchors(architecture, sizes)
    old, new = (
        coverage(sizes, np.array([a for head in describe(network).heads for a in head.anchors]))
        for network in (architecture, fitted)
    )
    progress.note(f"Fitted anchors match the boxes with a mean IoU of {new:.2f}; it was {old:.2f}.")
    return fitted
