"""Read the mask, the keypoints or the rotated box of a COCO annotation.

A ValueError says what is wrong with the field, in words that follow the annotation's name.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from yolo_deploy.core.results import rotated_corners
from yolo_deploy.io.datasets.dataset import (
    BOXES,
    KEYPOINTS,
    MASKS,
    MAX_COORDINATE,
    ROTATED_BOXES,
    Annotation,
    Rle,
)


def with_shape(box: Annotation, entry: Mapping[str, Any], iou_type: str) -> Annotation:
    """Add what `iou_type` compares to an annotation's box, if its entry in the file has that."""
    if iou_type == KEYPOINTS:
        keypoints = _numbers(entry.get("keypoints") or [], "keypoints")
        if len(keypoints) % 3:
            raise ValueError(
                f"needs x, y and visibility for each keypoint, but has {len(keypoints)} values"
            )
        return replace(box, keypoints=keypoints)
    if iou_type == ROTATED_BOXES and (xywhr := _rotated_box(box, entry)):
        corners = rotated_corners(np.array([xywhr]))
        return replace(box, polygons=(tuple(corners.ravel().tolist()),))
    segmentation = entry.get("segmentation")
    if iou_type == BOXES or not segmentation:
        return box
    if isinstance(segmentation, dict):
        return replace(box, rle=_rle(segmentation)) if iou_type == MASKS else box
    return replace(box, polygons=_polygons(segmentation))


def _numbers(values: Any, field: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, values))
        if isinstance(values, list) and all(abs(each) <= MAX_COORDINATE for each in numbers):
            return numbers
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"needs a list of coordinates in pixels as its {field}, not {values!r:.50}")


def _rotated_box(box: Annotation, entry: Mapping[str, Any]) -> tuple[float, ...]:
    """Return the centre, the size and the clockwise angle in radians, if the entry has an angle."""
    if entry.get("obb"):
        if len(xywhr := _numbers(entry["obb"], "obb")) != 5 or min(xywhr[2:4]) < 0:
            raise ValueError(
                f"needs an obb of centre x, centre y, width, height and radians, not {[*xywhr]}"
            )
        return xywhr
    # CVAT writes the box as it was before its rotation, which is in degrees.
    attributes = entry.get("attributes")
    if isinstance(attributes, dict) and "rotation" in attributes and not entry.get("segmentation"):
        left, top, width, height = _numbers([*box.xywh], "bbox")
        (degrees,) = _numbers([attributes["rotation"]], "rotation")
        return left + width / 2, top + height / 2, width, height, math.radians(degrees)
    return ()


def _polygons(segmentation: Any) -> tuple[tuple[float, ...], ...]:
    # Some tools leave out the outer list when there is one polygon.
    is_nested = isinstance(segmentation, list) and isinstance(segmentation[0], list)
    parts = segmentation if is_nested else [segmentation]
    polygons = [_numbers(part, "segmentation") for part in parts]
    if any(len(polygon) % 2 for polygon in polygons):
        raise ValueError("has a polygon with an odd number of coordinates")
    # A stray point or line covers no pixels.
    return tuple(polygon for polygon in polygons if len(polygon) >= 6)


def _rle(segmentation: Mapping[str, Any]) -> Rle:
    """Return a run-length encoding in its compressed form, whichever form it has."""
    from hotcoco import mask as coco_mask

    try:
        height, width = map(int, segmentation["size"])
        if isinstance(counts := segmentation["counts"], list):
            counts = [*map(int, counts)]
            if sum(counts) != height * width:
                raise ValueError(f"its runs cover {sum(counts)} of {height * width} pixels")
        rle = coco_mask.frPyObjects({"size": [height, width], "counts": counts}, height, width)
        coco_mask.area(rle)  # This decodes the runs, and so checks them.
    except KeyError as error:
        raise ValueError(f"has a run-length encoding with no {error} field") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"has a bad run-length encoding: {error}") from None
    return Rle(width, height, rle["counts"])
