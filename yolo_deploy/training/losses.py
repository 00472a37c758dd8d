"""The loss of heads with anchors, and a classifier's. Each part is a sum over the batch."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.training.assignment import assign
from yolo_deploy.training.batches import Batch
from yolo_deploy.training.examples import IGNORED
from yolo_deploy.training.iou import overlap
from yolo_deploy.training.predictions import predictions, spec_for
from yolo_deploy.training.recipe import Recipe

Losses = dict[str, Tensor]

IGNORE_IOU = 0.7
_LEAST_UNCERTAINTY = 0.01
_SUREST = 1 - 1e-6


def anchor_losses(raw: Sequence[Tensor], batch: Batch, spec: ModelSpec, recipe: Recipe) -> Losses:
    spec = spec_for(spec, batch.images, raw)
    found, wanted = predictions(raw, spec), batch.objects.without_ignored()
    pairs = assign(wanted.images, wanted.boxes, spec, recipe.anchor_iou)
    images, slots, classes, truths = (
        torch.as_tensor(array, device=found.boxes.device)
        for array in (
            wanted.images[pairs.objects],
            pairs.slots,
            wanted.classes[pairs.objects],
            wanted.boxes[pairs.objects],
        )
    )
    boxes = found.boxes[images, slots]
    is_background = _background(found.boxes.detach(), batch)
    is_background[images, slots] = 0
    if recipe.background == "objectness":
        false_alarms = functional.softplus(found.objectness)
    else:
        false_alarms = -(-found.scores(spec.heads[0].kind).clamp(max=_SUREST)).log1p().sum(2)
    wanted_objectness = overlap(boxes.detach(), truths)
    if recipe.objectness == "one":
        wanted_objectness.fill_(1)
    misses = functional.binary_cross_entropy_with_logits(
        found.objectness[images, slots], wanted_objectness, reduction="sum"
    )
    is_softmax = spec.heads[0].kind == "region"
    logits = found.classes[images, slots]
    losses = {
        "box": recipe.box_weight * (1 - overlap(boxes, truths, recipe.box_loss)).sum(),
        "objectness": misses + (false_alarms * is_background).sum(),
        "class": recipe.class_weight
        * (softmax_loss if is_softmax else logistic_loss)(logits, classes, recipe.label_smoothing),
    }
    if found.uncertainties.shape[-1]:
        deviations, strides = found.uncertainties[images, slots].sigmoid(), pairs.strides
        losses["uncertainty"] = _gaussian(
            deviations, boxes.detach(), truths, boxes.new_tensor(strides)
        )
    return losses


def softmax_loss(logits: Tensor, classes: Tensor, smoothing: float) -> Tensor:
    return functional.cross_entropy(logits, classes, reduction="sum", label_smoothing=smoothing)


def logistic_loss(logits: Tensor, classes: Tensor, smoothing: float) -> Tensor:
    """Each class is a choice of two, so smoothing gives half of its amount to each."""
    target = functional.one_hot(classes, logits.shape[1]) * (1 - smoothing) + smoothing / 2
    return functional.binary_cross_entropy_with_logits(logits, target.to(logits), reduction="sum")


def _background(boxes: Tensor, batch: Batch) -> Tensor:
    """1 for a box that must say "no object"; 0 for one that nearly fits, or lies in a crowd."""
    weight, objects = torch.ones_like(boxes[..., 0]), batch.objects
    for image, own in enumerate(boxes[:, :, None]):
        here = objects.images == image
        truths = torch.as_tensor(objects.boxes[here], device=boxes.device)
        regions = truths[torch.as_tensor(objects.classes[here] == IGNORED)]
        inside = overlap(own, own.clamp(regions[:, [0, 1, 0, 1]], regions[:, [2, 3, 2, 3]]))
        weight[image] = ~(torch.cat([overlap(own, truths), inside], 1) > IGNORE_IOU).any(1)
    return weight


def _gaussian(deviations: Tensor, boxes: Tensor, truths: Tensor, strides: Tensor) -> Tensor:
    """The errors' negative log-likelihood: the centre's in cells, and the size's as a log."""
    (low, high), (true_low, true_high) = boxes.chunk(2, 1), truths.chunk(2, 1)
    centre = (low + high - true_low - true_high) / 2 / strides
    size = ((high - low).clamp(min=1e-3) / (true_high - true_low)).log()
    errors, variance = torch.cat([centre, size], 1), (deviations + _LEAST_UNCERTAINTY).square()
    return functional.gaussian_nll_loss(errors, 0 * errors, variance, reduction="sum") / 4
