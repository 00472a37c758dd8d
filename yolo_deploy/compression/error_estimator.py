"""How far a quantized network strays from the FP32 one, in points of AP. It needs no labels.

A trained detector's score is near the chance that the box is right. Noise in that score then costs
AP in proportion to its square, and so does noise in the box. Scores are compared before NMS,
because which of two near-equal boxes NMS keeps is large noise that costs nothing.

A classifier is judged as a detector of one fixed box, and its points are those of top-1.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import onnx_ir as ir

from yolo_deploy.compression.inputs import Inputs
from yolo_deploy.core.errors import Int8RefusedError
from yolo_deploy.core.results import Array, pairwise_iou
from yolo_deploy.core.spec import INPUT, ModelSpec, task_of
from yolo_deploy.graph.passes.cpu import tune_for_cpu
from yolo_deploy.graph.passes.mish import algebraic_mish
from yolo_deploy.graph.passes.qdq import Calibration, insert_qdq
from yolo_deploy.graph.postprocess.dynamic import append_dynamic_postprocess
from yolo_deploy.graph.postprocess.standalone import append_decode
from yolo_deploy.graph.sessions import open_session

Form = Literal["TensorRT", "CPU"]
FORMS: tuple[Form, ...] = ("TensorRT", "CPU")

# The share of AP lost for each unit of squared error. docs/precision.md says where they come from.
SCORE_COST, BOX_COST = 2.0, 20.0
AP_FOR_EACH_UNIT_OF_CONFIDENCE = 80.0
WORST_BOX_ERROR = 0.05  # A box this far off is lost, and cannot be lost twice.
RECALL_LEVELS = (0.25, 0.5)
MIN_OBJECTS = 10


class ErrorEstimator:
    """It sees the images mirrored, so that they are not the ones the scales were fitted to."""

    def __init__(
        self, network: ir.Model, spec: ModelSpec, calibration: Calibration, inputs: Inputs
    ) -> None:
        self._network, self._spec = network, spec
        self._calibration, self._inputs = calibration, inputs
        self._everything = range(len(inputs))
        for index, (boxes, scores) in enumerate(self._decode((), "CPU", self._everything)):
            positions = np.flatnonzero(scores > spec.scoring_thresholds.confidence / 10)
            best = scores.max(1)
            slots = np.flatnonzero(best > spec.scoring_thresholds.confidence)
            kept = (positions, scores.ravel()[positions], slots, best[slots], boxes[slots])
            np.savez(inputs.folder / f"reference{index}.npz", *kept)
        self._detections = list(self._detect((), "CPU"))
        self._drops: dict[tuple[frozenset[str], Form], float] = {}
        scores = np.concatenate([found[1] for found in self._detections])
        self.objects = int((scores > RECALL_LEVELS[0]).sum())
        # A surer model has more AP to lose.
        self._ap = AP_FOR_EACH_UNIT_OF_CONFIDENCE * scores @ scores / max(scores.sum(), 1e-9)

    def require_evidence(self, split: str, option: str) -> None:
        if self.objects < MIN_OBJECTS:
            raise Int8RefusedError(
                f"the model finds {self.objects} objects in the {len(self._inputs)} {split} "
                f"images, and judging INT8 takes at least {MIN_OBJECTS}. Give {option} more "
                "images that show its classes."
            )

    def ap_drop(self, layers: Collection[str], form: Form) -> float:
        if (key := (frozenset(layers), form)) not in self._drops:
            self._drops[key] = self.ap_drop_on(self._everything, layers, form)
        return self._drops[key]

    def ap_drop_on(self, images: Sequence[int], layers: Collection[str], form: Form) -> float:
        cost = expected_objects = 0.0
        for index, (boxes, scores) in zip(images, self._decode(layers, form, images), strict=True):
            with np.load(self._inputs.folder / f"reference{index}.npz") as stored:
                positions, true_scores, slots, weights, true_boxes = stored.values()
            errors = scores.ravel()
            errors[positions] -= true_scores
            sides = np.tile(np.maximum(true_boxes[:, 2:] - true_boxes[:, :2], 1), 2)
            box_errors = np.fmin(((boxes[slots] - true_boxes) / sides) ** 2, WORST_BOX_ERROR)
            cost += (
                SCORE_COST * np.square(errors).sum()
                + BOX_COST * (weights * box_errors.mean(1)).sum()
            )
            expected_objects += weights.sum()
        return float(self._ap * np.fmin(cost / max(expected_objects, 1e-9), 1))

    def recall(self, layers: Collection[str], form: Form) -> dict[float, float | None]:
        """Of the FP32 model's boxes above each confidence, the share that are still above it."""
        found, total = np.zeros((2, len(RECALL_LEVELS)))
        for truth, result in zip(self._detections, self._detect(layers, form), strict=True):
            same = (truth[2][:, None] == result[2]) & (pairwise_iou(truth[0], result[0]) > 0.5)
            best = np.where(same, result[1], 0).max(1, initial=0)
            found += (np.minimum(best, truth[1])[:, None] > RECALL_LEVELS).sum(0)
            total += (truth[1][:, None] > RECALL_LEVELS).sum(0)
        shares = (float(n / of) if of else None for n, of in zip(found, total, strict=True))
        return dict(zip(RECALL_LEVELS, shares, strict=True))

    def runnable(self, layers: Collection[str], form: Form) -> ir.Model:
        model = self._network.clone()
        if layers:
            insert_qdq(model, layers, self._calibration)
        # TensorRT's form is the file's own graph, whose Q/DQ nodes ONNX Runtime simulates here.
        (tune_for_cpu if form == "CPU" else algebraic_mish)(model)
        return model

    def _pixels(self, index: int) -> dict[str, Array]:
        return {INPUT: np.ascontiguousarray(self._inputs.one(index)[..., ::-1])}

    def _decode(
        self, layers: Collection[str], form: Form, images: Iterable[int]
    ) -> Iterable[list[Array]]:
        append_decode(model := self.runnable(layers, form), self._spec)
        session = open_session(model)
        for index in images:
            yield [values[0] for values in session.run(None, self._pixels(index))]

    def _detect(self, layers: Collection[str], form: Form) -> Iterable[Sequence[Array]]:
        # `recall` compares every pair of boxes, so their number must be bounded.
        spec = replace(self._spec.with_fixed_rows(), thresholds=self._spec.scoring_thresholds)
        append_dynamic_postprocess(model := self.runnable(layers, form), spec)
        session = open_session(model)
        for index in self._everything:
            outputs = zip(spec.output_names, session.run(None, self._pixels(index)), strict=True)
            yield task_of(spec).objects({name: values[0] for name, values in outputs})
