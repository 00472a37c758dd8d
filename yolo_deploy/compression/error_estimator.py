"""Estimate how many points of AP a quantized network loses against FP32, without any labels.

A trained detector's score is close to the probability that the box is right. Noise in that score
then costs AP in proportion to its square, and so does noise in the box. Scores are compared before
NMS, because NMS may keep either of two near-equal boxes, which looks like a large error but costs
no AP.

Masks, keypoints and rotated boxes have errors of their own, and their task says how much AP those
cost. The estimate is then the larger of the losses in the boxes' AP and in the task's.

A classifier is treated as a detector of one fixed box, and its loss is in points of top-1.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import onnx_ir as ir

from yolo_deploy.compression.inputs import CalibrationInputs
from yolo_deploy.core.errors import Int8RefusedError
from yolo_deploy.core.results import Array, pairwise_iou
from yolo_deploy.core.spec import INPUT, ModelSpec, task_of
from yolo_deploy.graph.passes.cpu import tune_for_cpu
from yolo_deploy.graph.passes.mish import algebraic_mish
from yolo_deploy.graph.passes.qdq import Calibration, insert_qdq
from yolo_deploy.graph.postprocess.dynamic import append_dynamic_postprocess
from yolo_deploy.graph.postprocess.standalone import append_decode
from yolo_deploy.graph.sessions import open_session

Runtime = Literal["TensorRT", "CPU"]
"""One INT8 file serves both runtimes, which quantize activations differently."""
RUNTIMES: tuple[Runtime, ...] = ("TensorRT", "CPU")

# These are the fractions of AP lost per unit of squared error. docs/precision.md explains them.
SCORE_COST, BOX_COST = 2.0, 20.0
AP_PER_CONFIDENCE = 80.0
WORST_BOX_ERROR = 0.05  # A box this far off is already a miss, so more error costs nothing.
RECALL_LEVELS = (0.25, 0.5)
MIN_OBJECTS = 10
DETAILED_PREDICTIONS = 32  # Masks are slow to compare, so each image gives a sample of this size.


class ErrorEstimator:
    """Runs the FP32 network once, and compares quantized versions with those results.

    It mirrors the images, so that they differ from those that the ranges were calibrated on.
    """

    def __init__(
        self,
        network: ir.Model,
        spec: ModelSpec,
        calibration: Calibration,
        inputs: CalibrationInputs,
    ) -> None:
        self._network, self._spec = network, spec
        self._calibration, self._inputs = calibration, inputs
        self._all_images = range(len(inputs))
        self._task = task_of(spec)
        self._fp32_queries: dict[int, list[Array]] = {}
        for index, predictions in enumerate(self._decode((), "CPU", self._all_images)):
            boxes, scores, *_ = predictions
            positions = np.flatnonzero(scores > spec.scoring_thresholds.confidence / 10)
            best = scores.max(1)
            indices = np.flatnonzero(best > spec.scoring_thresholds.confidence)
            kept = (positions, scores.ravel()[positions], indices, best[indices], boxes[indices])
            sample = _weighted_sample(best[indices], DETAILED_PREDICTIONS)
            details = self._task.details(predictions, indices[sample], boxes[indices[sample]])
            np.savez(inputs.folder / f"reference{index}.npz", *kept, sample, details)
        self._fp32_detections = list(self._detect((), "CPU"))
        self._drops: dict[tuple[frozenset[str], Runtime], float] = {}
        scores = np.concatenate([found[1] for found in self._fp32_detections])
        self.objects = int((scores > RECALL_LEVELS[0]).sum())
        # A more confident model has more AP to lose.
        self._estimated_fp32_ap = AP_PER_CONFIDENCE * scores @ scores / max(scores.sum(), 1e-9)

    def set_calibration(self, calibration: Calibration) -> None:
        """Use other INT8 weights and ranges from now on. The FP32 results are kept."""
        self._calibration, self._drops = calibration, {}

    def require_objects(self, split: str, argument: str) -> None:
        """Raise if the images have too few objects. `argument` is the parameter that gave them."""
        if self.objects < MIN_OBJECTS:
            raise Int8RefusedError(
                f"the model finds {self.objects} objects in the {len(self._inputs)} {split} "
                f"images, and estimating INT8's error takes at least {MIN_OBJECTS}. Give "
                f"`{argument}=` more images that show its classes."
            )

    def ap_drop(self, layers: Collection[str], runtime: Runtime) -> float:
        """Return the estimated drop in AP with these layers in INT8."""
        if (key := (frozenset(layers), runtime)) not in self._drops:
            self._drops[key] = self.ap_drop_on(self._all_images, layers, runtime)
        return self._drops[key]

    def ap_drop_on(self, images: Sequence[int], layers: Collection[str], runtime: Runtime) -> float:
        """Return the estimated drop in AP on the images with these indices."""
        score_cost = box_cost = task_cost = expected_objects = 0.0
        for index, predictions in zip(images, self._decode(layers, runtime, images), strict=True):
            boxes, scores, *_ = predictions
            with np.load(self._inputs.folder / f"reference{index}.npz") as stored:
                positions, true_scores, indices, weights, true_boxes, sample, details = (
                    stored.values()
                )
            errors = scores.ravel()
            errors[positions] -= true_scores
            score_cost += SCORE_COST * np.square(errors).sum()
            box_cost += BOX_COST * weights @ _box_errors(true_boxes, boxes[indices])
            if details.size:
                found = self._task.details(predictions, indices[sample], true_boxes[sample])
                costs = self._task.detail_costs(details, found, true_boxes[sample])
                task_cost += weights.sum() * np.fmin(costs, 1).mean()
            expected_objects += weights.sum()
        cost = score_cost + max(box_cost, task_cost)
        return float(self._estimated_fp32_ap * np.fmin(cost / max(expected_objects, 1e-9), 1))

    def recall(self, layers: Collection[str], runtime: Runtime) -> dict[float, float | None]:
        """Return the fraction of the FP32 boxes above each confidence that INT8 keeps above it."""
        found, total = np.zeros((2, len(RECALL_LEVELS)))
        for expected, result in zip(
            self._fp32_detections, self._detect(layers, runtime), strict=True
        ):
            same = (expected[2][:, None] == result[2]) & (
                pairwise_iou(expected[0], result[0]) > 0.5
            )
            best = np.where(same, result[1], 0).max(1, initial=0)
            found += (np.minimum(best, expected[1])[:, None] > RECALL_LEVELS).sum(0)
            total += (expected[1][:, None] > RECALL_LEVELS).sum(0)
        shares = (
            float(n / expected_count) if expected_count else None
            for n, expected_count in zip(found, total, strict=True)
        )
        return dict(zip(RECALL_LEVELS, shares, strict=True))

    def quantized_model(self, layers: Collection[str], runtime: Runtime) -> ir.Model:
        """Return a copy of the network with these layers in INT8, ready for ONNX Runtime."""
        model = self._network.clone()
        if layers:
            insert_qdq(model, layers, self._calibration)
        # TensorRT runs the file's own graph, whose Q/DQ nodes ONNX Runtime simulates here.
        (tune_for_cpu if runtime == "CPU" else algebraic_mish)(model)
        return model

    def _mirrored_input(self, index: int) -> dict[str, Array]:
        return {INPUT: np.ascontiguousarray(self._inputs.load(index)[..., ::-1])}

    def _decode(
        self, layers: Collection[str], runtime: Runtime, images: Iterable[int]
    ) -> Iterable[list[Array]]:
        """Yield each image's predictions before NMS."""
        append_decode(model := self.quantized_model(layers, runtime), self._spec)
        session = open_session(model)
        for index in images:
            predictions = [values[0] for values in session.run(None, self._mirrored_input(index))]
            if any(head.decoder.has_queries for head in self._spec.heads):
                order = _query_order(self._fp32_queries.setdefault(index, predictions), predictions)
                predictions = [values[order] for values in predictions]
            yield predictions

    def _detect(self, layers: Collection[str], runtime: Runtime) -> Iterable[Sequence[Array]]:
        """Yield each image's boxes, scores and classes after NMS."""
        # `recall` compares every pair of boxes, so their number must be bounded.
        spec = replace(self._spec.with_fixed_rows(), thresholds=self._spec.scoring_thresholds)
        append_dynamic_postprocess(model := self.quantized_model(layers, runtime), spec)
        session = open_session(model)
        for index in self._all_images:
            outputs = zip(
                spec.output_names, session.run(None, self._mirrored_input(index)), strict=True
            )
            yield self._task.objects({name: values[0] for name, values in outputs})


def _query_order(expected: Sequence[Array], found: Sequence[Array]) -> Array:
    """Match a DETR's queries one to one with its FP32 queries, since rounding reorders them.

    The best-scoring FP32 queries choose first, and each takes the one that would cost least.
    """
    (true_boxes, true_scores), (boxes, scores) = expected, found
    weights = true_scores.max(1)
    costs = SCORE_COST * (np.square(scores).sum(1) - 2 * true_scores @ scores.T)
    costs += BOX_COST * weights[:, None] * _box_errors(true_boxes[:, None], boxes)
    costs, order = np.nan_to_num(costs), np.empty(len(boxes), int)
    for query in np.argsort(-weights, kind="stable"):
        order[query] = costs[query].argmin()
        costs[:, order[query]] = np.inf
    return order


def _box_errors(expected: Array, found: Array) -> Array:
    """Return the mean squared error of each box's edges, as a fraction of its sides."""
    sides = np.tile(np.maximum(expected[..., 2:] - expected[..., :2], 1), 2)
    return np.asarray(np.fmin(((found - expected) / sides) ** 2, WORST_BOX_ERROR).mean(-1))


def _weighted_sample(weights: Array, count: int) -> Array:
    """Return `count` positions, each repeated in proportion to its weight, or none if empty."""
    steps = (np.arange(count if len(weights) else 0) + 0.5) / count
    return np.asarray(np.searchsorted(np.cumsum(weights), steps * weights.sum()))
