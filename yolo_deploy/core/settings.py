"""Typed values from a YAML mapping or a dictionary, with errors that name the key."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from yolo_deploy.core.errors import YoloDeployError, one_of, require_known_key


class Settings:
    def __init__(self, values: Mapping[str, Any], source: str) -> None:
        self._values, self.source = values, source

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def get(self, key: str) -> Any:
        return self._values.get(key)

    def error(self, key: str, problem: str) -> YoloDeployError:
        return YoloDeployError(f"{key} in {self.source} {problem}.")

    def allow(self, keys: Collection[str]) -> None:
        for key in self._values:
            require_known_key(key, keys, self.source)

    def required(self, key: str) -> Any:
        if key not in self:
            raise YoloDeployError(f"{self.source} has no {key}.")
        return self._values[key]

    def choice(self, key: str, choices: Collection[str], default: str) -> str:
        word = str(self._values.get(key, default)).strip().lower().replace("_", "-")
        if word not in choices:
            raise self.error(key, f"must be {one_of(choices)}, not {self.get(key)!r}")
        return word

    def numbers(self, key: str, count: int | None = None) -> list[float]:
        """However they are nested, or as Darknet writes them: 10,13, 16,30."""
        if key not in self:
            return []
        try:
            found = _flatten(self.get(key))
        except (TypeError, ValueError):
            found = []
        if not found or not all(map(math.isfinite, found)) or count not in (None, len(found)):
            what = {None: "numbers", 1: "a number"}.get(count, f"{count} numbers")
            raise self.error(key, f"must be {what}, not {str(self.get(key))[:60]!r}")
        return found

    def number(self, key: str, default: float) -> float:
        return self.numbers(key, 1)[0] if key in self else float(default)

    def count(self, key: str, most: int, default: int | None = None) -> int:
        if default is None:
            self.required(key)
        if not ((value := self.number(key, default or 0)).is_integer() and 1 <= value <= most):
            raise self.error(key, f"must be a whole number from 1 to {most:,}")
        return int(value)

    def sections(self, key: str, title: str) -> list["Settings"]:
        items = self.required(key)
        items = [items] if isinstance(items, Mapping) else items
        if not (
            isinstance(items, list | tuple) and items and all(isinstance(i, Mapping) for i in items)
        ):
            raise self.error(key, f"must be a list, with keys and values for each {title}")
        return [Settings(item, f"{title} {n} of {self.source}") for n, item in enumerate(items, 1)]


def _flatten(value: Any, depth: int = 0) -> list[float]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        # YAML reads [(10, 13)], as copied from Python, as the two words "(10" and "13)".
        return [float(word.strip("()")) for word in value.replace(",", " ").split()]
    if isinstance(value, list | tuple) and depth < 2:
        return [number for item in value for number in _flatten(item, depth + 1)]
    return [float(value)]
