"""Two stages' results for the same images, paired off."""

import math
from dataclasses import dataclass, field

import numpy as np

from yolo_deploy.detections import Classification, Detections, pairwise_iou
from yolo_deploy.graph.topology import Array
from yolo_deploy.spec import Thresholds
from yolo_deploy.verification.tolerances import Tolerance

_SAME_OBJECT = 0.5
_SUBPIXEL = 0.05  # A box with no area has no IoU, even with itself.


@dataclass
class Matches:
    tolerance: Tolerance
    matched: int = 0
    unmatched: int = 0
    score_drifts: list[float] = field(default_factory=list)
    corner_shifts: list[float] = field(default_factory=list)

    @property
    def agree(self) -> bool:
        # One stray among a few boxes is as likely a near tie as a fault, unless all is in FP32.
        allowed = (1 - self.tolerance.share) * (self.matched + self.unmatched)
        return self.unmatched <= (allowed if self.tolerance.share > 0.99 else math.ceil(allowed))

    def add_classes(self, first: Classification, second: Classification) -> int:
        """Returns how many did not match, as add_boxes does."""
        same_classes = first.probabilities.shape == second.probabilities.shape
        drift = np.abs(first.probabilities - second.probabilities).max() if same_classes else 1
        self.score_drifts.append(float(drift))
        return self._count(matched := int(drift <= self.tolerance.score), 1 - matched)

    def add_boxes(
        self, first: Detections, second: Detections, thresholds: Thresholds, limit: int
    ) -> int:
        shifts = np.abs(first.xyxy[:, None] - second.xyxy).max(2, initial=0)
        overlaps = np.where(shifts <= _SUBPIXEL, 1, pairwise_iou(first.xyxy, second.xyxy))
        overlaps[first.class_id[:, None] != second.class_id] = 0
        drifts = np.abs(first.confidence[:, None] - second.confidence)
        rows, columns = _pair_off(np.where(overlaps > _SAME_OBJECT, overlaps - drifts + 1, 0))
        self.score_drifts += drifts[rows, columns].tolist()
        self.corner_shifts += shifts[rows, columns].tolist()
        close = (overlaps >= self.tolerance.iou) & (drifts <= self.tolerance.score)
        matched = int(close[rows, columns].sum())
        strays = 0
        for own, paired, other in ((first, rows, second), (second, columns, first)):
            # A score just above the other's cut-off may fairly have fallen below it there.
            cut_off = other.confidence[-1] if len(other) == limit else thresholds.confidence
            strays += int(
                (np.delete(own.confidence, paired) > cut_off + self.tolerance.score).sum()
            )
        return self._count(matched, len(rows) - matched + strays)

    def _count(self, matched: int, unmatched: int) -> int:
        self.matched += matched
        self.unmatched += unmatched
        return unmatched


def _pair_off(likeness: Array) -> tuple[list[int], list[int]]:
    """One to one, the most alike first. Zero is no pair."""
    pairs: dict[int, int] = {}
    candidates = np.argwhere(likeness > 0)
    for row, column in candidates[np.argsort(-likeness[likeness > 0], kind="stable")].tolist():
        if row not in pairs and column not in pairs.values():
            pairs[row] = column
    return list(pairs), list(pairs.values())
