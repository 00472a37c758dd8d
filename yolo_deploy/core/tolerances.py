"""How far two runs of one model may differ, for each precision."""

from typing import NamedTuple, get_args

import numpy as np

from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import Precision


class Tolerance(NamedTuple):
    head_error: float
    """The largest difference in a raw head, as a fraction of the head's largest value."""
    layer_snr: float
    """The lowest signal-to-noise ratio of a layer's output, in decibels."""
    iou: float
    """The lowest IoU of two boxes that match."""
    score: float
    """The largest difference in the scores of two results that match."""
    share: float
    """The fraction of boxes that must match. Rounding can change which of two boxes NMS keeps."""
    near_ties: int
    """The number of mismatches that are always allowed, even when there are few boxes."""

    def score_error_at(self, score: Array | float) -> Array:
        """Return the error allowed in a score. The same error in a logit moves a low score less."""
        return np.asarray(self.score * np.minimum(4 * score, 1))


TOLERANCES: dict[Precision, Tolerance] = {
    "fp32": Tolerance(1e-3, 70, 0.98, 0.005, 0.995, 0),
    "fp16": Tolerance(0.1, 30, 0.9, 0.05, 0.95, 1),
    "int8": Tolerance(np.inf, 8, 0.6, 0.2, 0.85, 1),
}


def coarser(*precisions: Precision) -> Precision:
    """Return the lowest of these precisions, which sets the tolerance of a comparison."""
    return max(precisions, key=get_args(Precision).index)


def head_error(expected: Array, found: Array) -> float:
    """Return the largest difference between two heads, relative to the largest expected value."""
    if expected.shape != found.shape or not np.isfinite(found).all():
        return np.inf
    return float(np.abs(found - expected).max() / max(np.abs(expected).max(), 1e-30))
