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

from yolo_deploy.core.errors import YoloDeployError, failure_in_user_code
from yolo_deploy.core.spec import Head, ModelSpec, task_of
from yolo_deploy.importers.pytorch.layouts import Part, field_widths, find_layout
from yolo_deploy.io.images.synthetic import probe_input


@dataclass(frozen=True)
class ModuleFormat:
    """How a module's input and outputs differ from those of an exported network."""

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    order: tuple[str, ...] = ()
    """The order of the fields, such as `box` and `classes`, in a prediction or a YOLOv1 cell."""
    predicts_linear_sizes: bool = False
    """Whether a YOLOv1 predicts its boxes' sizes, and not their square roots as in the paper."""
    class_logit: float | None = None
    """A constant logit that replaces the class output of a model that never trained it."""


class ModuleAdapter(nn.Module):
    """Returns a tuple of the spec's network outputs: raw heads, or a classifier's probabilities.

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
        self.layout = find_layout(shapes, spec, module_format.order)
        first = outputs[0]
        self.is_softmaxed = bool(first.min() >= 0 and (first.sum(1) - 1).abs().max() < 1e-4)
        arranged = self._arrange(outputs)
        if self.has_boxes and all(map(_has_extra_sigmoid, arranged, spec.heads)):
            raise YoloDeployError(
                f"all the objectness and class values of {spec.name} lie between 0 and 1, so it "
                "applies a sigmoid itself, and decode would add a second. Return them raw."
            )
        if self.has_boxes and spec.heads[0].decoder.has_queries:
            _require_fractions(arranged[0][:, :4], spec)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        heads = self._arrange(self._outputs(images))
        if (logit := self.module_format.class_logit) is None:
            return heads
        return tuple(map(partial(_with_class_logit, logit), heads, self.spec.heads))

    def _arrange(self, outputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        spec, module_format = self.spec, self.module_format
        others = [outputs[position] for position in self.layout.others]
        if not self.has_boxes:
            scores = others[0].flatten(1)
            return (scores if self.is_softmaxed else scores.softmax(1),)
        heads, extras, first_cell = [], [], 0
        for parts, head in zip(self.layout.heads, spec.heads, strict=True):
            if head.decoder.is_flat:
                raw = outputs[parts[0].position]
                heads.append(_to_flat_layout(raw, head, len(spec.labels), module_format))
            else:
                raw, *extra = _to_network_outputs(outputs, parts, head, spec, first_cell)
                heads.append(raw)
                extras += extra
            first_cell += head.cells
        return (*heads, *extras, *others)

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


def _require_fractions(boxes: Tensor, spec: ModelSpec) -> None:
    if boxes.min() < 0 or boxes.max() > 1:
        raise YoloDeployError(
            f"the boxes of {spec.name} run from {boxes.min():.3g} to {boxes.max():.3g}. A query's "
            "box is its centre and size as fractions of the input, so return it after its sigmoid."
        )


def _tensors(result: Any) -> list[Tensor]:
    """Return the tensors in a module's result, however they are nested."""
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return [tensor for item in result for tensor in _tensors(item)]
    return [result] if isinstance(result, Tensor) else []


def _split_fields(values: Tensor, order: Sequence[str], head: Head, classes: int) -> list[Tensor]:
    """Return the boxes, the objectness and the classes, which lie along axis 2 in `order`.

    It uses slices, because a tensor of indices would have to be copied to the GPU.
    """
    widths = {"box": head.decoder.box_values(head.bins), "objectness": 1, "classes": classes}
    parts = list(zip(order, values.split([widths[field] for field in order], 2), strict=True))
    return [torch.cat([part for name, part in parts if name == field], 2) for field in widths]


def _to_network_outputs(
    outputs: Sequence[Tensor], parts: Sequence[Part], head: Head, spec: ModelSpec, first_cell: int
) -> list[Tensor]:
    """Return a head in the layout that its decoder reads, and then any extra channels."""
    widths, anchors = field_widths(head, spec), len(head.anchors)
    wanted = tuple(name for name in ("box", "angle", "objectness", "classes") if name in widths)
    grid, fields = (head.grid_height, head.grid_width), {}
    for position, names in parts:
        raw, sizes = outputs[position], [widths[name] for name in names]
        if raw.ndim == 5:
            raw = raw.permute(0, 1, 4, 2, 3).reshape(-1, anchors * sum(sizes), *grid)
        elif raw.ndim == 3:  # It has the cells of every head, one head after another.
            if raw.shape[1:] == (spec.predictions, sum(sizes)):
                raw = raw.transpose(1, 2)
            raw = raw[:, :, first_cell : first_cell + head.cells].reshape(-1, sum(sizes), *grid)
        if anchors > 1 and names != wanted:
            by_anchor = raw.reshape(-1, anchors, sum(sizes), *grid)
            ordered = _split_fields(by_anchor, names, head, len(spec.labels))
            return [torch.cat(ordered, 2).flatten(1, 2)]
        if names == wanted:
            fields["head"] = raw
        else:
            fields.update(zip(names, raw.split(sizes, 1) if sizes[1:] else [raw], strict=True))
    if "head" not in fields:
        fields["head"] = torch.cat([fields.pop(name) for name in wanted], 1)
    return [fields.pop("head"), *fields.values()]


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
