"""Which predicted boxes answer for which objects."""

from typing import NamedTuple

import numpy as np

from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.training.anchors import shape_iou

_STEPS = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
_NEAR_ENOUGH = 0.5  # A sigmoid needs room on both sides of its target to learn it.


class Assignment(NamedTuple):
    objects: Array
    slots: Array
    strides: Array
    """[pair, 2]: the size of the slot's cell."""


def assign(images: Array, boxes: Array, spec: ModelSpec, anchor_iou: float) -> Assignment:
    """Each object takes its best anchor, and those close to its shape, in its centre's cell.

    `images` has each box's place in the batch. A head with scale_xy of 2 can put a centre half a
    cell outside its own, so there the nearest neighbours answer too."""
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    iou = shape_iou(sizes, np.array([anchor for head in spec.heads for anchor in head.anchors]))
    is_best = iou == iou.max(1, keepdims=True)
    found, first_slot, first_anchor = [], 0, 0
    for head in spec.heads:
        own = slice(first_anchor, first_anchor + len(head.anchors))
        grid = np.array([head.grid_width, head.grid_height])
        stride = (spec.width, spec.height) / grid
        position = (centres / stride)[:, None]
        cells = np.minimum(position.astype(int), grid - 1) + _STEPS
        reach = _NEAR_ENOUGH + (head.scale_xy >= 2) / 2
        usable = ((abs(position - cells - 0.5) < reach) & (cells >= 0) & (cells < grid)).all(2)
        usable[:, 0] = True
        suited = is_best[:, own] | (iou[:, own] > anchor_iou)
        box, anchor, step = np.nonzero(suited[:, :, None] & usable[:, None])
        slot = first_slot + anchor * head.cells + cells[box, step] @ (1, head.grid_width)
        claim = iou[:, own][box, anchor] + is_best[:, own][box, anchor] + 2 * (step == 0)
        found.append((box, slot, np.tile(stride, (len(box), 1)), claim))
        first_slot, first_anchor = first_slot + head.predictions, own.stop
    box, slot, strides, claim = map(np.concatenate, zip(*found, strict=True))
    # Of the objects that want one slot, the strongest claim has it.
    order = np.argsort(-claim, kind="stable")
    kept = order[np.unique((images[box] * spec.predictions + slot)[order], return_index=True)[1]]
    return Assignment(box[kept], slot[kept], strides[kept])
