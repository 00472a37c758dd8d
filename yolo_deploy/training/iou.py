"""IoU and the measures that extend it. A box loss is 1 minus one of them."""

import math
from typing import Literal

import torch
from torch import Tensor

BoxLoss = Literal["iou", "giou", "diou", "ciou"]
_TINY = 1e-9


def overlap(boxes: Tensor, truths: Tensor, kind: BoxLoss = "iou") -> Tensor:
    """For corners on the last axis. The other axes broadcast."""
    (low, high), (true_low, true_high) = boxes.chunk(2, -1), truths.chunk(2, -1)
    size, true_size = high - low, true_high - true_low
    shared = _area((torch.minimum(high, true_high) - torch.maximum(low, true_low)).clamp(min=0))
    union = _area(size) + _area(true_size) - shared + _TINY
    iou = shared / union
    if kind == "iou":
        return iou
    hull = torch.maximum(high, true_high) - torch.minimum(low, true_low)
    if kind == "giou":
        return iou - 1 + union / (_area(hull) + _TINY)
    between_centres = (low + high - true_low - true_high) / 2
    diou = iou - between_centres.square().sum(-1) / (hull.square().sum(-1) + _TINY)
    if kind == "diou":
        return diou
    mismatch = (2 / math.pi * (_slant(true_size) - _slant(size))).square()
    trade_off = (mismatch / (1 - iou + mismatch + _TINY)).detach()
    return diou - trade_off * mismatch


def _area(size: Tensor) -> Tensor:
    return size[..., 0] * size[..., 1]


def _slant(size: Tensor) -> Tensor:
    return torch.atan2(size[..., 0], size[..., 1] + _TINY)
