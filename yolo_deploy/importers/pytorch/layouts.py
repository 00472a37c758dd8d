"""Find each of a spec's heads among the tensors that a module returns, by their shapes.

A prediction's values are made of fields: its box, its objectness, its classes, and any angle, mask
coefficients or keypoints. A head with one prediction in each cell may spread them over several
tensors, and one tensor may hold a field for all the heads.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from yolo_deploy.core.errors import YoloDeployError, one_of
from yolo_deploy.core.spec import Head, ModelSpec, task_of

Shape = tuple[int, ...]
Fields = tuple[str, ...]


class Part(NamedTuple):
    """A tensor that holds some of a head's fields."""

    position: int
    fields: Fields


class Layout(NamedTuple):
    """Where a module's tensors belong."""

    heads: list[list[Part]]
    others: list[int]
    """The position of the prototypes, or of a classifier's scores."""


def field_widths(head: Head, spec: ModelSpec) -> dict[str, int]:
    """Return the number of values in each field of a prediction, in the default order."""
    decoder = head.decoder
    widths = {
        "box": decoder.box_values(head.bins) - decoder.is_rotated,
        "objectness": int(decoder.has_objectness),
        "classes": len(spec.labels),
        "angle": int(decoder.is_rotated),
    }
    if extra := task_of(spec).extra_channels(spec):
        widths[extra.name] = prod(extra.shape)
    return {name: width for name, width in widths.items() if width}


def find_layout(shapes: Sequence[Shape], spec: ModelSpec, order: Fields) -> Layout:
    """Match tensors of these shapes, without the batch, to the spec. They may be in any order."""
    matcher, task, classes = _Matcher(shapes, spec, order), task_of(spec), len(spec.labels)
    heads = [matcher.head(head, number) for number, head in enumerate(spec.heads, 1)]
    others = []
    if not task.has_boxes:
        others = [matcher.take(f"a {task.model_noun}", [(classes,), (classes, 1, 1)])]
    elif prototypes := task.prototypes(spec):
        advice = "Check coefficients: and prototype_stride:."
        others = [matcher.take("the tensor of prototypes", [prototypes.shape], advice)]
    if len(matcher.used) < len(shapes):
        raise matcher.error(
            f", and the description accounts for {len(matcher.used)} of them. Describe every "
            "head, and return nothing else."
        )
    return Layout(heads, others)


class _Matcher:
    def __init__(self, shapes: Sequence[Shape], spec: ModelSpec, order: Fields) -> None:
        self.shapes, self.spec, self.order = shapes, spec, order
        self.used: set[int] = set()

    def error(self, problem: str) -> YoloDeployError:
        returned = ", ".join(map(_shape_text, self.shapes)) or "no tensors"
        return YoloDeployError(f"{self.spec.name} returns {returned}{problem}")

    def take(self, what: str, accepted: list[Shape], advice: str = "") -> int:
        """Return the position of the first unused tensor that has one of these shapes."""
        if not (found := self._candidates(accepted)):
            raise self._missing(what, accepted, advice)
        if accepted.count(self.shapes[found[0]]) > 1:
            raise self.error(
                ", which could have a cell's values first or last. Return them last, "
                "flattened to [N, S*S*(5B+C)]."
            )
        self.used.add(found[0])
        return found[0]

    def head(self, head: Head, number: int) -> list[Part]:
        what, widths = f"head {number} of the description", field_widths(head, self.spec)
        boxes, rows, columns = len(head.anchors), head.grid_height, head.grid_width
        if head.decoder.is_flat:
            width = boxes * head.values_per_box(0) + widths["classes"]
            accepted = [(head.cells * width,), (rows, columns, width), (width, rows, columns)]
            return [Part(self.take(what, accepted), self.order)]
        order, width = self.order or tuple(widths), sum(widths.values())
        accepted = [(boxes * width, rows, columns), (boxes, rows, columns, width)]
        if boxes > 1:
            return [Part(self.take(what, accepted), order)]
        readings = [self._parts(head, groups, widths) for groups in _groupings(order)]
        if readings := [parts for parts in readings if parts]:
            parts = self._choose(readings, widths)
            self.used.update(part.position for part in parts)
            return parts
        if head.decoder.has_anchors:
            raise self._missing(what, accepted)
        fields = ", ".join(f"{name} {widths[name]}" for name in order)
        advice = (
            f"Its channels ({fields}) may also be in separate tensors. Check those numbers and "
            "the strides, and that the module does not decode in eval mode."
        )
        raise self._missing(what, accepted[:1] if rows > 1 else [(columns, width)], advice)

    def _parts(self, head: Head, groups: list[Fields], widths: dict[str, int]) -> list[Part]:
        """Return a tensor for each group of fields, or nothing if one of them has none."""
        grid, every_cell = (head.grid_height, head.grid_width), self.spec.predictions
        parts: list[Part] = []
        for fields in groups:
            width = sum(widths[name] for name in fields)
            own = self._candidates([(width, *grid), (1, *grid, width)])
            joined = [(width, every_cell), (every_cell, width)]
            shared = [index for index, shape in enumerate(self.shapes) if shape in joined]
            taken = [part.position for part in parts]
            if not (found := [index for index in own + shared if index not in taken]):
                return []
            parts.append(Part(found[0], fields))
        return parts

    def _choose(self, readings: list[list[Part]], widths: dict[str, int]) -> list[Part]:
        """Return the reading with the fewest tensors. Only `order` can settle a tie."""
        readings = [parts for parts in readings if len(parts) == min(map(len, readings))]
        parts = next((parts for parts in readings if parts == sorted(parts)), readings[0])
        shapes = [self.shapes[part.position] for part in parts]
        prototypes = task_of(self.spec).prototypes(self.spec)
        if prototypes and prototypes.shape in shapes:
            raise self.error(
                ", and the prototypes have the same shape as a part of a head. Return that head "
                "as one tensor, with its coefficients after its classes."
            )
        sizes = {sum(widths[name] for name in fields) for _, fields in parts}
        if (len(sizes) < len(parts) or len(readings) > 1) and not self.order:
            raise self.error(
                ", and their shapes do not tell which is which. List them in the description as "
                f"they are returned, as in order: [{', '.join(widths)}]."
            )
        return parts

    def _candidates(self, accepted: list[Shape]) -> list[int]:
        return [
            i for i, shape in enumerate(self.shapes) if shape in accepted and i not in self.used
        ]

    def _missing(self, what: str, accepted: list[Shape], advice: str = "") -> YoloDeployError:
        spec = self.spec
        advice = advice or (
            "Check the classes, strides and anchors, and that the module does not decode in eval "
            "mode."
        )
        return self.error(
            f". With {len(spec.labels)} classes at {spec.width}x{spec.height}, {what} needs "
            f"{one_of(map(_shape_text, accepted))}. {advice}"
        )


def _groupings(fields: Fields) -> Iterator[list[Fields]]:
    """Yield each way to cut the fields into runs."""
    yield [fields]
    for cut in range(1, len(fields)):
        for rest in _groupings(fields[cut:]):
            yield [fields[:cut], *rest]


def _shape_text(shape: Sequence[int]) -> str:
    return f"[{', '.join(map(str, ('N', *shape)))}]"
