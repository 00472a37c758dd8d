"""Draw boxes and captions on a copy of an image."""

import colorsys
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pillow
from PIL import ImageDraw

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.results import Classification, Detections
from yolo_deploy.io.files import PathLike
from yolo_deploy.io.fonts import INSTALL_A_FONT, Font, Fonts, can_be_laid_out
from yolo_deploy.io.images.inputs import as_host_image
from yolo_deploy.io.images.reading import Image, ImageSource

# One box can have several classes, so captions are stacked in rows. Each takes the first free row
# in this list, where 0 is the row just above its box and positive rows are further down.
_CAPTION_ROWS = (0, -1, 1, -2, 2, 3)
_GOLDEN_RATIO = 0.618034  # As a step in hue, it gives neighbouring classes distinct colors.


def draw(
    image: ImageSource,
    result: Detections | Classification,
    *,
    font: PathLike | None = None,
    rgb: bool = False,
) -> Image:
    """Return a copy of an image with a result drawn on it.

    Detections are drawn as boxes with their labels and scores. A classification is drawn as a
    caption with its best class, in the top left corner.

    Args:
        image: Any image that a `Detector` accepts. It is not changed.
        result: What a `Detector` or a `Classifier` returned for that image.
        font: A .ttf, .otf or .ttc file for the labels. By default each label gets an installed
            font that has its characters, and is drawn as "class N" if there is none.
        rgb: Whether an array or a channels-last tensor is in RGB order instead of BGR.

    Returns:
        A new uint8 array of shape [height, width, 3]. It is in BGR order, whatever the input was.

    Raises:
        YoloDeployError: The image or the font cannot be read, or `result` is not a single result.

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
    """Draws the results of one model, and remembers the font that it found for each label.

    A label that cannot be drawn legibly is shown as its class number, and a note says why.
    """

    def __init__(self, labels: Sequence[str], font: Path | None = None) -> None:
        self._labels, self._fonts = labels, Fonts(font)
        self._texts: dict[int, tuple[str, Font]] = {}
        self._reported: set[str] = set()

    def __call__(self, image: Image, detections: Detections, scores: bool = True) -> Image:
        """Return a copy of the image with each box, its label and, if `scores`, its score."""
        canvas, scale = image.copy(), _drawing_scale(image)
        boxes = detections.xyxy.round().astype(int).tolist()
        rows = list(zip(boxes, detections.confidence, detections.class_id.tolist(), strict=True))
        for box, _, class_id in reversed(rows):
            cv2.rectangle(canvas, box[:2], box[2:], _class_color(class_id), round(2 * scale))

        occupied = np.zeros(image.shape[:2], bool)
        # Detections come best first, so the best get the rows that are nearest to their boxes.
        for (left, top, _, _), confidence, class_id in rows:
            caption = self._caption(class_id, confidence if scores else None, scale)
            height, width = caption.shape
            x = max(min(left, canvas.shape[1] - width), 0)
            for y in (max(top - height, 0) + row * height for row in _CAPTION_ROWS):
                if y >= 0 and not occupied[y : y + height, x : x + width].any():
                    occupied[y : y + height, x : x + width] = True
                    _paste(caption, canvas[y:, x:], class_id)
                    break
        return canvas

    def draw_classification(self, image: Image, result: Classification) -> Image:
        """Return a copy of the image with the best class and its score in the top left corner."""
        caption = self._caption(result.class_id, result.confidence, _drawing_scale(image))
        _paste(caption, canvas := image.copy(), result.class_id)
        return canvas

    def _caption(self, class_id: int, score: float | None, scale: float) -> NDArray[np.uint8]:
        """Return a class's label and a score as a grayscale strip, black on white."""
        if class_id not in self._texts:
            self._texts[class_id] = self._text_and_font(class_id)
        parts = [self._texts[class_id]]
        if score is not None:
            parts.append((f"{score:.2f}", self._fonts.latin))
        return np.hstack([_render_text(text, font, round(22 * scale)) for text, font in parts])

    def _text_and_font(self, class_id: int) -> tuple[str, Font]:
        """Return a class's label and a font for it, or its number if the label cannot be drawn."""
        numeric_label = (f"class {class_id}", self._fonts.latin)
        if not 0 <= class_id < len(self._labels):  # A result that a user builds may have no labels.
            return numeric_label
        label = unicodedata.normalize("NFC", " ".join(self._labels[class_id].split()))
        if not (font := self._fonts.for_text(label)):
            reason = (
                f"no font here has its letters. {INSTALL_A_FONT}. When you annotate your own "
                "images, you can also give a font file as `font=`."
            )
        elif not can_be_laid_out(label):
            reason = "its script needs FriBiDi. Install that (libfribidi0 on Debian and Ubuntu)."
        else:
            return label, font
        if reason not in self._reported:
            self._reported.add(reason)
            progress.note(f'{label} is drawn as "class {class_id}", since {reason}')
        return numeric_label


@lru_cache(8)
def _shared_annotator(labels: tuple[str, ...], font: Path | None) -> Annotator:
    """Reuse an annotator, so that a loop over frames searches for each font only once."""
    return Annotator(labels, font)


def _drawing_scale(image: Image) -> float:
    """Return a factor for line widths and text heights, which grow with the image."""
    return float(max(max(image.shape[:2]) / 800, 0.7))


def _paste(caption: NDArray[np.uint8], target: Image, class_id: int) -> None:
    """Draw as much of a caption as fits in the top left of `target`, on the class's color."""
    area = target[: caption.shape[0], : caption.shape[1]]
    area[:] = _color_ramp(class_id).take(caption[: area.shape[0], : area.shape[1]], axis=0)


@lru_cache(1024)
def _render_text(text: str, font: Font, height: int) -> NDArray[np.uint8]:
    """Render black text on white. It is cached because this is the slow part of drawing."""
    font, margin = font.font_variant(size=round(0.72 * height)), max(height // 7, 1)
    strip = Pillow.new("L", (round(font.getlength(text)) + 2 * margin, height), 255)
    ImageDraw.Draw(strip).text((margin, round(0.76 * height)), text, 0, font, anchor="ls")
    return np.asarray(strip)


@lru_cache(1024)
def _color_ramp(class_id: int) -> NDArray[Any]:
    """Return a lookup table from 256 gray levels to colors between black and the class's color."""
    return np.linspace(0, _class_color(class_id), 256).round().astype(np.uint8)


def _class_color(class_id: int) -> list[float]:
    return [255 * part for part in colorsys.hsv_to_rgb(class_id * _GOLDEN_RATIO % 1, 0.65, 1)]
