"""YOLOv1's sum of squares: equation 3 of its paper, summed over the batch."""

import numpy as np
import torch
from torch import Tensor

from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.training.batches import Batch
from yolo_deploy.training.iou import overlap
from yolo_deploy.training.losses import Losses

COORDINATE_WEIGHT, NO_OBJECT_WEIGHT = 5.0, 0.5


def v1_losses(raw: Tensor, batch: Batch, spec: ModelSpec) -> Losses:
    (head,), objects = spec.heads, batch.objects.without_ignored()
    side, count = head.grid_width, len(head.anchors)
    lengths = [head.cells * width for width in (len(spec.labels), count, 4 * count)]
    classes, confidences, boxes = (
        block.unflatten(1, (head.cells, -1)) for block in raw.float().flatten(1).split(lengths, 1)
    )
    corners = objects.boxes / np.tile([spec.width, spec.height], 2)
    centres, sizes = (corners[:, :2] + corners[:, 2:]) / 2 * side, corners[:, 2:] - corners[:, :2]
    positions = np.minimum(centres.astype(int), side - 1)
    cells = positions @ (1, side)
    # A cell has one set of classes, so it answers for one object.
    first = np.unique(objects.images * head.cells + cells, return_index=True)[1]
    at = (torch.as_tensor(objects.images[first]), torch.as_tensor(cells[first]))
    wanted = boxes.new_tensor(np.hstack([centres - positions, np.sqrt(sizes)])[first])[:, None]

    rivals = boxes[at].unflatten(1, (count, 4))
    errors = (rivals - wanted).square().sum(2)
    iou = overlap(_corners(rivals.detach(), side), _corners(wanted, side))
    # The box that overlaps most is responsible or, where none does, the nearest.
    is_responsible = torch.eye(count).to(iou)[torch.where(iou > 0, iou, -errors).argmax(1)]
    target, weight = torch.zeros_like(confidences), torch.full_like(confidences, NO_OBJECT_WEIGHT)
    target[at] = iou * is_responsible
    weight[at] += (1 - NO_OBJECT_WEIGHT) * is_responsible
    one_hot = classes.new_tensor(objects.classes[first, None] == np.arange(len(spec.labels)))
    return {
        "box": COORDINATE_WEIGHT * (errors * is_responsible).sum(),
        "objectness": (weight * (confidences - target).square()).sum(),
        "class": (classes[at] - one_hot).square().sum(),
    }


def _corners(boxes: Tensor, side: int) -> Tensor:
    """From the cell's own corner, in fractions of the image. The network gives sizes' roots."""
    centre, half = boxes[..., :2] / side, boxes[..., 2:].square() / 2
    return torch.cat([centre - half, centre + half], -1)
