"""Oriented bounding boxes: a rotated box, a score and a class for each object."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from yolo_deploy.core.results import Detections, rotated_corners
from yolo_deploy.core.spec import ModelSpec, Output, Thresholds
from yolo_deploy.graph.ops import Op, SelectBoxes, Value, slice_last_axis
from yolo_deploy.io.images.device import DeviceImage
from yolo_deploy.io.images.preprocessing import LetterboxTransform
from yolo_deploy.io.images.reading import Image
from yolo_deploy.tasks.base import ImageOutputs
from yolo_deploy.tasks.detect import Detect

ROTATED_BOXES = "det_xywhr"


class Obb(Detect):
    """Its heads decode to rotated boxes. `det_boxes` has the upright box around each."""

    name, model_noun, iou_type = "obb", "rotated-box model", "obb"

    def outputs(self, spec: ModelSpec) -> tuple[Output, ...]:
        rotated = Output(ROTATED_BOXES, "float32", (spec.rows, 5), per_box=True)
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
        xywhr = (outputs[ROTATED_BOXES][: len(found)] - (left, top, 0, 0, 0)) * scale
        corners = rotated_corners(xywhr).clip(0, (width, height))
        xyxy = np.hstack([corners.min(1), corners.max(1)])
        return replace(found, xyxy=xyxy.astype(np.float32), xywhr=xywhr.astype(np.float32))


def _upright_boxes(op: Op, xywhr: Value) -> Value:
    """Return the corners of the smallest upright box around each rotated one."""
    centre, angle = slice_last_axis(op, xywhr, 0, 2), slice_last_axis(op, xywhr, 4, 5)
    size, swapped = slice_last_axis(op, xywhr, 2, 4), slice_last_axis(op, xywhr, 3, 1, -1)
    extent = op.Add(op.Abs(op.Mul(size, op.Cos(angle))), op.Abs(op.Mul(swapped, op.Sin(angle))))
    half = op.Mul(extent, 0.5)
    return op.Concat(op.Sub(centre, half), op.Add(centre, half), axis=-1)


TASK = Obb()
