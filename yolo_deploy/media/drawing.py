"""Boxes and captions on a copy of an image."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

from yolo_deploy.detections import Detections
from yolo_deploy.media.images import Image

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_CAPTION_STEPS = (0, -1, 1, -2, 2, 3)
_GOLDEN_RATIO = 0.618034  # Steps of it round the colour wheel keep neighbouring classes apart.


def annotate(image: Image, found: Detections, labels: Sequence[str], scores: bool = True) -> Image:
    canvas = image.copy()
    size = max(max(image.shape[:2]) / 800, 0.7)
    scale, stroke, margin = 0.55 * size, max(round(size), 1), round(3 * size)
    boxes = found.xyxy.round().astype(int).tolist()
    rows = list(zip(boxes, found.confidence, found.class_id.tolist(), strict=True))
    for box, _, class_id in reversed(rows):
        cv2.rectangle(canvas, box[:2], box[2:], _colour(class_id), round(2 * size))
    taken = np.zeros(image.shape[:2], bool)
    for (left, top, _, _), confidence, class_id in rows:
        caption = f"{labels[class_id]} {confidence:.2f}" if scores else labels[class_id]
        (width, height), descent = cv2.getTextSize(caption, _FONT, scale, stroke)
        width, height = width + 2 * margin, height + descent + margin
        x = max(min(left, canvas.shape[1] - width), 0)
        # One box can have several classes, so captions stack. The better scores choose first.
        places = (max(top - height, 0) + step * height for step in _CAPTION_STEPS)
        free = (y for y in places if y >= 0 and not taken[y : y + height, x : x + width].any())
        if (y := next(free, None)) is not None:
            taken[y : y + height, x : x + width] = True
            cv2.rectangle(canvas, (x, y, width, height), _colour(class_id), cv2.FILLED)
            baseline = (x + margin, y + height - descent - margin)
            cv2.putText(canvas, caption, baseline, _FONT, scale, (0, 0, 0), stroke, cv2.LINE_AA)
    return canvas


def _colour(class_id: int) -> list[float]:
    return [255 * part for part in colorsys.hsv_to_rgb(class_id * _GOLDEN_RATIO % 1, 0.65, 1)]
