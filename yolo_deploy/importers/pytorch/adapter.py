"""Wrap a PyTorch module so that it has the input and outputs of an exported network.

The wrapper normalizes the pixels, matches the module's outputs to the spec's heads, and rearranges
each into the layout that its decoder reads.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from yolo_deploy.core.errors import YoloDeployError, failure_in_user_code, one_of
from yolo_deploy.core.spec import Head, ModelSpec, task_of
from yolo_deploy.io.images.synthetic import probe_input


@dataclass(frozen=True)
class ModuleFormat:
    """How a module's input and outputs differ from those of an exported network."""

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    order: tuple[str, ...] = ()
    """The order of `box`, `objectness` and `classes` in a box's values, or in a YOLOv1 cell's."""
    predicts_linear_sizes: bool = False
    """Whether a YOLOv1 predicts its boxes' sizes, and not their square roots as in the paper."""
    class_logit: float | None = None
    """A constant logit that replaces the class output of a model that never trained it."""


class ModuleAdapter(nn.Module):
    """Returns a tuple of raw heads, or of a classifier's probabilities.

    Creating it runs the module once, and refuses a module whose outputs do not match the spec.
    """

    def __init__(self, module: nn.Module, spec: ModelSpec, module_format: ModuleFormat) -> None:
        super().__init__()
        # The name `wrapped` is dropped from the names of ONNX nodes, in tracing.py.
        self.wrapped, self.spec, self.module_format = module, spec, module_format
        self.has_boxes = task_of(spec).has_boxes
        for name, values in (("mean", module_format.mean), ("std", module_format.std)):
            self.register_buffer(name, torch.tensor(values).reshape(-1, 1, 1) if values else None)
        self.eval().requires_grad_(False)
        try:
            outputs = self._outputs(torch.from_numpy(probe_input(spec, 2)))
        except Exception as error:
            raise YoloDeployError(
                f"{spec.name} does not run on a batch of two {spec.width}x{spec.height} images: "
                f"{failure_in_user_code(error)}"
            ) from error
        shapes = [tuple(output.shape[1:]) for output in outputs]
        self.positions = _match_heads(shapes, spec)
        first = outputs[0]
        self.is_softmaxed = bool(first.min() >= 0 and (first.sum(1) - 1).abs().max() < 1e-4)
        if self.has_boxes and all(map(_has_extra_sigmoid, self._arrange(outputs), spec.heads)):
            raise YoloDeployError(
                f"all the objectness and class values of {spec.name} lie between 0 and 1, so it "
                "applies a sigmoid itself, and decode would add a second. Return them raw."
            )

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        heads = self._arrange(self._outputs(images))
        if (logit := self.module_format.class_logit) is None:
            return heads
        return tuple(map(partial(_with_class_logit, logit), heads, self.spec.heads))

    def _arrange(self, outputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        classes = len(self.spec.labels)
        if not self.has_boxes:
            scores = outputs[0].flatten(1)
            return (scores if self.is_softmaxed else scores.softmax(1),)
        return tuple(
            (_to_flat_layout if head.decoder.is_flat else _to_channels_first)(
                outputs[position], head, classes, self.module_format
            )
            for position, head in zip(self.positions, self.spec.heads, strict=True)
        )

    def _outputs(self, images: Tensor) -> list[Tensor]:
        if self.mean is not None:
            images = images - self.mean  # type: ignore[operator]
        if self.std is not None:
            images = images / self.std  # type: ignore[operator]
        return _tensors(self.wrapped(images))


def _has_extra_sigmoid(raw: Tensor, head: Head) -> bool:
    """Return whether a head that should hold logits has all its scores between 0 and 1."""
    if head.decoder.is_activated or head.decoder.is_flat:
        return False
    by_anchor = raw.reshape(len(raw), len(head.anchors), -1, head.cells)
    scores = by_anchor[:, :, head.decoder.box_values(head.bins) :]
    return bool(scores.min() >= 0 and scores.max() <= 1)


def _tensors(result: Any) -> list[Tensor]:
    """Return the tensors in a module's result, however they are nested."""
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return [tensor for item in result for tensor in _tensors(item)]
    return [result] if isinstance(result, Tensor) else []


def _accepted_shapes(head: Head, classes: int) -> list[tuple[int, ...]]:
    """Return the shapes, without the batch, in which a module may return this head."""
    boxes, rows, columns = len(head.anchors), head.grid_height, head.grid_width
    if head.decoder.is_flat:
        width = boxes * head.values_per_box(0) + classes
        return [(head.cells * width,), (rows, columns, width), (width, rows, columns)]
    width = head.values_per_box(classes)
    return [(boxes * width, rows, columns), (boxes, rows, columns, width)]


def _match_heads(shapes: Sequence[tuple[int, ...]], spec: ModelSpec) -> list[int]:
    """Return the index of each head's output. Outputs are matched by shape, so in any order."""

    def shape_text(shape: Sequence[int]) -> str:
        return f"[{', '.join(map(str, ('N', *shape)))}]"

    classes, positions = len(spec.labels), []
    if task_of(spec).has_boxes:
        wanted = {
            f"head {number} of the description": _accepted_shapes(head, classes)
            for number, head in enumerate(spec.heads, 1)
        }
    else:
        wanted = {f"a {task_of(spec).model_noun}": [(classes,), (classes, 1, 1)]}
    returns = f"{spec.name} returns {', '.join(map(shape_text, shapes)) or 'no tensors'}"
    for what, layouts in wanted.items():
        unmatched = [
            index
            for index, shape in enumerate(shapes)
            if shape in layouts and index not in positions
        ]
        if not unmatched:
            raise YoloDeployError(
                f"{returns}. With {classes} classes at {spec.width}x{spec.height}, {what} needs "
                f"{one_of(map(shape_text, layouts))}. Check the classes, strides and anchors, and "
                "that the module does not decode in eval mode."
            )
        if layouts.count(shapes[unmatched[0]]) > 1:
            raise YoloDeployError(
                f"{returns}, which could have a cell's values first or last. Return them last, "
                "flattened to [N, S*S*(5B+C)]."
            )
        positions.append(unmatched[0])
    if len(shapes) > len(wanted):
        raise YoloDeployError(
            f"{returns}, and the description accounts for {len(wanted)} of them. Describe every "
            "head, and return nothing else."
        )
    return positions


def _split_fields(values: Tensor, order: Sequence[str], head: Head, classes: int) -> list[Tensor]:
    """Return the boxes, the objectness and the classes, which lie along axis 2 in `order`.

    It uses slices, because a tensor of indices would have to be copied to the GPU.
    """
    widths = {"box": head.decoder.box_values(head.bins), "objectness": 1, "classes": classes}
    parts = list(zip(order, values.split([widths[field] for field in order], 2), strict=True))
    return [torch.cat([part for name, part in parts if name == field], 2) for field in widths]


def _to_channels_first(
    raw: Tensor, head: Head, classes: int, module_format: ModuleFormat
) -> Tensor:
    """Return a head as [batch, anchors * values, rows, columns], in Darknet's order of values."""
    grid, width = (head.grid_height, head.grid_width), head.values_per_box(classes)
    if raw.ndim == 5:
        raw = raw.permute(0, 1, 4, 2, 3).reshape(-1, len(head.anchors) * width, *grid)
    if module_format.order in ((), ("box", "objectness", "classes")):
        return raw
    by_anchor = raw.reshape(-1, len(head.anchors), width, *grid)
    return torch.cat(_split_fields(by_anchor, module_format.order, head, classes), 2).flatten(1, 2)


def _with_class_logit(logit: float, raw: Tensor, head: Head) -> Tensor:
    """Return a one-class head with `logit` as its class value, the last of each anchor's."""
    is_class = raw.new_tensor(([0] * head.values_per_box(0) + [1]) * len(head.anchors))[
        :, None, None
    ]
    return raw * (1 - is_class) + logit * is_class


def _to_flat_layout(raw: Tensor, head: Head, classes: int, module_format: ModuleFormat) -> Tensor:
    """Return a YOLOv1 head in Darknet's layout: the classes, the confidences, then the boxes."""
    boxes = len(head.anchors)
    width = boxes * head.values_per_box(0) + classes
    if raw.ndim == 4 and raw.shape[1:] != (head.grid_height, head.grid_width, width):
        raw = raw.permute(0, 2, 3, 1)
    cells = raw.reshape(-1, head.cells, width)
    order = module_format.order or ("box", "objectness") * boxes + ("classes",)
    coordinates, confidences, by_class = _split_fields(cells, order, head, classes)
    if module_format.predicts_linear_sizes:
        centres, sizes = coordinates.reshape(-1, head.predictions, 4).chunk(2, 2)
        coordinates = torch.cat([centres, sizes.relu().sqrt()], 2)
    blocks = [block.flatten(1) for block in (by_class, confidences, coordinates)]
    return torch.cat(blocks, 1)[:, :, None, None]
