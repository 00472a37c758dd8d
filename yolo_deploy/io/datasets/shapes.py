"""Check that a dataset has the masks, keypoints or rotated boxes that a model is scored on."""

from dataclasses import replace
from typing import NamedTuple

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.datasets.dataset import BOXES, KEYPOINTS, MASKS, ROTATED_BOXES, Dataset


class _Wording(NamedTuple):
    plural: str
    formats: str
    without: str
    """What becomes of an object that has only a box."""


_WORDING = {
    MASKS: _Wording(
        "masks",
        "a COCO file with `segmentation`, or YOLO text with polygons",
        "Objects with no mask are ignored by mask AP",
    ),
    KEYPOINTS: _Wording(
        "keypoints",
        "a COCO file with `keypoints`, or a data.yaml with kpt_shape",
        "Objects with no keypoints are ignored by keypoint AP",
    ),
    ROTATED_BOXES: _Wording(
        "rotated boxes",
        "DOTA's labelTxt, YOLO text with four corners, or a COCO file with `obb` or polygons",
        "Objects with no rotated box count as upright",
    ),
}


def missing_shapes_error(source: object, iou_type: str) -> YoloDeployError:
    plural, formats, _ = _WORDING[iou_type]
    return YoloDeployError(
        f"{source} has no {plural}, which this model is scored on. Give {formats}."
    )


def require_shapes(dataset: Dataset, iou_type: str) -> Dataset:
    """Refuse a dataset with boxes alone, and add a note if only some objects lack a shape."""
    if iou_type == BOXES:
        return dataset
    if not any(each.has_shape for sample in dataset.samples for each in sample.objects):
        raise missing_shapes_error(dataset.source, iou_type)
    lacking = [s.path for s in dataset.samples for each in s.objects if not each.has_shape]
    if not lacking:
        return dataset
    note = f"{_WORDING[iou_type].without}: {len(lacking):,}, as in {lacking[0].name}."
    return replace(dataset, notes=(*dataset.notes, note))


def require_keypoint_count(dataset: Dataset, classes: set[int], count: int) -> None:
    """Refuse a dataset in which any of these classes has another number of keypoints."""
    for sample in dataset.samples:
        for each in sample.objects:
            if each.class_id in classes and len(each.keypoints) not in (0, 3 * count):
                raise YoloDeployError(
                    f"the model has {count} keypoints, but {dataset.source} has "
                    f"{len(each.keypoints) // 3} for {dataset.classes[each.class_id]!r} in "
                    f"{sample.path.name}. Give the labels that it was trained for."
                )
