"""Render a label and its score, in a font that has the label's characters."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pillow
from PIL import ImageDraw

from yolo_deploy.core import progress
from yolo_deploy.io.drawing.colors import class_color
from yolo_deploy.io.fonts import INSTALL_A_FONT, Font, Fonts, can_be_laid_out
from yolo_deploy.io.images.reading import Image


class Captions:
    """Renders the captions of one model, and remembers the font that it found for each label.

    A label that cannot be drawn legibly is shown as its class number, and a note says why.
    """

    def __init__(self, labels: Sequence[str], font: Path | None = None) -> None:
        self._labels, self._fonts = labels, Fonts(font)
        self._texts: dict[int, tuple[str, Font]] = {}
        self._reported: set[str] = set()

    def render(self, class_id: int, score: float | None, scale: float) -> NDArray[np.uint8]:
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


def paste(caption: NDArray[np.uint8], target: Image, class_id: int) -> None:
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
    return np.linspace(0, class_color(class_id), 256).round().astype(np.uint8)
