"""Decide whether two runs of a model found the same boxes. Every task with boxes can use this."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from yolo_deploy.core.results import Array, Detections, pairwise_iou
from yolo_deploy.core.spec import BOX_OUTPUTS, ModelSpec, Thresholds
from yolo_deploy.core.tolerances import TOLERANCES, Tolerance
from yolo_deploy.tasks.base import Comparison, ImageOutputs

_SAME_OBJECT_IOU = 0.5
_SAME_CORNER_PIXELS = 0.05  # A box with no area has no IoU, even with itself.
_NEAR_CORNER_PIXELS = 0.25  # A tiny box has a low IoU with itself after any rounding.
_WANTED_CANDIDATES = 50
_SMALLEST_SPREAD = 0.05  # A keypoint's score can be nearly constant on a generated image.
_LOWEST_CONFIDENCE = 1e-4  # FP16 holds smaller probabilities with too few digits.


def used_rows(outputs: ImageOutputs) -> tuple[Array, Array, Array]:
    """Return one image's boxes, scores and classes, without their padding."""
    (count,), boxes, scores, classes = (outputs[name] for name in BOX_OUTPUTS)
    return boxes[:count], scores[:count], classes[:count]


def match_boxes(
    first: Detections,
    second: Detections,
    tolerance: Tolerance,
    confidence: float,
    fixed_thresholds: tuple[bool, bool],
    task_similarity: Callable[[Detections, Detections], Array],
) -> Comparison:
    """Match two results one to one. A box above `confidence` may match one that is below it.

    `task_similarity` compares the masks, keypoints or rotated boxes of the pairs that are found.
    """
    shifts = np.abs(first.xyxy[:, None] - second.xyxy).max(2, initial=0)
    overlaps = np.where(shifts <= _SAME_CORNER_PIXELS, 1, pairwise_iou(first.xyxy, second.xyxy))
    overlaps[first.class_id[:, None] != second.class_id] = 0
    differences = np.abs(first.confidence[:, None] - second.confidence)
    similarity = np.where(overlaps > _SAME_OBJECT_IOU, overlaps - differences + 1, 0)
    rows, columns = _greedy_pairs(similarity)
    without_match = 0
    for result, paired, other, other_is_fixed in (
        (first, rows, second, fixed_thresholds[1]),
        (second, columns, first, fixed_thresholds[0]),
    ):
        # The other result may have left out a match that scores below this.
        cutoff = float(other.confidence[-1]) if other.truncated else confidence * other_is_fixed
        min_score = max(confidence, cutoff and cutoff + tolerance.score)
        without_match += int((np.delete(result.confidence, paired) > min_score).sum())
    counted = np.maximum(first.confidence[rows], second.confidence[columns]) > confidence
    pairs = tuple(np.array(indices, int)[counted] for indices in (rows, columns))
    alike = np.minimum(overlaps[pairs], task_similarity(first[pairs[0]], second[pairs[1]]))
    close = (alike >= tolerance.iou) & (differences[pairs] <= tolerance.score)
    unmatched = int((~close).sum()) + without_match
    return Comparison(
        int(close.sum()), unmatched, differences[pairs].tolist(), shifts[pairs].tolist()
    )


def _greedy_pairs(similarity: Array) -> tuple[list[int], list[int]]:
    """Pair rows with columns, the most similar first. A similarity of zero makes no pair."""
    pairs: dict[int, int] = {}
    order = np.argsort(-similarity[similarity > 0], kind="stable")
    for row, column in np.argwhere(similarity > 0)[order].tolist():
        if row not in pairs and column not in pairs.values():
            pairs[row] = column
    return list(pairs), list(pairs.values())


class BoxReference:
    """What the CPU predicts for one generated image, before NMS and after it.

    On a generated image a trained model's scores are low, and many are nearly equal. Rounding then
    changes which boxes NMS keeps, so two results cannot be matched one to one. Instead, each box
    that a back end returns must be one that the CPU predicts before NMS, and each box that the CPU
    keeps must be in the back end's result or overlap one that is.
    """

    def __init__(self, heads: Sequence[Array], spec: ModelSpec) -> None:
        from yolo_deploy.graph.postprocess.standalone import (
            CpuPostprocessor,
            decode_every_prediction,
        )

        self._heads, self._spec, self._tolerance = heads, spec, TOLERANCES[spec.precision]
        self._postprocess = CpuPostprocessor(spec)
        self._boxes, self._scores, *others = (x[0] for x in decode_every_prediction(heads, spec))
        self._extras = others[0].reshape(len(self._boxes), -1) if others else self._boxes[:, :0]
        self._extra_spread = np.maximum(self._extras.std(0), _SMALLEST_SPREAD)

    def thresholds_with_boxes(self) -> Thresholds:
        """Return the model's thresholds, with a confidence low enough to leave boxes to compare."""
        confidence = max(0.9 * self._nth_score(_WANTED_CANDIDATES), _LOWEST_CONFIDENCE)
        defaults = self._spec.thresholds
        return replace(defaults, confidence=min(confidence, defaults.confidence))

    def faults(self, outputs: ImageOutputs, thresholds: Thresholds) -> list[str | None]:
        """Return an item for each box compared: what is wrong with it, or None."""
        from yolo_deploy.graph.postprocess.static import MIN_NMS_CANDIDATES

        boxes, scores, classes = used_rows(outputs)
        # The output after the boxes' own has their mask coefficients, keypoints or rotated boxes.
        name = self._spec.output_names[len(BOX_OUTPUTS)] if self._extras.size else None
        faults: list[str | None] = []
        for index, row in enumerate(zip(boxes, scores, classes, strict=True)):
            if not len(same := self._same_predictions(*row)):
                faults.append(f"the CPU has no {_describe(*row)}")
            elif name and not self._any_has_extras(same, outputs[name][index]):
                faults.append(f"{name} is wrong for the {_describe(*row)}")
            else:
                faults.append(None)
        error_at = self._tolerance.score_error_at
        lowered = thresholds.confidence - float(error_at(thresholds.confidence))
        on_cpu = self._postprocess(self._heads, replace(thresholds, confidence=lowered))
        kept = used_rows({name: values[0] for name, values in on_cpu.items()})
        if (surplus := len(boxes) - 2 * len(kept[0])) > 2:
            faults += [f"NMS keeps {len(boxes)} boxes, and {len(kept[0])} on the CPU"] * surplus
        # The back end may leave out what is below its threshold or past its limits.
        last_row = scores[-1] if len(scores) == self._spec.max_boxes else 0
        cutoff = max(thresholds.confidence, self._nth_score(MIN_NMS_CANDIDATES), last_row)
        any_class = thresholds.agnostic or self._spec.best_class
        min_overlap = thresholds.iou * self._tolerance.iou
        if self._spec.is_rotated:
            # These are the upright boxes around the rotated ones, and rotated NMS also drops a box
            # for overlapping one that it has dropped.
            min_overlap /= 2
        for box, score, class_id in zip(*kept, strict=True):
            if (min_score := score - error_at(score)) > cutoff:
                others = boxes[(scores >= min_score) & (any_class | (classes == class_id))]
                if not _are_near(others, box, min_overlap).any():
                    faults.append(f"the GPU misses the {_describe(box, score, class_id)}")
        return faults

    def _nth_score(self, count: int) -> float:
        """Return the `count`-th highest score, or zero if there are fewer scores than that."""
        scores = np.nan_to_num(self._scores.ravel())
        return float(np.partition(scores, -count)[-count]) if count <= len(scores) else 0.0

    def _same_predictions(self, box: Array, score: float, class_id: int) -> Array:
        """Return the indices of the CPU's predictions that could be this box."""
        if not 0 <= class_id < self._scores.shape[1]:
            return np.empty(0, int)
        near = np.flatnonzero(_are_near(self._boxes, box, self._tolerance.iou))
        cpu_scores = self._scores[near, class_id]
        allowed = self._tolerance.score_error_at(np.maximum(cpu_scores, score))
        return near[np.abs(cpu_scores - score) <= allowed]

    def _any_has_extras(self, predictions: Array, extras: Array) -> bool:
        """Compare further values. Their units differ, so each is scaled by its spread."""
        errors = np.abs(self._extras[predictions] - extras.ravel()) / self._extra_spread
        return bool((errors.mean(1) <= 1 - self._tolerance.iou).any())


def _describe(box: Array, score: float, class_id: int) -> str:
    corners = ", ".join(f"{coordinate:.0f}" for coordinate in box)
    return f"box of class {class_id} with score {score:.3g} at ({corners})"


def _are_near(boxes: Array, box: Array, iou: float) -> Array:
    is_close = np.abs(boxes - box).max(1) <= _NEAR_CORNER_PIXELS
    return np.asarray(is_close | (pairwise_iou(boxes, box[None])[:, 0] > iou))
