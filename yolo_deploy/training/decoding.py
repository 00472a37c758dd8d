"""Decode anchor-based heads in PyTorch, so that a loss on the boxes has gradients.

The tests check that this gives the same boxes and scores as the exported ONNX graph.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from yolo_deploy.core.spec import Head, ModelSpec
from yolo_deploy.graph.heads.base import HeadDecoder

_MAX_LOG_SIZE = 8.0  # This is larger than any image, and keeps exp() from overflowing.


class Predictions(NamedTuple):
    """Boxes as corners in input pixels, and the rest as logits, each [image, prediction, ...].

    `uncertainties` is empty unless the heads are Gaussian.
    """

    boxes: Tensor
    objectness: Tensor
    classes: Tensor
    uncertainties: Tensor

    def scores(self, decoder: HeadDecoder) -> Tensor:
        """Return each prediction's score for each class."""
        weight = self.objectness.sigmoid()
        if decoder.has_uncertainty:
            weight = weight * (1 - self.uncertainties.sigmoid().mean(2))
        classes = self.classes.softmax(2) if decoder.uses_softmax else self.classes.sigmoid()
        return weight[..., None] * classes


def spec_for_batch(spec: ModelSpec, images: Tensor, raw: Sequence[Tensor]) -> ModelSpec:
    """Return the spec at this batch's size, which varies in multi-scale training."""
    heads = tuple(
        replace(head, grid_height=values.shape[2], grid_width=values.shape[3])
        for head, values in zip(spec.heads, raw, strict=True)
    )
    return replace(spec, height=images.shape[2], width=images.shape[3], heads=heads)


def decode_heads(raw: Sequence[Tensor], spec: ModelSpec) -> Predictions:
    """Decode every head. `raw` holds their values before any sigmoid."""
    parts = [_decode_head(values, head, spec) for values, head in zip(raw, spec.heads, strict=True)]
    return Predictions(*(torch.cat(column, 1) for column in zip(*parts, strict=True)))


def _decode_head(raw: Tensor, head: Head, spec: ModelSpec) -> Predictions:
    rows = raw.float().unflatten(1, (len(head.anchors), -1)).flatten(3).transpose(2, 3)
    first_class, step = head.values_per_box(0), 2 if head.decoder.has_uncertainty else 1
    offset, size = rows[..., : first_class - 1 : step].chunk(2, -1)
    offset = (offset.sigmoid() - 0.5) * head.scale_xy + 0.5
    if head.decoder.has_bounded_size:
        size = (2 * size.sigmoid()).square()
    else:
        size = size.clamp(max=_MAX_LOG_SIZE).exp()
    half = size * rows.new_tensor(head.anchors)[:, None] / 2
    stride = rows.new_tensor([spec.width / head.grid_width, spec.height / head.grid_height])
    centre = (_cell_positions(head, rows) + offset) * stride
    parts = (
        torch.cat([centre - half, centre + half], -1),
        rows[..., first_class - 1],
        rows[..., first_class:],
        rows[..., 1:8:2] if head.decoder.has_uncertainty else rows[..., :0],
    )
    return Predictions(*(part.flatten(1, 2) for part in parts))


def _cell_positions(head: Head, like: Tensor) -> Tensor:
    """Return each cell's column and row, with the type and device of `like`."""
    cells = torch.arange(head.cells, device=like.device)
    return torch.stack([cells % head.grid_width, cells // head.grid_width], 1).to(like.dtype)
