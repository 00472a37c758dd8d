"""Find a font that can draw a given text, since no one font covers every language."""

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
_MISSING_CHARACTER = "\U0010ffff"


class Fonts:
    """Chooses among the user's font, Pillow's built-in Latin font and the installed fonts."""

    def __init__(self, user_font: Path | None = None) -> None:
        self.latin = cast(Font, ImageFont.load_default(_SIZE))
        self._known = [self.latin]
        if user_font:
            try:
                self._known.insert(0, Font(existing_file(user_font), _SIZE))
            except OSError as error:
                raise YoloDeployError(f"{user_font} is not a .ttf, .otf or .ttc font.") from error

    def for_text(self, text: str) -> Font | None:
        """Return the first font that has every character of the text, or None."""
        if font := next((font for font in self._known if _has_glyphs(font, text)), None):
            return font
        if font := installed_font(text):
            self._known.append(font)
        return font


def installed_font(text: str) -> Font | None:
    """Ask fontconfig for an installed font that has every character of the text."""
    if not shutil.which("fc-match"):
        return None
    pattern = "sans:scalable=true:charset=" + " ".join(
        f"{ord(c):x}" for c in _visible_characters(text)
    )
    command = ["fc-match", "--format=%{index} %{file}", pattern]
    index, _, file = subprocess.run(command, capture_output=True).stdout.partition(b" ")
    try:
        font = Font(file, _SIZE, int(index))
    except (OSError, ValueError):  # There are no fonts, or the best match is a bitmap font.
        return None
    return font if _has_glyphs(font, text) else None


def can_be_laid_out(text: str) -> bool:
    """Return whether Pillow can shape the text correctly.

    Without the Raqm library, Arabic would run backwards and Indic vowels would be misplaced.
    """
    return bool(features.check("raqm")) or not any(
        unicodedata.bidirectional(c) in ("R", "AL") or unicodedata.category(c) == "Mc" for c in text
    )


def _visible_characters(text: str) -> set[str]:
    return {c for c in text if not c.isspace() and unicodedata.category(c) != "Cf"}


def _has_glyphs(font: Font, text: str) -> bool:
    basic_font = font.font_variant(layout_engine=ImageFont.Layout.BASIC)
    missing_glyph = bytes(basic_font.getmask(_MISSING_CHARACTER))
    return all(
        bytes(basic_font.getmask(character)) != missing_glyph
        for character in _visible_characters(text)
    )
