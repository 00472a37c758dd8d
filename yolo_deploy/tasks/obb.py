"""Oriented bounding boxes: a rotated box, a score and a class for each object."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from yolo_deploy.core.results import Array, Detections, rotated_corners
from yolo_deploy.core.spec import ModelSpec, Output, Thresholds
from yolo_deploy.graph.ops import Op, SelectBoxes, Value, slice_last_axis
from yolo_deploy.io.images.device import DeviceImage
from yolo_deploy.io.images.preprocessing import LetterboxTransform
from yolo_deploy.io.images.reading import Image
from yolo_deploy.tasks.base import ImageOutputs
from yolo_deploy.tasks.detect import Detect

XYWHR_OUTPUT = "det_xywhr"
# For an upright box, this makes a small error cost what it costs a detector.
_AP_PER_DISTANCE = 7.0


class Obb(Detect):
    """Its heads decode to rotated boxes. `det_boxes` has the upright box around each."""

    name, model_noun = "obb", "rotated-box model"
    metric, iou_type = "OBB AP", "obb"

    def outputs(self, spec: ModelSpec) -> tuple[Output, ...]:
        rotated = Output(XYWHR_OUTPUT, "float32", (spec.rows, 5), per_box=True)
        return (*super().outputs(spec), rotated)

    def postprocess(
        self, op: Op, network_outputs: Sequence[Value], select_boxes: SelectBoxes, spec: ModelSpec
    ) -> Sequence[Value]:
        kept = select_boxes(with_indices=False)
        return kept.counts, _upright_boxes(op, kept.boxes), kept.scores, kept.classes, kept.boxes

    def predictions(
        self, op: Op, network_outputs: Sequence[Value], spec: ModelSpec
    ) -> Sequence[Value]:
        xywhr, scores = super().predictions(op, network_outputs, spec)
        return _upright_boxes(op, xywhr), scores, xywhr

    def result(
        self,
        outputs: ImageOutputs,
        image: Image | DeviceImage,
        spec: ModelSpec,
        thresholds: Thresholds,
    ) -> Detections:
        """Return the boxes as Ultralytics does, which neither clips nor regularizes `xywhr`."""
        found = super().result(outputs, image, spec, thresholds)
        width, height, left, top, resized_width, resized_height = LetterboxTransform.of(image, spec)
        scale = (*2 * (width / resized_width, height / resized_height), 1)
        xywhr = (outputs[XYWHR_OUTPUT][: len(found)] - (left, top, 0, 0, 0)) * scale
        corners = rotated_corners(xywhr).clip(0, (width, height))
        xyxy = np.hstack([corners.min(1), corners.max(1)])
        return replace(found, xyxy=xyxy.astype(np.float32), xywhr=xywhr.astype(np.float32))

    def similarity(self, first: Detections, second: Detections) -> Array:
        """Return ProbIoU, which is the same for every way of writing one rotated box."""
        assert first.xywhr is not None and second.xywhr is not None
        return 1 - np.sqrt(-np.expm1(-_bhattacharyya_distance(first.xywhr, second.xywhr)))

    def details(self, predictions: Sequence[Array], rows: Array, boxes: Array) -> Array:
        return predictions[2][rows]

    def detail_costs(self, expected: Array, found: Array, boxes: Array) -> Array:
        return _AP_PER_DISTANCE * _bhattacharyya_distance(expected, found)


def _bhattacharyya_distance(first: Array, second: Array) -> Array:
    """Return the distance within each pair of rotated boxes, taken as Gaussians."""

    def covariances(xywhr: Array) -> Array:
        corners = rotated_corners(xywhr.astype(float)) - xywhr[:, None, :2]
        # A pixel's own variance is added, so that a box with no width has an inverse.
        return (corners.transpose(0, 2, 1) @ corners + np.eye(2)) / 12

    a, b, shift = covariances(first), covariances(second), (first - second)[:, :2, None]
    mean = (a + b) / 2
    apart = (shift * np.linalg.solve(mean, shift)).sum((1, 2)) / 8
    unlike = np.log(np.linalg.det(mean) / np.sqrt(np.linalg.det(a) * np.linalg.det(b))) / 2
    return np.maximum(apart + unlike, 0)


def _upright_boxes(op: Op, xywhr: Value) -> Value:
    """Return the corners of the smallest upright box around each rotated one."""
    centre, angle = slice_last_axis(op, xywhr, 0, 2), slice_last_axis(op, xywhr, 4, 5)
    size, swapped = slice_last_axis(op, xywhr, 2, 4), slice_last_axis(op, xywhr, 3, 1, -1)
    extent = op.Add(op.Abs(op.Mul(size, op.Cos(angle))), op.Abs(op.Mul(swapped, op.Sin(angle))))
    half = op.Mul(extent, 0.5)
    return op.Concat(op.Sub(centre, half), op.Add(centre, half), axis=-1)


TASK = Obb()
