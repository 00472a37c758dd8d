"""Split a Darknet cfg into its sections, and read their values with errors that name the line."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from yolo_deploy.core.errors import YoloDeployError, suggestion
from yolo_deploy.io.text_files import small_text_file


@dataclass
class Section:
    """One [section] of a cfg. In its methods, a key with no default is required."""

    file: str
    name: str
    line: int
    values: dict[str, str] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    """The number of each key's line."""
    used_keys: set[str] = field(default_factory=set)
    """The keys that have been looked up, whether or not the section has them."""
    stray_lines: dict[int, str] = field(default_factory=dict)
    """The lines that are not key=value, by their number."""

    def error(self, place: str | int | None, problem: str) -> YoloDeployError:
        """Return an error at a key, at a line number, or else at the start of the section."""
        line = place if isinstance(place, int) else self.lines.get(place or "", self.line)
        return YoloDeployError(f"{self.file}, line {line}: {problem}")

    def text(self, key: str, default: object = None) -> str:
        self.used_keys.add(key)
        if key not in self.values and default is None:
            hint = "".join(
                f" Is {other} on line {self.lines[other]} meant?"
                for other in self.values
                if suggestion(other, [key])
            )
            raise self.error(None, f"[{self.name}] needs {key}=.{hint}")
        return self.values.get(key, str(default))

    def numbers(self, key: str, default: object = None) -> list[float]:
        text = self.text(key, default)
        try:
            numbers = [float(item) for item in text.removesuffix(",").split(",")]
        except ValueError:
            numbers = [math.nan]
        if not all(map(math.isfinite, numbers)):
            raise self.error(key, f"{key}={text} is not numeric.")
        return numbers

    def integers(self, key: str, default: object = None) -> list[int]:
        numbers = self.numbers(key, default)
        if not all(number.is_integer() for number in numbers):
            raise self.error(key, f"{key}={self.text(key)} must be whole.")
        return [int(number) for number in numbers]

    def number(self, key: str, default: float) -> float:
        first, *rest = self.numbers(key, default)
        if rest:
            raise self.error(key, f"{key}={self.text(key)} must be one number, such as 1.05.")
        return first

    def integer(self, key: str, default: int | None = None, minimum: int = 1) -> int:
        first, *rest = self.integers(key, default)
        if rest or first < minimum:
            raise self.error(key, f"{key}={self.text(key)} must be one number, {minimum} or more.")
        return first

    def flag(self, key: str) -> bool:
        return self.integer(key, 0, minimum=0) != 0

    def choice(self, key: str, default: str, choices: Collection[str]) -> str:
        word = self.text(key, default)
        if word not in choices:
            raise self.error(
                key,
                f"{key}={word} is not supported in [{self.name}]. Supported: {', '.join(choices)}.",
            )
        return word


def read_cfg_text(path: Path) -> str:
    # Only comments can hold more than ASCII, so their encoding does not matter.
    return small_text_file(path).read_text(encoding="utf-8-sig", errors="replace")


def parse_sections(text: str, path: Path) -> list[Section]:
    sections: list[Section] = []
    for number, raw_line in enumerate(text.split("\n"), 1):
        uncommented = re.sub(r"[#;].*", "", raw_line).strip()
        line = re.sub(r"\s", "", uncommented)
        if header := re.fullmatch(r"\[(\w+)\]", line):
            sections.append(Section(path.name, header[1], number))
        elif sections and (setting := re.fullmatch(r"(\w[^=]*)=(.*)", line)):
            key, value = setting.groups()
            # As in Darknet, an empty value is absent and the first duplicate wins.
            if value and key not in sections[-1].values:
                sections[-1].values[key], sections[-1].lines[key] = value, number
        elif line and sections:
            sections[-1].stray_lines[number] = uncommented
        elif line:
            raise YoloDeployError(
                f"{path.name}, line {number}: expected [net], in UTF-8 text, found "
                f"{raw_line.strip()[:40]!r}."
            )
    return sections
