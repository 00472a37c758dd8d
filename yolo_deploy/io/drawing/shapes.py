"""Draw masks, keypoints and rotated boxes on an image, in place."""

from collections.abc import Sequence

import cv2
import numpy as np

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.masks import Masks
from yolo_deploy.core.results import VISIBLE_KEYPOINT_SCORE, Array
from yolo_deploy.io.drawing.colors import Color
from yolo_deploy.io.images.reading import Image

_MASK_OPACITY = 0.45
_FRACTION_BITS = 4  # OpenCV takes positions between pixels as fixed-point numbers.
_FARTHEST = 2**20  # A position must fit 32 bits with its fraction.

_LEFT, _RIGHT, _MIDDLE = (120, 255, 60), (40, 160, 255), (255, 230, 130)
# COCO's order is the nose, and then the left and the right eye, ear, shoulder, elbow, wrist, hip,
# knee and ankle.
_COCO_COLORS = (_MIDDLE, *8 * (_LEFT, _RIGHT))
_COCO_LIMBS = (
    *((0, 1), (1, 3), (3, 5), (5, 7), (7, 9), (5, 11), (11, 13), (13, 15)),
    *((0, 2), (2, 4), (4, 6), (6, 8), (8, 10), (6, 12), (12, 14), (14, 16)),
    *((5, 6), (11, 12)),
)


def draw_masks(canvas: Image, masks: Masks, colors: Sequence[Color], scale: float) -> None:
    """Tint each mask, and give it a pale outline that parts it from neighbours of its class."""
    if tuple(masks.image_size) != canvas.shape[:2]:
        (height, width), (mask_height, mask_width) = canvas.shape[:2], masks.image_size
        raise YoloDeployError(
            f"the masks are those of a {mask_width}x{mask_height} image, and this one is "
            f"{width}x{height}. Draw on the image that the detector was given, and resize it after."
        )
    outlines = []
    # Small objects usually lie on large ones, as a tie does on a person, so they are drawn last.
    for index in np.argsort(-masks.area, kind="stable").tolist():
        if not masks.crops[index].any():
            continue
        area, crop = canvas[masks.region(index)], masks.crops[index].astype(np.uint8)
        tint = np.c_[np.eye(3) * (1 - _MASK_OPACITY), np.multiply(colors[index], _MASK_OPACITY)]
        cv2.copyTo(cv2.transform(area, tint), crop, area)
        origin = masks.origins[index].tolist()
        edges, _ = cv2.findContours(crop, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=origin)
        outlines.append((edges, [(part + 255) / 2 for part in colors[index]]))
    for edges, color in outlines:
        cv2.polylines(canvas, edges, True, color, round(scale), cv2.LINE_AA)


def draw_keypoints(canvas: Image, keypoints: Array, color: Color, thickness: float) -> None:
    """Draw one object's confident keypoints: a skeleton for COCO's 17, and otherwise dots."""
    is_shown = (keypoints[:, 2] >= VISIBLE_KEYPOINT_SCORE) & np.isfinite(keypoints).all(1)
    points = _fixed_point(keypoints[:, :2]).tolist()
    is_person = len(points) == len(_COCO_COLORS)
    colors = _COCO_COLORS if is_person else [color] * len(points)
    for start, end in _COCO_LIMBS if is_person else ():
        if is_shown[start] and is_shown[end]:
            own = colors[end] if start == 0 or colors[start] == colors[end] else _MIDDLE
            width = max(round(thickness), 1)
            cv2.line(canvas, points[start], points[end], own, width, cv2.LINE_AA, _FRACTION_BITS)
    radius = (1 + thickness) * 2**_FRACTION_BITS
    for index in np.flatnonzero(is_shown).tolist():
        # The dark rim keeps a dot visible on a background of its own color.
        for size, fill in ((1.3 * radius, (0, 0, 0)), (radius, colors[index])):
            cv2.circle(
                canvas, points[index], round(size), fill, cv2.FILLED, cv2.LINE_AA, _FRACTION_BITS
            )


def draw_polygon(canvas: Image, corners: Array, color: Color, thickness: float) -> None:
    width = max(round(thickness), 1)
    cv2.polylines(canvas, [_fixed_point(corners)], True, color, width, cv2.LINE_AA, _FRACTION_BITS)


def fill_polygon(area: Array, corners: Array) -> None:
    """Set the inside of a convex polygon to 1 in a uint8 array."""
    cv2.fillConvexPoly(area, _fixed_point(corners), (1,), cv2.LINE_8, _FRACTION_BITS)


def _fixed_point(points: Array) -> Array:
    """Return positions as OpenCV takes them. It counts from the centre of the first pixel."""
    bounded = np.nan_to_num(points - 0.5).clip(-_FARTHEST, _FARTHEST)
    return np.asarray(np.round(bounded * 2**_FRACTION_BITS), np.int32)
