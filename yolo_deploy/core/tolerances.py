"""How far two runs of one model may differ, for each precision."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import numpy as np

from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec, Precision

# The share of a DETR's queries that two runs must have in common.
_STABLE_QUERIES = 0.75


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


def output_errors(
    spec: ModelSpec, expected: Sequence[Array], found: Sequence[Array]
) -> list[float]:
    """Return the error in each of a network's outputs, as a fraction of its range."""
    with_queries = [index for index, head in enumerate(spec.heads) if head.decoder.has_queries]
    return [
        (_query_error if index in with_queries else head_error)(*pair)
        for index, pair in enumerate(zip(expected, found, strict=False))
    ]


def _query_error(expected: Array, found: Array) -> float:
    """Return the difference between two DETR heads, whose queries may come in any order.

    A DETR takes its queries from the best cells of its encoder, so rounding reorders them and
    replaces the weakest. Each query is compared with its nearest match, and those that match
    worst are left out. Boxes are fractions of the input, and logits are measured by their range.
    """
    if head_error(expected, found) == np.inf:
        return np.inf
    ranges = np.ones(expected.shape[1])
    ranges[4:] = max(np.abs(expected[:, 4:]).max(), 1e-30)
    errors = []
    for pair in zip(expected, found, strict=True):
        ours, theirs = (head[:, 0].T / ranges for head in pair)
        errors += [np.abs(theirs - query).max(1).min() for query in ours]
    return float(np.quantile(errors, _STABLE_QUERIES))
