"""Two stages' results for the same images, paired off."""

from dataclasses import dataclass, field

import numpy as np

from yolo_deploy.core.results import Classification, Detections, pairwise_iou
from yolo_deploy.core.tolerances import Tolerance
from yolo_deploy.graph.topology import Array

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
        bounds, total = self.tolerance, self.matched + self.unmatched
        allowed = max((1 - bounds.share) * total, bounds.near_ties if self.matched >= 3 else 0)
        # Scores that all sink a little would each pass alone.
        sinking = total >= 10 and np.mean(self.score_drifts or 0) > bounds.score / 3
        return self.matched > 0 and self.unmatched <= allowed and not sinking

    def add_classes(self, first: Classification, second: Classification) -> int:
        """Returns how many did not match, as add_boxes does."""
        same_classes = first.probabilities.shape == second.probabilities.shape
        drift = np.abs(first.probabilities - second.probabilities).max() if same_classes else 1
        self.score_drifts.append(float(drift))
        return self._count(matched := int(drift <= self.tolerance.score), 1 - matched)

    def add_boxes(
        self,
        first: Detections,
        second: Detections,
        confidence: float,
        cut_offs: tuple[float, float],
    ) -> int:
        """Each box above `confidence` needs a partner, which may be below it. A stage's cut-off is
        the score under which it may have hidden one, or zero."""
        shifts = np.abs(first.xyxy[:, None] - second.xyxy).max(2, initial=0)
        overlaps = np.where(shifts <= _SUBPIXEL, 1, pairwise_iou(first.xyxy, second.xyxy))
        overlaps[first.class_id[:, None] != second.class_id] = 0
        drifts = np.abs(first.confidence[:, None] - second.confidence)
        rows, columns = _pair_off(np.where(overlaps > _SAME_OBJECT, overlaps - drifts + 1, 0))
        strays = 0
        for own, paired, cut_off in ((first, rows, cut_offs[1]), (second, columns, cut_offs[0])):
            least = max(confidence, cut_off and cut_off + self.tolerance.score)
            strays += int((np.delete(own.confidence, paired) > least).sum())
        counted = np.maximum(first.confidence[rows], second.confidence[columns]) > confidence
        pairs = tuple(np.array(side, int)[counted] for side in (rows, columns))
        self.score_drifts += drifts[pairs].tolist()
        self.corner_shifts += shifts[pairs].tolist()
        close = (overlaps[pairs] >= self.tolerance.iou) & (drifts[pairs] <= self.tolerance.score)
        return self._count(int(close.sum()), int((~close).sum()) + strays)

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
