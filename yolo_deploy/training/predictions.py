"""Raw heads as boxes and logits, with gradients. The tests hold this to the exported decode."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from yolo_deploy.core.spec import Head, ModelSpec

_LARGEST_LOG_SIZE = 8.0  # Far beyond any image, and far below an overflow.


class Predictions(NamedTuple):
    """Each is [image, slot, ...]. Only Gaussian heads have uncertainties."""

    boxes: Tensor
    objectness: Tensor
    classes: Tensor
    uncertainties: Tensor

    def scores(self, kind: str) -> Tensor:
        weight = self.objectness.sigmoid()
        if kind == "gaussian":
            weight = weight * (1 - self.uncertainties.sigmoid().mean(2))
        classes = self.classes.softmax(2) if kind == "region" else self.classes.sigmoid()
        return weight[..., None] * classes


def spec_for(spec: ModelSpec, images: Tensor, raw: Sequence[Tensor]) -> ModelSpec:
    """At the size that multi-scale training chose for these images."""
    heads = tuple(
        replace(head, grid_height=values.shape[2], grid_width=values.shape[3])
        for head, values in zip(spec.heads, raw, strict=True)
    )
    return replace(spec, height=images.shape[2], width=images.shape[3], heads=heads)


def predictions(raw: Sequence[Tensor], spec: ModelSpec) -> Predictions:
    """For heads with anchors, before any logistic activation."""
    parts = [_decode(values, head, spec) for values, head in zip(raw, spec.heads, strict=True)]
    return Predictions(*(torch.cat(column, 1) for column in zip(*parts, strict=True)))


def _decode(raw: Tensor, head: Head, spec: ModelSpec) -> Predictions:
    rows = raw.float().unflatten(1, (len(head.anchors), -1)).flatten(3).transpose(2, 3)
    first_class, step = head.values_per_box(0), 2 if head.kind == "gaussian" else 1
    offset, size = rows[..., : first_class - 1 : step].chunk(2, -1)
    offset = (offset.sigmoid() - 0.5) * head.scale_xy + 0.5
    if head.kind == "new_coords":
        size = (2 * size.sigmoid()).square()
    else:
        size = size.clamp(max=_LARGEST_LOG_SIZE).exp()
    half = size * rows.new_tensor(head.anchors)[:, None] / 2
    stride = rows.new_tensor([spec.width / head.grid_width, spec.height / head.grid_height])
    centre = (cell_positions(head, rows) + offset) * stride
    parts = (
        torch.cat([centre - half, centre + half], -1),
        rows[..., first_class - 1],
        rows[..., first_class:],
        rows[..., 1:8:2] if head.kind == "gaussian" else rows[..., :0],
    )
    return Predictions(*(part.flatten(1, 2) for part in parts))


def cell_positions(head: Head, like: Tensor) -> Tensor:
    """[cell, 2]: its column and its row."""
    cells = torch.arange(head.cells, device=like.device)
    return torch.stack([cells % head.grid_width, cells // head.grid_width], 1).to(like.dtype)
