"""Boxes and captions on a copy of an image."""

import colorsys
from collections.abc import Sequence

import cv2

from yolo_deploy.detections import Detections
from yolo_deploy.media.images import Image

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_GOLDEN_RATIO = 0.618034  # Steps of it round the colour wheel keep neighbouring classes apart.


def annotate(image: Image, found: Detections, labels: Sequence[str]) -> Image:
    canvas = image.copy()
    size = max(max(image.shape[:2]) / 800, 0.7)
    scale, stroke, margin = 0.55 * size, max(round(size), 1), round(3 * size)
    boxes = found.xyxy.round().astype(int).tolist()
    # Worst first and captions last, so that the best box's caption is never covered.
    rows = list(zip(boxes, found.confidence, found.class_id.tolist(), strict=True))[::-1]
    for box, _, class_id in rows:
        cv2.rectangle(canvas, box[:2], box[2:], _colour(class_id), round(2 * size))
    for (left, top, _, _), confidence, class_id in rows:
        caption = f"{labels[class_id]} {confidence:.2f}"
        (width, height), descent = cv2.getTextSize(caption, _FONT, scale, stroke)
        width, height = width + 2 * margin, height + descent + margin
        x, y = max(min(left, canvas.shape[1] - width), 0), max(top - height, 0)
        cv2.rectangle(canvas, (x, y, width, height), _colour(class_id), cv2.FILLED)
        baseline = (x + margin, y + height - descent - margin)
        cv2.putText(canvas, caption, baseline, _FONT, scale, (0, 0, 0), stroke, cv2.LINE_AA)
    return canvas


def _colour(class_id: int) -> list[float]:
    return [255 * part for part in colorsys.hsv_to_rgb(class_id * _GOLDEN_RATIO % 1, 0.65, 1)]
