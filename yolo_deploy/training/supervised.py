"""Train a detector or a classifier on a labelled dataset."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from yolo_deploy.backends.common.reference import ReferenceRunner
from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, list_some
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
from yolo_deploy.training.anchors import mean_best_iou, uses_anchors, with_fitted_anchors
from yolo_deploy.training.batches import BatchLoader, TrainingBatch
from yolo_deploy.training.distributed import DistributedContext
from yolo_deploy.training.layers import DropBlock
from yolo_deploy.training.losses import Losses, choose_loss
from yolo_deploy.training.network import size_step, training_network
from yolo_deploy.training.objective import Objective, Scores
from yolo_deploy.training.options import TrainingOptions
from yolo_deploy.training.recipe import Recipe
from yolo_deploy.training.samples import box_sizes, load_samples
from yolo_deploy.training.splits import (
    load_splits,
    select_classes,
    with_class_names,
    with_model_classes,
)
from yolo_deploy.training.starting_model import StartingModel, adapt_to_classes

# A run also shows these results of a task's evaluation, if it has them.
_SECONDARY_METRICS = {"ap50": "AP50", "top5": "top-5"}


class Supervised(Objective):
    """Adapts the starting model to the dataset's classes, and trains it on their labels."""

    def __init__(
        self,
        options: TrainingOptions,
        start: StartingModel,
        recipe: Recipe,
        context: DistributedContext,
    ) -> None:
        self._recipe, self._device = recipe, context.device
        start_spec = describe(start.architecture)
        if len({head.decoder for head in start_spec.heads}) > 1:
            raise YoloDeployError(
                f"{start_spec.name} mixes kinds of head, so it cannot be trained."
            )
        task = task_of(start_spec)
        train, val = load_splits(options, task)
        # A dataset without class names takes the starting model's, unless those only came with
        # trained heads: such heads may have been trained on other classes.
        if start.has_names and (options.names or not start.has_head_weights):
            train, val = with_class_names(train, start.names), with_class_names(val, start.names)
        selected = select_classes(train, options.classes, start.names)
        labels = tuple(train.classes[index] for index in selected)
        inherited = _inherited_classes(start, Dataset(train.source, labels, ()), options)
        architecture, weights = adapt_to_classes(start, len(labels), inherited)
        spec = describe(architecture)
        spec = spec.with_names(labels) if train.has_names else replace(spec, labels=labels)
        self._val = with_model_classes(val, train, spec)

        classes = {index: position for position, index in enumerate(selected)}
        usable = [s for s in train.samples if task.has_boxes or s.objects[0].class_id in classes]
        samples, self.val_samples = load_samples(usable, classes, spec, self._val.samples)
        if not len(sizes := box_sizes(samples) if samples else ()):
            raise YoloDeployError(
                f"{train.source} has no objects of {list_some(labels)} to train on."
            )
        if unseen := [train.classes[i] for i in selected if i not in train.present_classes]:
            progress.note(f"{len(unseen)} classes are in no training image: {list_some(unseen)}.")
        wants_new_anchors = (
            not start.has_head_weights if recipe.anchors == "auto" else recipe.anchors == "fit"
        )
        if uses_anchors(spec) and wants_new_anchors:
            architecture = _fit_anchors(architecture, np.asarray(sizes))
            spec = replace(spec, heads=describe(architecture).heads)

        self._architecture, self._spec = architecture, spec
        # These layers start from trained weights, so they learn at a fraction of the rate.
        self._pretrained_layers = set(range(len(start.weights)))
        self._pretrained_rate = recipe.pretrained_rate
        if len(inherited) < len(labels):
            self._pretrained_layers -= output_layers(architecture).keys()
        else:
            self._pretrained_rate = _rate_for_known_classes(start, labels, recipe)
        self.model = training_network(
            architecture, weights, self._pretrained_layers, recipe, context
        )
        self.loader = BatchLoader(
            samples, spec, recipe, options.epochs, options.seed, size_step(architecture)
        )
        self._loss = choose_loss(spec, recipe)
        self._dropblocks = [m for m in self.model.modules() if isinstance(m, DropBlock)]

    def parameter_groups(self) -> list[dict[str, Any]]:
        assert isinstance(self.model, DarknetNetwork)
        recipe, groups = self._recipe, dict[tuple[float, float], list[Tensor]]()
        for index, layer in enumerate(self.model.layers):
            rate = recipe.learning_rate * (
                self._pretrained_rate if index in self._pretrained_layers else 1
            )
            for name, parameter in layer.named_parameters():
                is_kernel = parameter.ndim > 1 and "bias" not in name
                if parameter.requires_grad:
                    groups.setdefault((rate, recipe.weight_decay * is_kernel), []).append(parameter)
        if not groups:
            raise YoloDeployError(f"freeze={recipe.freeze} leaves no layer to train.")
        return [{"params": p, "lr": rate, "weight_decay": d} for (rate, d), p in groups.items()]

    def begin_step(self, fraction_done: float) -> None:
        for block in self._dropblocks:
            block.drop_rate = self._recipe.dropblock * fraction_done

    def losses(self, outputs: Sequence[Tensor], batch: TrainingBatch) -> Losses:
        return self._loss(outputs, batch)

    def checkpoint(self, model: nn.Module) -> Checkpoint:
        assert isinstance(model, DarknetNetwork)
        return Checkpoint(DarknetModel(self._architecture, model.darknet_weights(), self._spec))

    def scores(self, checkpoint: Checkpoint, advance: Advance) -> Scores:
        """Score in FP32, with the preprocessing, decode and NMS that an exported file has."""
        network = inference_network(self._architecture, checkpoint.model.weights).to(self._device)

        def heads(pixels: Array) -> list[Array]:
            results = network(torch.from_numpy(pixels).to(self._device))
            return [head.contiguous().numpy(force=True) for head in results]

        runner = ReferenceRunner(heads, self._spec, batch=1 if self._device.type == "cpu" else 8)
        task, metrics = task_of(self._spec), Predictor(runner).evaluate(self._val, advance)
        names = {task.metric_key: task.metric, **_SECONDARY_METRICS}
        return {name: metrics[key] or 0.0 for key, name in names.items() if key in metrics}


def _inherited_classes(
    start: StartingModel, new: Dataset, options: TrainingOptions
) -> dict[int, int]:
    """Map each of the starting model's classes that the new model also has to its new index."""
    if not start.has_head_weights:
        return {}
    count = len(describe(start.architecture).labels)
    if len(start.names) == count:
        inherited = match_names(start.names, new)
    elif options.names and len(start.names) != len(new.classes) and not options.classes:
        raise YoloDeployError(
            f"{options.names} has {len(start.names)} names, but the weights have {count} classes. "
            "Give the names that they were trained with."
        )
    else:
        progress.note("The weights' classes have no names to match. Give them with `names=`.")
        return {}
    progress.note(f"{len(inherited)} of the {len(new.classes)} classes start from trained weights.")
    return inherited


def _rate_for_known_classes(start: StartingModel, labels: Sequence[str], recipe: Recipe) -> float:
    """Return the learning rate's factor for weights that already have every class."""
    # Numeric class names can match by chance, and an unfinished run has not learnt its classes yet.
    if start.is_unfinished or all(map(str.isdecimal, labels)):
        return recipe.pretrained_rate
    progress.note(
        "The weights know every class, so they learn slowly, at known_rate="
        f"{recipe.known_rate:g}. For images of a new kind, raise it to 0.5 with `settings=`."
    )
    return recipe.known_rate


def _fit_anchors(architecture: dn.Architecture, sizes: Array) -> dn.Architecture:
    fitted = with_fitted_anchors(architecture, sizes)
    old, new = (
        mean_best_iou(
            sizes, np.array([a for head in describe(network).heads for a in head.anchors])
        )
        for network in (architecture, fitted)
    )
    progress.note(f"Fitted anchors match the boxes with a mean IoU of {new:.2f}; it was {old:.2f}.")
    return fitted
