"""What is found in one image: boxes, or a class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, best score first. Index with a mask, a slice or positions."""

    xyxy: NDArray[np.float32]
    """Left, top, right and bottom in the source image's pixels."""
    confidence: NDArray[np.float32]
    class_id: NDArray[np.int32]
    truncated: bool = False
    """Whether a limit on the number of boxes was reached, so that weaker ones may be missing."""

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, index: Any) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[index])
        return Detections(
            self.xyxy[rows], self.confidence[rows], self.class_id[rows], self.truncated
        )


@dataclass(frozen=True, eq=False)
class Classification:
    probabilities: NDArray[np.float32]
    """One for each class."""

    def top(self, count: int = 5) -> NDArray[np.intp]:
        """The likeliest classes, best first."""
        return np.argsort(-self.probabilities, kind="stable")[:count]

    @property
    def class_id(self) -> int:
        return int(self.probabilities.argmax())

    @property
    def confidence(self) -> float:
        return float(self.probabilities.max())


def stack_padded(tables: Sequence[NDArray[Any]], filler: object = 0) -> NDArray[Any]:
    """Stack one table for each image, with `filler` after the rows of the shorter ones."""
    first = tables[0]
    stack = np.full((len(tables), max(map(len, tables)), *first.shape[1:]), filler, first.dtype)
    for target, table in zip(stack, tables, strict=True):
        target[: len(table)] = table
    return stack


def pairwise_iou(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    a, b = first[:, None], second[None]
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(0).prod(-1)
    areas = sum((box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b))
    iou: NDArray[Any] = shared / np.maximum(areas - shared, 1e-9)
    return iou
