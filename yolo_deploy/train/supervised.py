"""Training on labels: a detector's or a classifier's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from yolo_deploy.bench.accuracy import score, top_accuracy
from yolo_deploy.darknet import layers as dn
from yolo_deploy.darknet.classes import output_layers
from yolo_deploy.darknet.model import DarknetModel, describe
from yolo_deploy.datasets import Dataset
from yolo_deploy.datasets.classes import match_names
from yolo_deploy.errors import YoloDeployError, some_of
from yolo_deploy.graph.topology import Array
from yolo_deploy.models.network import DarknetNetwork, inference_network
from yolo_deploy.progress import Advance, Reporter
from yolo_deploy.runtime.classifier import Classifier
from yolo_deploy.runtime.detector import Detector
from yolo_deploy.runtime.heads_cpu import HeadsCpu
from yolo_deploy.sources.trained import Trained
from yolo_deploy.train.anchors import coverage, with_fitted_anchors
from yolo_deploy.train.batches import Batch, Batches
from yolo_deploy.train.examples import box_sizes, load_examples
from yolo_deploy.train.job import Job
from yolo_deploy.train.lesson import Lesson, Scores
from yolo_deploy.train.loss_v1 import v1_losses
from yolo_deploy.train.losses import Losses, anchor_losses, softmax_loss
from yolo_deploy.train.network import size_step, training_network
from yolo_deploy.train.processes import Processes
from yolo_deploy.train.recipe import Recipe
from yolo_deploy.train.regularizers import DropBlock
from yolo_deploy.train.splits import chosen_classes, in_classes, load_splits, named
from yolo_deploy.train.start import Start, adapted


class Supervised(Lesson):
    def __init__(
        self, job: Job, start: Start, recipe: Recipe, processes: Processes, reporter: Reporter
    ) -> None:
        self._recipe, self._device, before = recipe, processes.device, describe(start.architecture)
        if len({head.kind for head in before.heads}) > 1:
            raise YoloDeployError(f"{before.name} mixes kinds of head, so it cannot be trained.")
        train, val = load_splits(job, before.task, reporter)
        # Names that came with trained weights need not be those of a dataset that has none.
        if start.has_names and (job.names or not start.is_whole):
            train, val = named(train, start.names), named(val, start.names)
        chosen = chosen_classes(train, job.classes, start.names)
        labels = tuple(train.classes[index] for index in chosen)
        kept = _inherited(start, Dataset(train.source, labels, ()), job, reporter)
        architecture, weights = adapted(start, len(labels), kept)
        spec = describe(architecture)
        spec = spec.with_names(labels) if train.has_names else replace(spec, labels=labels)
        self._val = in_classes(val, train, spec, reporter)

        classes = {index: position for position, index in enumerate(chosen)}
        samples = [s for s in train.samples if spec.heads or s.objects[0].class_id in classes]
        examples = load_examples(samples, classes, spec, reporter, self._val.samples)
        if not len(sizes := box_sizes(examples) if examples else ()):
            raise YoloDeployError(
                f"{train.source} has no objects of {some_of(labels)} to train on."
            )
        if unseen := [train.classes[i] for i in chosen if i not in train.present_classes]:
            reporter.note(f"{len(unseen)} classes are in no training image: {some_of(unseen)}.")
        has_anchors = spec.heads and spec.heads[0].kind != "detection"
        wants_new = not start.is_whole if recipe.anchors == "auto" else recipe.anchors == "fit"
        if has_anchors and wants_new:
            architecture = _fit_anchors(architecture, np.asarray(sizes), reporter)
            spec = replace(spec, heads=describe(architecture).heads)

        self._architecture, self._spec = architecture, spec
        self._trained = set(range(len(start.weights)))
        self._trained_rate = recipe.pretrained_rate
        if len(kept) < len(labels):
            self._trained -= output_layers(architecture).keys()
        else:
            self._trained_rate = _rate_for_known_classes(start, labels, recipe, reporter)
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

    def result(self, model: nn.Module) -> Trained:
        assert isinstance(model, DarknetNetwork)
        return Trained(DarknetModel(self._architecture, model.darknet_weights(), self._spec))

    def scores(self, trained: Trained, advance: Advance) -> Scores:
        """In FP32, through the fitting, decode and NMS that an exported file has."""
        network = inference_network(self._architecture, trained.model.weights).to(self._device)

        def heads(pixels: Array) -> list[Array]:
            results = network(torch.from_numpy(pixels).to(self._device))
            return [head.contiguous().numpy(force=True) for head in results]

        backend = HeadsCpu(heads, self._spec, batch=1 if self._device.type == "cpu" else 8)
        if not self._spec.heads:
            found = top_accuracy(Classifier(backend), self._val, advance)
            return {"top-1": found["top1"], "top-5": found["top5"]}
        overall = score(Detector(backend), self._val, advance).overall
        return {"AP": overall["ap"] or 0.0, "AP50": overall["ap50"] or 0.0}


def _inherited(start: Start, new: Dataset, job: Job, reporter: Reporter) -> dict[int, int]:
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
        reporter.note("The weights' classes have no names to match. Give them with --names.")
        return {}
    reporter.note(f"{len(kept)} of the {len(new.classes)} classes start from trained weights.")
    return kept


def _rate_for_known_classes(
    start: Start, labels: Sequence[str], recipe: Recipe, reporter: Reporter
) -> float:
    # Numbers can match by chance, and an unfinished run has not learnt its classes yet.
    if start.is_unfinished or all(map(str.isdecimal, labels)):
        return recipe.pretrained_rate
    reporter.note(
        "The weights know every class, so they learn slowly, at known_rate="
        f"{recipe.known_rate:g}. For images of a new kind, add --set known_rate=0.5."
    )
    return recipe.known_rate


def _fit_anchors(
    architecture: dn.Architecture, sizes: Array, reporter: Reporter
) -> dn.Architecture:
    fitted = with_fitted_anchors(architecture, sizes)
    old, new = (
        coverage(sizes, np.array([a for head in describe(network).heads for a in head.anchors]))
        for network in (architecture, fitted)
    )
    reporter.note(f"Fitted anchors match the boxes with a mean IoU of {new:.2f}; it was {old:.2f}.")
    return fitted
