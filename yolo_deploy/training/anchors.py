"""Fit anchors to a dataset's boxes, and assign each object to the anchors that predict it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.model import describe

_MAX_BOXES, _RESTARTS, _ITERATIONS = 10_000, 5, 40
_CELL_AND_NEIGHBOURS = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
# The furthest that a centre may be from its cell's centre, in cells. A sigmoid needs room on both
# sides of its target to learn it.
_MAX_OFFSET = 0.5


def uses_anchors(spec: ModelSpec) -> bool:
    """Return whether the model predicts boxes from anchors. YOLOv1 and classifiers do not."""
    return any(head.decoder.has_anchors for head in spec.heads)


def shape_iou(sizes: Array, anchors: Array) -> Array:
    """Return the IoU of each size with each anchor, as if they had the same centre."""
    intersection = np.minimum(sizes[:, None], anchors).prod(2)
    iou: Array = intersection / (sizes.prod(1)[:, None] + anchors.prod(1) - intersection)
    return iou


def mean_best_iou(sizes: Array, anchors: Array) -> float:
    """Return the mean IoU of each size with its best anchor."""
    return float(shape_iou(sizes, anchors).max(1).mean())


def cluster_sizes(sizes: Array, count: int) -> Array:
    """Return `count` anchors, smallest first, by k-means with 1 - IoU as the distance."""
    random = np.random.default_rng(0)
    sizes = random.permutation(sizes)[:_MAX_BOXES]

    def k_means() -> Array:
        anchors = random.choice(sizes, count, replace=len(sizes) < count)
        for _ in range(_ITERATIONS):
            nearest = shape_iou(sizes, anchors).argmax(1)
            for index in np.unique(nearest):
                anchors[index] = np.exp(np.log(sizes[nearest == index]).mean(0))
        return anchors

    best: Array = max(
        (k_means() for _ in range(_RESTARTS)), key=lambda anchors: mean_best_iou(sizes, anchors)
    )
    return np.array(sorted(best, key=np.prod))


def with_fitted_anchors(architecture: dn.Architecture, sizes: Array) -> dn.Architecture:
    """Return the architecture with anchors clustered from box sizes in input pixels.

    The head with the finest grid gets the smallest anchors.
    """
    spec, layers = describe(architecture), list(architecture.layers)
    anchors = cluster_sizes(sizes, sum(len(head.anchors) for head in spec.heads))
    heads = zip(architecture.heads.items(), spec.heads, strict=True)
    for (index, layer), head in sorted(heads, key=lambda pair: -pair[1].cells):
        head_anchors, anchors = np.split(anchors, [len(head.anchors)])
        if head.decoder.anchors_in_cells:
            head_anchors = (
                head_anchors * (head.grid_width / spec.width, head.grid_height / spec.height)
            ).round(3)
        else:
            head_anchors = np.maximum(
                head_anchors.round(), 1
            )  # Some cfg parsers take only whole numbers.
        layers[index] = replace(layer, anchors=tuple((w, h) for w, h in head_anchors.tolist()))
    return replace(architecture, layers=tuple(layers))


class Assignment(NamedTuple):
    """Pairs of an object and a prediction that is trained to find it, with a row for each pair."""

    objects: Array
    predictions: Array
    """The index of each prediction among those of all the heads."""
    strides: Array
    """The width and height of each prediction's cell, in input pixels."""


def assign(image_indices: Array, boxes: Array, spec: ModelSpec, anchor_iou: float) -> Assignment:
    """Choose the predictions that are trained to find each box.

    A box is assigned to its best anchor, and to any other whose IoU with its shape is above
    `anchor_iou`, in the cell that holds its centre. A head with a scale_xy of 2 can put a centre
    half a cell outside its cell, so there the nearest neighbouring cells are assigned too.

    `image_indices` gives the image of each box, as an index into the batch.
    """
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    iou = shape_iou(sizes, np.array([anchor for head in spec.heads for anchor in head.anchors]))
    is_best = iou == iou.max(1, keepdims=True)
    matches, first_prediction, first_anchor = [], 0, 0
    for head in spec.heads:
        anchor_slice = slice(first_anchor, first_anchor + len(head.anchors))
        grid = np.array([head.grid_width, head.grid_height])
        stride = (spec.width, spec.height) / grid
        position = (centres / stride)[:, None]
        cells = np.minimum(position.astype(int), grid - 1) + _CELL_AND_NEIGHBOURS
        max_offset = _MAX_OFFSET + (head.scale_xy >= 2) / 2
        usable = ((abs(position - cells - 0.5) < max_offset) & (cells >= 0) & (cells < grid)).all(2)
        usable[:, 0] = True
        is_match = is_best[:, anchor_slice] | (iou[:, anchor_slice] > anchor_iou)
        box, anchor, neighbour = np.nonzero(is_match[:, :, None] & usable[:, None])
        prediction = (
            first_prediction + anchor * head.cells + cells[box, neighbour] @ (1, head.grid_width)
        )
        priority = (
            iou[:, anchor_slice][box, anchor]
            + is_best[:, anchor_slice][box, anchor]
            + 2 * (neighbour == 0)
        )
        matches.append((box, prediction, np.tile(stride, (len(box), 1)), priority))
        first_prediction, first_anchor = first_prediction + head.predictions, anchor_slice.stop
    box, prediction, strides, priority = map(np.concatenate, zip(*matches, strict=True))
    # If several objects match one prediction, the one with the highest priority gets it.
    order = np.argsort(-priority, kind="stable")
    kept = order[
        np.unique((image_indices[box] * spec.predictions + prediction)[order], return_index=True)[1]
    ]
    return Assignment(box[kept], prediction[kept], strides[kept])
