"""The supervised losses for anchor-based heads, for YOLOv1 and for classifiers."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from yolo_deploy.core.spec import ModelSpec, task_of
from yolo_deploy.training.anchors import assign
from yolo_deploy.training.batches import TrainingBatch
from yolo_deploy.training.decoding import decode_heads, spec_for_batch
from yolo_deploy.training.recipe import BoxLoss, Recipe
from yolo_deploy.training.samples import IGNORED

Losses = dict[str, Tensor]
"""The parts of a loss by name, each summed over the batch."""
LossFunction = Callable[[Sequence[Tensor], TrainingBatch], Losses]

IGNORE_IOU = 0.7
COORDINATE_WEIGHT, NO_OBJECT_WEIGHT = 5.0, 0.5  # These are the weights in YOLOv1's paper.
_MIN_UNCERTAINTY = 0.01
_MAX_SCORE = 1 - 1e-6
_EPSILON = 1e-9


def choose_loss(spec: ModelSpec, recipe: Recipe) -> LossFunction:
    """Return the function that scores this model's outputs against a batch's labels."""
    if not task_of(spec).has_boxes:
        return partial(classifier_losses, recipe=recipe)
    if spec.heads[0].decoder.is_flat:
        return partial(yolov1_losses, spec=spec)
    return partial(anchor_losses, spec=spec, recipe=recipe)


def classifier_losses(raw: Sequence[Tensor], batch: TrainingBatch, recipe: Recipe) -> Losses:
    logits = raw[0].float()
    return {"class": softmax_loss(logits, batch.classes.to(logits.device), recipe.label_smoothing)}


def anchor_losses(
    raw: Sequence[Tensor], batch: TrainingBatch, spec: ModelSpec, recipe: Recipe
) -> Losses:
    """Return the box, objectness and class losses of YOLOv2 and later."""
    spec, decoder = spec_for_batch(spec, batch.images, raw), spec.heads[0].decoder
    predicted, expected = decode_heads(raw, spec), batch.targets.without_ignored()
    pairs = assign(expected.image_indices, expected.boxes, spec, recipe.anchor_iou)
    images, indices, classes, true_boxes = (
        torch.as_tensor(array, device=predicted.boxes.device)
        for array in (
            expected.image_indices[pairs.objects],
            pairs.predictions,
            expected.classes[pairs.objects],
            expected.boxes[pairs.objects],
        )
    )
    boxes = predicted.boxes[images, indices]
    is_background = _background_mask(predicted.boxes.detach(), batch)
    is_background[images, indices] = 0
    if recipe.background == "objectness":
        background_loss = functional.softplus(predicted.objectness)
    else:
        background_loss = -(-predicted.scores(decoder).clamp(max=_MAX_SCORE)).log1p().sum(2)
    true_objectness = box_iou(boxes.detach(), true_boxes)
    if recipe.objectness == "one":
        true_objectness.fill_(1)
    object_loss = functional.binary_cross_entropy_with_logits(
        predicted.objectness[images, indices], true_objectness, reduction="sum"
    )
    logits = predicted.classes[images, indices]
    class_loss = softmax_loss if decoder.uses_softmax else logistic_loss
    losses = {
        "box": recipe.box_weight * (1 - box_iou(boxes, true_boxes, recipe.box_loss)).sum(),
        "objectness": object_loss + (background_loss * is_background).sum(),
        "class": recipe.class_weight * class_loss(logits, classes, recipe.label_smoothing),
    }
    if decoder.has_uncertainty:
        deviations, strides = predicted.uncertainties[images, indices].sigmoid(), pairs.strides
        losses["uncertainty"] = _uncertainty_loss(
            deviations, boxes.detach(), true_boxes, boxes.new_tensor(strides)
        )
    return losses


def softmax_loss(logits: Tensor, classes: Tensor, smoothing: float) -> Tensor:
    return functional.cross_entropy(logits, classes, reduction="sum", label_smoothing=smoothing)


def logistic_loss(logits: Tensor, classes: Tensor, smoothing: float) -> Tensor:
    """Return binary cross-entropy for each class. Smoothing is split between yes and no."""
    target = functional.one_hot(classes, logits.shape[1]) * (1 - smoothing) + smoothing / 2
    return functional.binary_cross_entropy_with_logits(logits, target.to(logits), reduction="sum")


def _background_mask(boxes: Tensor, batch: TrainingBatch) -> Tensor:
    """Return 1 for each background prediction, and 0 for one near an object or inside a crowd."""
    weight, objects = torch.ones_like(boxes[..., 0]), batch.targets
    for image, image_boxes in enumerate(boxes[:, :, None]):
        is_in_image = objects.image_indices == image
        true_boxes = torch.as_tensor(objects.boxes[is_in_image], device=boxes.device)
        regions = true_boxes[torch.as_tensor(objects.classes[is_in_image] == IGNORED)]
        inside = box_iou(
            image_boxes, image_boxes.clamp(regions[:, [0, 1, 0, 1]], regions[:, [2, 3, 2, 3]])
        )
        weight[image] = ~(
            torch.cat([box_iou(image_boxes, true_boxes), inside], 1) > IGNORE_IOU
        ).any(1)
    return weight


def _uncertainty_loss(
    deviations: Tensor, boxes: Tensor, true_boxes: Tensor, strides: Tensor
) -> Tensor:
    """Return Gaussian YOLO's negative log-likelihood of the boxes' errors.

    The error of a centre is in cells, and that of a size is the logarithm of a ratio.
    """
    (low, high), (true_low, true_high) = boxes.chunk(2, 1), true_boxes.chunk(2, 1)
    centre = (low + high - true_low - true_high) / 2 / strides
    size = ((high - low).clamp(min=1e-3) / (true_high - true_low)).log()
    errors, variance = torch.cat([centre, size], 1), (deviations + _MIN_UNCERTAINTY).square()
    return functional.gaussian_nll_loss(errors, 0 * errors, variance, reduction="sum") / 4


def yolov1_losses(raw: Sequence[Tensor], batch: TrainingBatch, spec: ModelSpec) -> Losses:
    """Return YOLOv1's sum-of-squares losses, which are equation 3 of its paper."""
    (head,), objects = spec.heads, batch.targets.without_ignored()
    side, count = head.grid_width, len(head.anchors)
    lengths = [head.cells * width for width in (len(spec.labels), count, 4 * count)]
    classes, confidences, boxes = (
        block.unflatten(1, (head.cells, -1))
        for block in raw[0].float().flatten(1).split(lengths, 1)
    )
    corners = objects.boxes / np.tile([spec.width, spec.height], 2)
    centres, sizes = (corners[:, :2] + corners[:, 2:]) / 2 * side, corners[:, 2:] - corners[:, :2]
    positions = np.minimum(centres.astype(int), side - 1)
    cells = positions @ (1, side)
    # A cell has one set of classes, so it can be responsible for only one object.
    first = np.unique(objects.image_indices * head.cells + cells, return_index=True)[1]
    object_cells = (torch.as_tensor(objects.image_indices[first]), torch.as_tensor(cells[first]))
    expected = boxes.new_tensor(np.hstack([centres - positions, np.sqrt(sizes)])[first])[:, None]

    candidates = boxes[object_cells].unflatten(1, (count, 4))
    errors = (candidates - expected).square().sum(2)
    iou = box_iou(_yolov1_corners(candidates.detach(), side), _yolov1_corners(expected, side))
    # The box with the highest IoU is responsible. If no box overlaps, the nearest one is.
    is_responsible = torch.eye(count).to(iou)[torch.where(iou > 0, iou, -errors).argmax(1)]
    target, weight = torch.zeros_like(confidences), torch.full_like(confidences, NO_OBJECT_WEIGHT)
    target[object_cells] = iou * is_responsible
    weight[object_cells] += (1 - NO_OBJECT_WEIGHT) * is_responsible
    one_hot = classes.new_tensor(objects.classes[first, None] == np.arange(len(spec.labels)))
    return {
        "box": COORDINATE_WEIGHT * (errors * is_responsible).sum(),
        "objectness": (weight * (confidences - target).square()).sum(),
        "class": (classes[object_cells] - one_hot).square().sum(),
    }


def _yolov1_corners(boxes: Tensor, side: int) -> Tensor:
    """Return corners from the cell's top left, in fractions of the image.

    The network gives the square root of each width and height.
    """
    centre, half = boxes[..., :2] / side, boxes[..., 2:].square() / 2
    return torch.cat([centre - half, centre + half], -1)


def box_iou(boxes: Tensor, true_boxes: Tensor, kind: BoxLoss = "iou") -> Tensor:
    """Return IoU, GIoU, DIoU or CIoU. The corners are on the last axis, and the rest broadcast."""
    (low, high), (true_low, true_high) = boxes.chunk(2, -1), true_boxes.chunk(2, -1)
    size, true_size = high - low, true_high - true_low
    intersection = _area(
        (torch.minimum(high, true_high) - torch.maximum(low, true_low)).clamp(min=0)
    )
    union = _area(size) + _area(true_size) - intersection + _EPSILON
    iou = intersection / union
    if kind == "iou":
        return iou
    enclosing = torch.maximum(high, true_high) - torch.minimum(low, true_low)
    if kind == "giou":
        return iou - 1 + union / (_area(enclosing) + _EPSILON)
    between_centres = (low + high - true_low - true_high) / 2
    diou = iou - between_centres.square().sum(-1) / (enclosing.square().sum(-1) + _EPSILON)
    if kind == "diou":
        return diou
    aspect_error = (2 / math.pi * (_aspect_angle(true_size) - _aspect_angle(size))).square()
    alpha = (aspect_error / (1 - iou + aspect_error + _EPSILON)).detach()
    return diou - alpha * aspect_error


def _area(size: Tensor) -> Tensor:
    return size[..., 0] * size[..., 1]


def _aspect_angle(size: Tensor) -> Tensor:
    return torch.atan2(size[..., 0], size[..., 1] + _EPSILON)
