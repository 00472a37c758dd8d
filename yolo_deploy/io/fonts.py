"""A font that has a text's letters. No one font has those of every language."""

import shutil
import subprocess
import unicodedata
from pathlib import Path
from typing import cast

from PIL import ImageFont, features

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.files import existing_file

Font = ImageFont.FreeTypeFont

INSTALL_A_FONT = "Install a font that has them, such as Noto (fonts-noto on Debian and Ubuntu)"
_SIZE = 24
_IN_NO_FONT = "\U0010ffff"


class Fonts:
    """The user's, then Pillow's own, which is Latin, then those that are installed."""

    def __init__(self, own: Path | None = None) -> None:
        self.latin = cast(Font, ImageFont.load_default(_SIZE))
        self._known = [self.latin]
        if own:
            try:
                self._known.insert(0, Font(existing_file(own), _SIZE))
            except OSError as error:
                raise YoloDeployError(f"{own} is not a .ttf, .otf or .ttc font.") from error

    def for_text(self, text: str) -> Font | None:
        if font := next((font for font in self._known if _has_letters(font, text)), None):
            return font
        if font := installed_font(text):
            self._known.append(font)
        return font


def installed_font(text: str) -> Font | None:
    if not shutil.which("fc-match"):
        return None
    pattern = "sans:scalable=true:charset=" + " ".join(f"{ord(c):x}" for c in _letters(text))
    command = ["fc-match", "--format=%{index} %{file}", pattern]
    index, _, file = subprocess.run(command, capture_output=True).stdout.partition(b" ")
    try:
        font = Font(file, _SIZE, int(index))
    except (OSError, ValueError):  # There are no fonts, or the nearest is of coloured bitmaps.
        return None
    return font if _has_letters(font, text) else None


def can_be_laid_out(text: str) -> bool:
    """Without Raqm, Arabic would run backwards and Indic vowels would stand in the wrong place."""
    return bool(features.check("raqm")) or not any(
        unicodedata.bidirectional(c) in ("R", "AL") or unicodedata.category(c) == "Mc" for c in text
    )


def _letters(text: str) -> set[str]:
    return {c for c in text if not c.isspace() and unicodedata.category(c) != "Cf"}


def _has_letters(font: Font, text: str) -> bool:
    plain = font.font_variant(layout_engine=ImageFont.Layout.BASIC)
    blank = bytes(plain.getmask(_IN_NO_FONT))
    return all(bytes(plain.getmask(letter)) != blank for letter in _letters(text))
