"""A user's module, wrapped so that it takes our pixels and returns heads in our layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from yolo_deploy.core.errors import YoloDeployError, failure_in_user_code, one_of
from yolo_deploy.core.spec import Head, ModelSpec
from yolo_deploy.io.images.synthetic import probe_input


@dataclass(frozen=True)
class Conventions:
    """What a module does differently from the artifact, and export therefore builds in."""

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    order: tuple[str, ...] = ()
    """Of `box`, `objectness` and `classes`, in a box's values or in a YOLOv1 cell's."""
    plain_sizes: bool = False
    """YOLOv1 sizes as they are, where the paper predicts their square roots."""
    class_logit: float | None = None
    """A constant to put in the place of a class value that was never trained."""


class RawHeads(nn.Module):
    def __init__(self, module: nn.Module, spec: ModelSpec, conventions: Conventions) -> None:
        super().__init__()
        self.wrapped, self.spec, self.conventions = module, spec, conventions
        for name, values in (("mean", conventions.mean), ("std", conventions.std)):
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
        if spec.heads and all(map(self._is_activated, self._arrange(outputs), spec.heads)):
            raise YoloDeployError(
                f"all the objectness and class values of {spec.name} lie between 0 and 1, so it "
                "applies a sigmoid itself, and decode would add a second. Return them raw."
            )

    def _is_activated(self, raw: Tensor, head: Head) -> bool:
        if head.kind in ("detection", "new_coords"):
            return False
        planes = raw.reshape(len(raw), len(head.anchors), -1, head.cells)
        scores = planes[:, :, head.values_per_box(0) - (head.kind != "distances") :]
        return bool(scores.min() >= 0 and scores.max() <= 1)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        heads = self._arrange(self._outputs(images))
        if (logit := self.conventions.class_logit) is None:
            return heads
        return tuple(map(partial(_with_class_logit, logit), heads, self.spec.heads))

    def _arrange(self, outputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        classes = len(self.spec.labels)
        if not self.spec.heads:
            scores = outputs[0].flatten(1)
            return (scores if self.is_softmaxed else scores.softmax(1),)
        return tuple(
            (_as_blocks if head.kind == "detection" else _as_planes)(
                outputs[position], head, classes, self.conventions
            )
            for position, head in zip(self.positions, self.spec.heads, strict=True)
        )

    def _outputs(self, images: Tensor) -> list[Tensor]:
        if self.mean is not None:
            images = images - self.mean  # type: ignore[operator]
        if self.std is not None:
            images = images / self.std  # type: ignore[operator]
        return _tensors(self.wrapped(images))


def _tensors(result: Any) -> list[Tensor]:
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return [tensor for item in result for tensor in _tensors(item)]
    return [result] if isinstance(result, Tensor) else []


def _layouts(head: Head, classes: int) -> list[tuple[int, ...]]:
    boxes, rows, columns = len(head.anchors), head.grid_height, head.grid_width
    if head.kind == "detection":
        width = 5 * boxes + classes
        return [(head.cells * width,), (rows, columns, width), (width, rows, columns)]
    width = head.values_per_box(classes)
    return [(boxes * width, rows, columns), (boxes, rows, columns, width)]


def _match_heads(shapes: Sequence[tuple[int, ...]], spec: ModelSpec) -> list[int]:
    """Each head takes the output that has its grid, in whichever order the module returns them."""

    def written(shape: Sequence[int]) -> str:
        return f"[{', '.join(map(str, ('N', *shape)))}]"

    classes, positions = len(spec.labels), []
    wanted = [_layouts(head, classes) for head in spec.heads] or [[(classes,), (classes, 1, 1)]]
    returns = f"{spec.name} returns {', '.join(map(written, shapes)) or 'no tensors'}"
    for index, layouts in enumerate(wanted):
        free = [at for at, shape in enumerate(shapes) if shape in layouts and at not in positions]
        if not free:
            what = f"head {index + 1} of the description" if spec.heads else "a classifier"
            raise YoloDeployError(
                f"{returns}. With {classes} classes at {spec.width}x{spec.height}, {what} needs "
                f"{one_of(map(written, layouts))}. Check the classes, strides and anchors, and "
                "that the module does not decode in eval mode."
            )
        if layouts.count(shapes[free[0]]) > 1:
            raise YoloDeployError(
                f"{returns}, which could have a cell's values first or last. Return them last, "
                "flattened to [N, S*S*(5B+C)]."
            )
        positions.append(free[0])
    if len(shapes) > len(wanted):
        raise YoloDeployError(
            f"{returns}, and the description accounts for {len(wanted)} of them. Describe every "
            "head, and return nothing else."
        )
    return positions


def _fields(values: Tensor, order: Sequence[str], head: Head, classes: int) -> list[Tensor]:
    """The boxes, objectness and classes along axis 2. By slices: indices would need an upload."""
    widths = {"box": head.values_per_box(0) - 1, "objectness": 1, "classes": classes}
    runs = list(zip(order, values.split([widths[field] for field in order], 2), strict=True))
    return [torch.cat([run for kind, run in runs if kind == field], 2) for field in widths]


def _as_planes(raw: Tensor, head: Head, classes: int, conventions: Conventions) -> Tensor:
    grid, width = (head.grid_height, head.grid_width), head.values_per_box(classes)
    if raw.ndim == 5:
        raw = raw.permute(0, 1, 4, 2, 3).reshape(-1, len(head.anchors) * width, *grid)
    if conventions.order in ((), ("box", "objectness", "classes")):
        return raw
    by_anchor = raw.reshape(-1, len(head.anchors), width, *grid)
    return torch.cat(_fields(by_anchor, conventions.order, head, classes), 2).flatten(1, 2)


def _with_class_logit(logit: float, raw: Tensor, head: Head) -> Tensor:
    """For a head of one class, which is the last of each anchor's values."""
    is_class = raw.new_tensor(([0] * head.values_per_box(0) + [1]) * len(head.anchors))[
        :, None, None
    ]
    return raw * (1 - is_class) + logit * is_class


def _as_blocks(raw: Tensor, head: Head, classes: int, conventions: Conventions) -> Tensor:
    """YOLOv1 as Darknet lays it out: all the classes, all the confidences, then all the boxes."""
    boxes = len(head.anchors)
    width = 5 * boxes + classes
    if raw.ndim == 4 and raw.shape[1:] != (head.grid_height, head.grid_width, width):
        raw = raw.permute(0, 2, 3, 1)
    cells = raw.reshape(-1, head.cells, width)
    order = conventions.order or ("box", "objectness") * boxes + ("classes",)
    coordinates, confidences, by_class = _fields(cells, order, head, classes)
    if conventions.plain_sizes:
        centres, sizes = coordinates.reshape(-1, head.predictions, 4).chunk(2, 2)
        coordinates = torch.cat([centres, sizes.relu().sqrt()], 2)
    blocks = [block.flatten(1) for block in (by_class, confidences, coordinates)]
    return torch.cat(blocks, 1)[:, :, None, None]
