"""How far two stages may differ, by the coarser of their precisions."""

from typing import NamedTuple, get_args

import numpy as np

from yolo_deploy.core.spec import Precision
from yolo_deploy.graph.topology import Array


class Tolerance(NamedTuple):
    head_error: float
    """The largest difference in a raw head, as a share of its largest value."""
    layer_snr: float
    """In decibels."""
    iou: float
    score: float
    share: float
    """Of the boxes, those that must match. Rounding can change which of two rivals NMS keeps."""
    near_ties: int
    """The misses that are allowed however few the boxes."""


TOLERANCES: dict[Precision, Tolerance] = {
    "fp32": Tolerance(1e-3, 70, 0.98, 0.005, 0.995, 0),
    "fp16": Tolerance(0.1, 30, 0.9, 0.05, 0.95, 1),
    "int8": Tolerance(np.inf, 8, 0.6, 0.2, 0.85, 1),
}


def coarser(*precisions: Precision) -> Precision:
    return max(precisions, key=get_args(Precision).index)


def head_error(expected: Array, found: Array) -> float:
    if expected.shape != found.shape or not np.isfinite(found).all():
        return np.inf
    return float(np.abs(found - expected).max() / max(np.abs(expected).max(), 1e-30))
