"""Parse one line of YOLO text: a class, and a box, a polygon or a box with its keypoints."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from yolo_deploy.io.datasets.dataset import MASKS, ROTATED_BOXES, Annotation

_EDGE_TOLERANCE = 0.05  # Labelling tools let a box overhang the image a little.


@dataclass(frozen=True)
class LineFormat:
    """What to take from each line. A ValueError says what is wrong with one."""

    iou_type: str
    keypoint_shape: tuple[int, int] | None = None
    """The number of keypoints, and how many values each has."""

    @property
    def has_polygons(self) -> bool:
        return self.iou_type in (MASKS, ROTATED_BOXES)

    def parse(self, words: list[str], classes: int) -> Annotation:
        try:
            class_id, *values = map(float, words)
        except ValueError:
            raise ValueError(
                f"expected numbers between spaces, found {' '.join(words)[:50]!r}"
            ) from None
        if not (class_id.is_integer() and 0 <= class_id < classes):
            raise ValueError(f"class {words[0]} is not among the dataset's, 0 to {classes - 1}")
        if len(values) == 4:
            return _box(int(class_id), values)
        if self.keypoint_shape:
            count, each = self.keypoint_shape
            if len(values) != 4 + count * each:
                raise ValueError(
                    f"expected {5 + count * each} values for a class, a box and kpt_shape "
                    f"[{count}, {each}], found {len(words)}"
                )
            return replace(_box(int(class_id), values[:4]), keypoints=_keypoints(values[4:], each))
        if len(values) < 6 or len(values) % 2:
            expected = (
                "x and y of 3 or more points" if self.has_polygons else "x, y, width and height"
            )
            raise ValueError(f"expected a class and {expected}, found {len(words)} values")
        _check_fractions(values)
        return Annotation.around(int(class_id), values, self.has_polygons)


def _box(class_id: int, values: Sequence[float]) -> Annotation:
    _check_fractions(values)
    x, y, width, height = values
    if min(width, height) < 0:
        raise ValueError("a width or a height is negative")
    return Annotation(class_id, (x - width / 2, y - height / 2, width, height))


def _keypoints(values: Sequence[float], each: int) -> tuple[float, ...]:
    """Return x, y and visibility in turn. Without a visibility, a negative point has no label."""
    keypoints: list[float] = []
    for start in range(0, len(values), each):
        x, y = values[start : start + 2]
        visibility = values[start + 2] if each == 3 else float(not (x < 0 or y < 0))
        if not 0 <= visibility <= 2:
            raise ValueError(f"a keypoint's visibility must be 0, 1 or 2, not {visibility:g}")
        point = (x, y, visibility) if visibility else (0.0, 0.0, 0.0)
        _check_fractions(point[:2])
        keypoints += point
    return tuple(keypoints)


def _check_fractions(values: Sequence[float]) -> None:
    if not all(-_EDGE_TOLERANCE <= value <= 1 + _EDGE_TOLERANCE for value in values):
        raise ValueError("coordinates must be fractions of the image, from 0 to 1, not pixels")
