"""Compute COCO's average precision (AP) with hotcoco, on ordinary and on very crowded images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_deploy.core.results import Detections
from yolo_deploy.core.spec import MAX_DETECTIONS
from yolo_deploy.io.datasets.dataset import BOXES, KEYPOINTS, Annotation, Dataset

METRICS = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")
COCO_MAX_DET = 100
"""COCO's maxDets: how many detections of one class in one image count towards AP."""
_COCO_KEYPOINT_MAX_DET = 20

# False positives can outscore true ones, so an image needs more detections than it has objects.
_DETECTIONS_PER_OBJECT = 3
OBJECTS_PER_PART = 100
_MIN_MATCH_IOU = 0.49  # COCO's lowest IoU threshold is 0.5, and this leaves room for rounding.


@dataclass(frozen=True)
class Scores:
    """AP figures, from 0 to 100. An object size or a class that has no objects has no AP."""

    overall: dict[str, float | None]
    by_class: dict[int, float]
    max_det: int
    """The maxDets that these scores were computed with."""

    @classmethod
    def of(cls, evaluation: Any) -> "Scores":
        """Return the scores of a COCOeval that has matched its detections."""
        evaluation.accumulate()
        params = evaluation.params
        # The axes are IoU threshold (0.5 to 0.95), recall, class and object size ("all" is first).
        precision = np.asarray(evaluation.eval["precision"])[..., -1]
        any_size, *by_size = np.moveaxis(precision, -1, 0)
        # COCO has no small objects among those with keypoints.
        names = ("ap", "ap50", "ap75", *(f"ap_{size}" for size in params.areaRngLbl[1:]))
        overall = map(_mean_percent, (any_size, any_size[0], any_size[5], *by_size))
        by_class = zip(params.catIds, map(_mean_percent, np.moveaxis(any_size, -1, 0)), strict=True)
        return cls(
            dict.fromkeys(METRICS) | dict(zip(names, overall, strict=True)),
            {class_id: score for class_id, score in by_class if score is not None},
            params.maxDets[-1],
        )

    @property
    def ap(self) -> float:
        return self.overall["ap"] or 0.0


def detections_needed(dataset: Dataset) -> int:
    """Return how many detections a detector must keep in each image to be scored on a dataset.

    This is YOLO's usual 300, or more if some image has over 100 objects.
    """
    max_objects = _max_object_count(sample.objects for sample in dataset.samples)
    return min(_DETECTIONS_PER_OBJECT * max(max_objects, COCO_MAX_DET), MAX_DETECTIONS)


def coco_max_det(iou_type: str) -> int:
    return _COCO_KEYPOINT_MAX_DET if iou_type == KEYPOINTS else COCO_MAX_DET


def max_det_for(annotations: Iterable[Sequence[Annotation]], iou_type: str = BOXES) -> int:
    """Return maxDets for these images' objects: COCO's, unless an image has more than that."""
    max_objects, usual = _max_object_count(annotations), coco_max_det(iou_type)
    return usual if max_objects <= usual else _DETECTIONS_PER_OBJECT * max_objects


def max_det_note(max_det: int, usual: int = COCO_MAX_DET) -> str:
    return (
        f"An image has over {usual} objects, so AP counts up to {max_det:,} detections of a "
        f"class in each image (maxDets), in place of COCO's {usual}."
    )


def average_precision(
    predictions: Sequence[Detections],
    annotations: Sequence[Sequence[Annotation]],
    classes: dict[int, int],
) -> Scores:
    """Score each image's detections against its objects.

    `classes` maps the model's classes to the dataset's. Other classes are not scored.
    """
    import hotcoco

    scored = set(classes.values())
    annotations = [
        [annotation for annotation in objects if annotation.class_id in scored]
        for objects in annotations
    ]
    max_det = max_det_for(annotations)
    results = [_result_rows(detections, classes) for detections in predictions]
    if max_det > COCO_MAX_DET:
        results, annotations = _split_crowded_images(results, annotations, max_det)
    rows = np.concatenate([np.insert(r, 0, i, axis=1) for i, r in enumerate(results)])
    ground_truth = hotcoco.COCO(_as_coco(annotations, sorted(scored)))
    evaluation = hotcoco.COCOeval(ground_truth, ground_truth.load_res(rows), "bbox")
    evaluation.params.maxDets = [max_det]
    evaluation.evaluate()
    return Scores.of(evaluation)


def _max_object_count(annotations: Iterable[Sequence[Annotation]]) -> int:
    return max(map(len, annotations), default=0)


def _mean_percent(precision: NDArray[Any]) -> float | None:
    """Return the mean precision. The evaluator writes -1 where there are no objects."""
    known = precision[precision >= 0]
    return 100 * float(known.mean()) if known.size else None


def _split_crowded_images(
    results: Sequence[NDArray[Any]], annotations: Sequence[Sequence[Annotation]], max_det: int
) -> tuple[list[NDArray[Any]], list[Sequence[Annotation]]]:
    """Replace each crowded image by several small ones that give the same AP.

    COCO's evaluator compares every detection in an image with every object of its class, which
    takes quadratic time and memory. Boxes that barely overlap cannot affect each other's match, so
    they can be scored as if they were in separate images.
    """
    # COCO breaks ties between scores by the order of the images, which splitting would change.
    # Each score is therefore replaced by one that encodes its rank.
    scores = np.concatenate([result[:, 4] for result in results])
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    starts = np.cumsum([len(result) for result in results[:-1]], dtype=int)
    result_parts, annotation_parts = list[NDArray[Any]](), list[Sequence[Annotation]]()
    for result, image_ranks, objects in zip(
        results, np.split(ranks, starts), annotations, strict=True
    ):
        result[:, 4] = 1 - image_ranks / max(len(ranks), 1)
        if len(objects) <= OBJECTS_PER_PART:
            result_parts.append(result)
            annotation_parts.append(objects)
            continue
        # maxDets limits the whole image, so it is applied before the split.
        result = result[np.argsort(image_ranks)]
        by_class = (
            np.flatnonzero(result[:, 5] == class_id) for class_id in np.unique(result[:, 5])
        )
        result = result[[row for rows in by_class for row in rows[:max_det]]]
        boxes, are_crowds = ([t.xywh for t in objects], [t.is_crowd for t in objects])
        object_parts, detection_parts = partition_crowded_image(
            np.array(boxes, float), np.array(are_crowds), result[:, :4]
        )
        for part in np.union1d(object_parts, detection_parts):
            result_parts.append(result[detection_parts == part])
            annotation_parts.append(
                [objects[i] for i in np.flatnonzero(object_parts == part).tolist()]
            )
    return result_parts, annotation_parts


def _as_coco(annotations: Sequence[Sequence[Annotation]], scored: list[int]) -> dict[str, Any]:
    """Return the annotations as the content of a COCO annotations file."""
    objects = [
        {
            "image_id": image_id,
            "category_id": annotation.class_id,
            "bbox": list(annotation.xywh),
            "area": annotation.area or annotation.xywh[2] * annotation.xywh[3],
            "iscrowd": int(annotation.is_crowd),
        }
        for image_id, in_image in enumerate(annotations)
        for annotation in in_image
    ]
    return {
        "images": [{"id": i, "width": 0, "height": 0} for i in range(len(annotations))],
        "categories": [{"id": i, "name": str(i)} for i in scored],
        "annotations": [{"id": i, **entry} for i, entry in enumerate(objects, 1)],
    }


def _result_rows(detections: Detections, classes: dict[int, int]) -> NDArray[Any]:
    """Return rows of left, top, width, height, score and the dataset's class."""
    class_ids = [classes.get(class_id, -1) for class_id in detections.class_id.tolist()]
    corner, opposite = np.split(detections.xyxy.astype(float), 2, axis=1)
    rows = np.column_stack([corner, opposite - corner, detections.confidence, class_ids])
    return np.asarray(rows[rows[:, -1] >= 0])


def partition_crowded_image(
    objects: NDArray[Any], are_crowds: NDArray[Any], detections: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Split a crowded image's boxes into parts that can be scored separately.

    Return the part index of each object and of each detection. Boxes are rows of left, top, width
    and height. A detection is in the same part as every object that it could match.
    """
    # This is a union-find forest over the objects and then the detections.
    group = [*range(len(objects) + len(detections))]

    def root(box: int) -> int:
        while group[box] != box:
            group[box] = group[group[box]]
            box = group[box]
        return box

    # An object contains the centre of any detection that matches it, so sorting the centres
    # finds the candidates.
    centres = detections[:, :2] + detections[:, 2:] / 2
    orders = np.argsort(centres, axis=0).T
    sorted_centres = [centres[order, axis] for axis, order in enumerate(orders)]
    for index, (box, is_crowd) in enumerate(zip(objects, are_crowds, strict=True)):
        start, end = box[:2], box[:2] + box[2:]
        strips = (
            order[np.searchsorted(axis_centres, low) : np.searchsorted(axis_centres, high, "right")]
            for order, axis_centres, low, high in zip(
                orders, sorted_centres, start, end, strict=True
            )
        )
        candidates = min(strips, key=len)
        corner, size = detections[candidates, :2], detections[candidates, 2:]
        intersection = (np.minimum(end, corner + size) - np.maximum(start, corner)).clip(0).prod(1)
        union = size.prod(1) + (0 if is_crowd else box[2:].prod() - intersection)
        for detection in candidates[intersection > _MIN_MATCH_IOU * union].tolist():
            group[root(len(objects) + detection)] = root(index)
    # Groups are assigned to parts round-robin, so that the parts are of about the same size.
    groups = np.unique([*map(root, range(len(group)))], return_inverse=True)[1]
    parts = groups % (len(objects) // OBJECTS_PER_PART + 1)
    return parts[: len(objects)], parts[len(objects) :]
