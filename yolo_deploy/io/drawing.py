"""Boxes and captions on a copy of an image."""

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
from yolo_deploy.core.results import Detections
from yolo_deploy.io.fonts import INSTALL_A_FONT, Font, Fonts, can_be_laid_out
from yolo_deploy.io.images.reading import Image

_CAPTION_STEPS = (0, -1, 1, -2, 2, 3)
_GOLDEN_RATIO = 0.618034  # Steps of it round the colour wheel keep neighbouring classes apart.


class Annotator:
    """A label that cannot be drawn legibly is shown by its number, and the user is told why."""

    def __init__(self, labels: Sequence[str], font: Path | None = None) -> None:
        self._labels, self._fonts = labels, Fonts(font)
        self._digits = self._fonts.latin
        self._names: dict[int, tuple[str, Font]] = {}
        self._remedies: set[str] = set()

    def __call__(self, image: Image, found: Detections, scores: bool = True) -> Image:
        canvas = image.copy()
        size = max(max(image.shape[:2]) / 800, 0.7)
        boxes, height = found.xyxy.round().astype(int).tolist(), round(22 * size)
        rows = list(zip(boxes, found.confidence, found.class_id.tolist(), strict=True))
        for box, _, class_id in reversed(rows):
            cv2.rectangle(canvas, box[:2], box[2:], _colour(class_id), round(2 * size))

        taken = np.zeros(image.shape[:2], bool)
        for (left, top, _, _), confidence, class_id in rows:
            words = [self._name(class_id)]
            if scores:
                words.append((f"{confidence:.2f}", self._digits))
            shade = np.hstack([_shade(text, font, height) for text, font in words])
            width = shade.shape[1]
            x = max(min(left, canvas.shape[1] - width), 0)
            # One box can have several classes, so captions stack. The better scores choose first.
            places = (max(top - height, 0) + step * height for step in _CAPTION_STEPS)
            free = (y for y in places if y >= 0 and not taken[y : y + height, x : x + width].any())
            if (y := next(free, None)) is not None:
                taken[y : y + height, x : x + width] = True
                area = canvas[y : y + height, x : x + width]
                area[:] = _tints(class_id).take(shade[: area.shape[0], : area.shape[1]], axis=0)
        return canvas

    def _name(self, class_id: int) -> tuple[str, Font]:
        if class_id not in self._names:
            label = unicodedata.normalize("NFC", " ".join(self._labels[class_id].split()))
            font, remedy = self._fonts.for_text(label), ""
            if not font:
                remedy = f"no font here has its letters. {INSTALL_A_FONT}, or give `detect --font`."
            elif not can_be_laid_out(label):
                remedy = (
                    "its script needs FriBiDi. Install that (libfribidi0 on Debian and Ubuntu)."
                )
            if remedy and remedy not in self._remedies:
                self._remedies.add(remedy)
                progress.note(f'{label} is drawn as "class {class_id}", since {remedy}')
            number = (f"class {class_id}", self._digits)
            self._names[class_id] = (label, font) if font and not remedy else number
        return self._names[class_id]


@lru_cache(1024)
def _shade(text: str, font: Font, height: int) -> NDArray[np.uint8]:
    """Black on white. A video's captions repeat, and lettering is the slow part of drawing."""
    font, margin = font.font_variant(size=round(0.72 * height)), max(height // 7, 1)
    strip = Pillow.new("L", (round(font.getlength(text)) + 2 * margin, height), 255)
    ImageDraw.Draw(strip).text((margin, round(0.76 * height)), text, 0, font, anchor="ls")
    return np.asarray(strip)


@lru_cache(1024)
def _tints(class_id: int) -> NDArray[Any]:
    return np.linspace(0, _colour(class_id), 256).round().astype(np.uint8)


def _colour(class_id: int) -> list[float]:
    return [255 * part for part in colorsys.hsv_to_rgb(class_id * _GOLDEN_RATIO % 1, 0.65, 1)]
