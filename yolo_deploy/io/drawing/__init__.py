"""Draw a result on a copy of an image."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.results import Array, Classification, Detections, rotated_corners
from yolo_deploy.io.drawing import layout, shapes
from yolo_deploy.io.drawing.captions import Captions, paste
from yolo_deploy.io.drawing.colors import class_color
from yolo_deploy.io.files import PathLike
from yolo_deploy.io.images.inputs import as_host_image
from yolo_deploy.io.images.reading import Image, ImageSource

# Captions are smaller where they could hide masks, keypoints or the many boxes of an aerial image.
_SMALL_TEXT, _MIN_TEXT_SCALE = 0.7, 0.6
_SMALL_OBJECT_SIDE = 64  # At a scale of 1, a caption could hide much of a smaller object.


def draw(
    image: ImageSource,
    result: Detections | Classification,
    *,
    font: PathLike | None = None,
    rgb: bool = False,
) -> Image:
    """Return a copy of an image with a result drawn on it.

    Detections are drawn as upright or rotated boxes with their labels and scores, and with their
    masks or keypoints if they have any. Keypoints that score below 0.5 are left out. A
    classification is drawn as a caption with its best class, in the top left corner.

    Args:
        image: Any image that a `Detector` accepts. It is not changed.
        result: What a `Detector` or a `Classifier` returned for that image.
        font: A .ttf, .otf or .ttc file for the labels. By default each label gets an installed
            font that has its characters, and is drawn as "class N" if there is none.
        rgb: Whether an array or a channels-last tensor is in RGB order instead of BGR.

    Returns:
        A new uint8 array of shape [height, width, 3]. It is in BGR order, whatever the input was.

    Raises:
        YoloDeployError: The image or the font cannot be read, `result` is not a single result,
            or its masks are those of an image of another size.

    Example:
        >>> found = yd.Detector("my.onnx")("street.jpg")
        >>> cv2.imwrite("boxes.jpg", yd.draw("street.jpg", found))
    """
    if not isinstance(result, Detections | Classification):
        raise YoloDeployError(
            "`result=` must be the Detections or the Classification of one image, not "
            f"{type(result).__name__}."
        )
    annotator = _shared_annotator(
        tuple(result.class_names), Path(font).absolute() if font else None
    )
    if isinstance(result, Classification):
        return annotator.draw_classification(as_host_image(image, rgb), result)
    return annotator(as_host_image(image, rgb), result)


class Annotator:
    """Draws the results of one model."""

    def __init__(self, labels: Sequence[str], font: Path | None = None) -> None:
        self._captions = Captions(labels, font)

    def __call__(self, image: Image, detections: Detections, scores: bool = True) -> Image:
        """Return a copy of the image with each object, its label and, if `scores`, its score."""
        canvas, scale = image.copy(), _drawing_scale(image)
        _draw_objects(canvas, detections, scale)
        is_plain, classes = _has_boxes_alone(detections), detections.class_id.tolist()
        text_scale = scale if is_plain else max(_SMALL_TEXT * scale, _MIN_TEXT_SCALE)
        captions = [
            self._captions.render(class_id, confidence if scores else None, text_scale)
            for class_id, confidence in zip(classes, detections.confidence.tolist(), strict=True)
        ]
        sizes, image_size = [caption.shape for caption in captions], image.shape[:2]
        if is_plain:
            places = layout.above_boxes(detections.xyxy, sizes, image_size)
        else:
            polygons, sides = _outlines(detections)
            is_small = sides < _SMALL_OBJECT_SIDE * scale
            places = layout.clear_of_objects(polygons, is_small, classes, sizes, image_size)
        for caption, place, class_id in zip(captions, places, classes, strict=True):
            if place:
                paste(caption, canvas[place], class_id)
        return canvas

    def draw_classification(self, image: Image, result: Classification) -> Image:
        """Return a copy of the image with the best class and its score in the top left corner."""
        caption = self._captions.render(result.class_id, result.confidence, _drawing_scale(image))
        paste(caption, canvas := image.copy(), result.class_id)
        return canvas


def _draw_objects(canvas: Image, found: Detections, scale: float) -> None:
    """Draw all but the captions, with the best object on top."""
    colors, worst_first = [*map(class_color, found.class_id.tolist())], range(len(found))[::-1]
    if found.mask is not None:
        shapes.draw_masks(canvas, found.mask, colors, scale)
    if found.xywhr is not None:
        polygons, sides = _outlines(found)
        for index in worst_first:
            thickness = min(2 * scale, sides[index] / 12)
            shapes.draw_polygon(canvas, polygons[index], colors[index], thickness)
    else:
        boxes = found.xyxy.round().astype(int).tolist()
        # A thinner box leaves the eye to the mask or the keypoints in it.
        width = round(2 * scale if _has_boxes_alone(found) else scale)
        for index in worst_first:
            cv2.rectangle(canvas, boxes[index][:2], boxes[index][2:], colors[index], width)
    if found.keypoints is not None:
        sides = (found.xyxy[:, 2:] - found.xyxy[:, :2]).max(1).clip(0)
        for index in worst_first:
            thickness = min(2.5 * scale, sides[index] / 90)
            shapes.draw_keypoints(canvas, found.keypoints[index], colors[index], thickness)


def _outlines(found: Detections) -> tuple[Array, Array]:
    """Return the corners of each box, rotated or not, and its shorter side."""
    if (xywhr := found.xywhr) is not None:
        return rotated_corners(xywhr), np.abs(xywhr[:, 2:4]).min(1)
    corners = found.xyxy[:, [[0, 1], [0, 3], [2, 3], [2, 1]]]
    return corners, (corners[:, 2] - corners[:, 0]).min(1)


def _has_boxes_alone(found: Detections) -> bool:
    return found.mask is None and found.keypoints is None and found.xywhr is None


@lru_cache(8)
def _shared_annotator(labels: tuple[str, ...], font: Path | None) -> Annotator:
    """Reuse an annotator, so that a loop over frames searches for each font only once."""
    return Annotator(labels, font)


def _drawing_scale(image: Image) -> float:
    """Return a factor for line widths and text heights, which grow with the image."""
    return float(max(max(image.shape[:2]) / 800, 0.7))
