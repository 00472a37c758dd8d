"""Compute the AP of masks, keypoints or rotated boxes with hotcoco, an image at a time."""

from collections.abc import Sequence
from typing import Any

import cv2
import hotcoco
import numpy as np

from yolo_deploy.core.results import Detections
from yolo_deploy.io.datasets.average_precision import Scores, max_det_for
from yolo_deploy.io.datasets.dataset import KEYPOINTS, ROTATED_BOXES, Annotation, Dataset
from yolo_deploy.io.datasets.keypoints import AREA_OF_BOX, keypoint_sigmas


class ShapeScorer:
    """Matches each image's detections as they come, so that no mask outlives its image.

    Args:
        dataset: The dataset, whose most crowded image decides maxDets.
        classes: The dataset's class for each of the model's. Other classes are not scored.
        iou_type: "segm", "keypoints" or "obb".
        keypoints: How many keypoints an object has.
    """

    def __init__(
        self, dataset: Dataset, classes: dict[int, int], iou_type: str, keypoints: int
    ) -> None:
        self._images = 0
        self._classes, self._iou_type, self._keypoints = classes, iou_type, keypoints
        self._scored = set(classes.values())
        objects = (self._scored_objects(sample.objects) for sample in dataset.samples)
        params = hotcoco.Params(iou_type)
        params.maxDets = [max_det_for(objects, iou_type)]
        if keypoints:
            params.kpt_oks_sigmas = [*dataset.keypoint_sigmas] or keypoint_sigmas(
                keypoints
            ).tolist()
        categories = [{"id": index, "name": str(index)} for index in sorted(self._scored)]
        self._evaluation = hotcoco.StreamingEval(categories, iou_type, params=params)

    def add(self, found: Detections, objects: Sequence[Annotation], size: tuple[int, int]) -> None:
        """Match the detections of an image of this height and width to its objects."""
        self._images += 1
        truths = [
            {"id": number, "image_id": self._images, **self._truth(each, size)}
            for number, each in enumerate(self._scored_objects(objects), 1)
        ]
        rows = enumerate(zip(found.class_id.tolist(), found.confidence.tolist(), strict=True))
        results = [
            {"image_id": self._images, "category_id": self._classes[class_id], "score": score}
            | self._found_shape(found, row)
            for row, (class_id, score) in rows
            if class_id in self._classes
        ]
        image = {"id": self._images, "height": size[0], "width": size[1]}
        self._evaluation.update([image], truths, results)

    def scores(self) -> Scores:
        return Scores.of(self._evaluation.finalize())

    def _scored_objects(self, objects: Sequence[Annotation]) -> list[Annotation]:
        return [each for each in objects if each.class_id in self._scored]

    def _found_shape(self, found: Detections, row: int) -> dict[str, Any]:
        """Return a result's shape with no box, so that its own area decides its size."""
        if found.mask is not None:
            return {"segmentation": found.mask.rle(row)}
        if found.keypoints is not None:
            return {"keypoints": found.keypoints[row].ravel().tolist()}
        assert found.xywhr is not None
        return {"obb": found.xywhr[row].tolist()}

    def _truth(self, each: Annotation, size: tuple[int, int]) -> dict[str, Any]:
        """Return an object as a COCO annotation."""
        truth = {"category_id": each.class_id, "bbox": [*each.xywh], "iscrowd": int(each.is_crowd)}
        if self._iou_type == KEYPOINTS:
            keypoints = [*each.keypoints] or [0.0] * 3 * self._keypoints
            return truth | {
                "keypoints": keypoints,
                "num_keypoints": sum(visibility > 0 for visibility in keypoints[2::3]),
                "area": each.area or AREA_OF_BOX * each.xywh[2] * each.xywh[3],
            }
        if self._iou_type == ROTATED_BOXES:
            xywhr = _smallest_rotated_box(each)
            return truth | {"obb": xywhr, "area": xywhr[2] * xywhr[3]}
        rle = self._mask(each, size)
        return truth | {
            "segmentation": rle,
            "area": each.area or hotcoco.mask.area(rle),
            # The box of an object with no mask is a region where a mask neither earns nor costs.
            "iscrowd": int(each.is_crowd or not each.has_shape),
        }

    def _mask(self, each: Annotation, size: tuple[int, int]) -> Any:
        if each.rle:
            return {"size": [*size], "counts": each.rle.counts}
        polygons = each.polygons or [_corners(each)]
        return hotcoco.mask.merge([hotcoco.mask.fr_poly(polygon, *size) for polygon in polygons])


def _corners(each: Annotation) -> tuple[float, ...]:
    left, top, width, height = each.xywh
    return left, top, left + width, top, left + width, top + height, left, top + height


def _smallest_rotated_box(each: Annotation) -> list[float]:
    """Return the rotated box around an object's corners, which need not form a rectangle."""
    points = np.concatenate(each.polygons or [_corners(each)], dtype=np.float32).reshape(-1, 2)
    centre, size, degrees = cv2.minAreaRect(points)
    return [*centre, *size, float(np.radians(degrees))]
