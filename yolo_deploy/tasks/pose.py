"""Pose estimation: a box and its keypoints for each object.

The task's options are `keypoints`, their number; `values`, which is 3 if each has a score and
otherwise 2; and `scale` and `offset`. A keypoint lies at (scale * raw + cell + offset) * stride.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from yolo_deploy.core.results import Array, Detections
from yolo_deploy.core.spec import ModelSpec, Thresholds
from yolo_deploy.graph.heads.base import strides
from yolo_deploy.graph.ops import Op, Value, constant, slice_last_axis
from yolo_deploy.io.images.device import DeviceImage
from yolo_deploy.io.images.preprocessing import LetterboxTransform
from yolo_deploy.io.images.reading import Image
from yolo_deploy.tasks.base import ExtraChannels, ImageOutputs
from yolo_deploy.tasks.extra_channels import DetectWithExtras

KEYPOINTS_OUTPUT = "det_keypoints"
# AP averages over thresholds of OKS that span 0.5, so it falls about twice as fast as OKS does.
_AP_PER_OKS = 2.0


class Pose(DetectWithExtras):
    name, model_noun, result_noun = "pose", "pose model", "keypoints"
    metric, iou_type, reports_box_ap = "keypoint AP", "keypoints", True

    def extra_channels(self, spec: ModelSpec) -> ExtraChannels:
        options = spec.task_options
        shape = (options["keypoints"], options["values"])
        return ExtraChannels("keypoints", shape, (options["scale"], options["offset"]))

    def decode_extras(self, op: Op, raw: Value, indices: Value, spec: ModelSpec) -> Value:
        options, steps = spec.task_options, []
        for head in spec.heads:
            cells = np.indices((head.grid_height, head.grid_width))[::-1].reshape(2, -1).T
            scales = np.full_like(cells, options["scale"], float)
            steps.append(np.hstack([scales, cells + options["offset"]]) * (2 * strides(head, spec)))
        own = op.Gather(constant(op, np.vstack(steps)[:, None]), indices)
        scaled = op.Mul(slice_last_axis(op, raw, 0, 2), slice_last_axis(op, own, 0, 2))
        points = op.Add(scaled, slice_last_axis(op, own, 2, 4))
        if options["values"] == 2:
            return points
        return op.Concat(points, op.Sigmoid(slice_last_axis(op, raw, 2, 3)), axis=-1)

    def result(
        self,
        outputs: ImageOutputs,
        image: Image | DeviceImage,
        spec: ModelSpec,
        thresholds: Thresholds,
    ) -> Detections:
        found = super().result(outputs, image, spec, thresholds)
        rows = outputs[KEYPOINTS_OUTPUT][: len(found)]
        keypoints = np.ones((*rows.shape[:2], 3), np.float32)
        keypoints[..., :2] = LetterboxTransform.of(image, spec).to_source(rows[..., :2])
        keypoints[..., 2 : rows.shape[2]] = rows[..., 2:]
        return replace(found, keypoints=keypoints)

    def similarity(self, first: Detections, second: Detections) -> Array:
        assert first.keypoints is not None and second.keypoints is not None
        if first.keypoints.shape != second.keypoints.shape:
            return np.zeros(len(first))
        # Like an IoU, the root falls in proportion to a small error. OKS falls with its square.
        moved = np.sqrt(1 - _oks(first.keypoints, second.keypoints, first.xyxy)) / 2
        return 1 - np.maximum(moved, np.abs(first.keypoints - second.keypoints)[..., 2].mean(1))

    def details(self, predictions: Sequence[Array], rows: Array, boxes: Array) -> Array:
        return predictions[2][rows]

    def detail_costs(self, expected: Array, found: Array, boxes: Array) -> Array:
        return _AP_PER_OKS * (1 - _oks(expected, found, boxes))


def _oks(expected: Array, found: Array, boxes: Array) -> Array:
    """Return COCO's object keypoint similarity of each pair. A keypoint counts by its score."""
    from yolo_deploy.io.datasets.keypoints import AREA_OF_BOX, keypoint_sigmas

    areas = AREA_OF_BOX * np.maximum(boxes[:, 2:] - boxes[:, :2], 1).prod(1, keepdims=True)
    distances = np.square(found[..., :2] - expected[..., :2]).sum(2)
    similarities = np.exp(-distances / (8 * areas * np.square(keypoint_sigmas(found.shape[1]))))
    weights = expected[..., 2] + 1e-6 if expected.shape[2] == 3 else np.ones_like(distances)
    return np.minimum((weights * similarities).sum(1) / weights.sum(1), 1)


TASK = Pose()
