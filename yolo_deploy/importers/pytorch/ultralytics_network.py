"""Run an Ultralytics model's layers, and stop at the raw outputs of its head.

The attributes keep Ultralytics' names, which become the names of ONNX nodes. In a head, `cv2`
predicts boxes, `cv3` classes, and `cv4` mask coefficients, keypoints or angles.
"""

from typing import Any

import torch
from torch import Tensor, nn

from yolo_deploy.core.spec import ModelSpec, task_of


class UltralyticsNetwork(nn.Module):
    """Returns the spec's network outputs. `layers` is the model's list, which ends in its head."""

    def __init__(self, layers: Any, spec: ModelSpec, normalization: Tensor | None = None) -> None:
        super().__init__()
        *body, head = layers
        raw_head = _RawHead(head, spec) if task_of(spec).has_boxes else _ClassifierHead(head)
        self.model = nn.ModuleList([*body, raw_head])
        # `f` has the index of the layer that each one reads, or a list of them.
        self._inputs = [layer.f for layer in layers]
        self.normalization: Tensor | None
        self.register_buffer("normalization", normalization)
        self.eval().requires_grad_(False)

    def forward(self, x: Any) -> Any:
        if self.normalization is not None:
            mean, std = self.normalization[..., None, None]
            x = (x - mean) / std
        outputs: list[Any] = []
        for layer, inputs in zip(self.model, self._inputs, strict=True):
            if outputs:
                x = outputs[inputs] if isinstance(inputs, int) else [outputs[i] for i in inputs]
            outputs.append(layer(x))
        return outputs[-1]


def is_yolo26(head: Any) -> bool:
    """Return whether a head makes its prototypes, keypoints or angles as YOLO26's does."""
    return type(head).__name__.endswith("26")


class _RawHead(nn.Module):
    def __init__(self, head: Any, spec: ModelSpec) -> None:
        super().__init__()
        self.cv2, self.cv3, self.cv4, self.cv4_kpts, self.proto = (
            getattr(head, name, None) for name in ("cv2", "cv3", "cv4", "cv4_kpts", "proto")
        )
        self._is_rotated, self._is_yolo26 = spec.is_rotated, is_yolo26(head)
        self._has_extras = task_of(spec).extra_channels(spec) is not None

    def forward(self, features: list[Tensor]) -> tuple[Tensor, ...]:
        def each_scale(branch: Any, inputs: list[Tensor] = features) -> list[Tensor]:
            return [layer(x) for layer, x in zip(branch, inputs, strict=True)]

        branches = (self.cv2, self.cv4, self.cv3) if self._is_rotated else (self.cv2, self.cv3)
        outputs = [torch.cat(parts, 1) for parts in zip(*map(each_scale, branches), strict=True)]
        if self._has_extras:
            extras = each_scale(self.cv4)
            outputs += each_scale(self.cv4_kpts, extras) if self.cv4_kpts else extras
        if self.proto:
            outputs.append(self.proto(features if self._is_yolo26 else features[0]))
        return tuple(outputs)


class _ClassifierHead(nn.Module):
    def __init__(self, head: Any) -> None:
        super().__init__()
        self.conv, self.pool, self.linear = head.conv, head.pool, head.linear

    def forward(self, x: Tensor | list[Tensor]) -> tuple[Tensor]:
        features = self.conv(torch.cat(x, 1) if isinstance(x, list) else x)
        return (self.linear(self.pool(features).flatten(1)).softmax(1),)
