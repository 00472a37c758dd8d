"""Check a user's settings against a msgspec schema, and explain a mistake in plain words."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from yolo_deploy.core.errors import YoloDeployError, one_of, require_known_key

Schema = TypeVar("Schema")

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER_TYPES = (inspect.IntType, inspect.FloatType)


def validate(settings: Mapping[str, Any], schema: type[Schema], source: object) -> Schema:
    """Return the settings as an instance of a Struct or dataclass.

    Text is read as the type that the schema asks for, because our YAML reader keeps every scalar as
    text. A list of numbers may be nested, or be one number or a line of text, and a list of
    mappings may be one mapping. A field's `Meta(description=...)` completes the sentence "It must
    be ..." in a message.

    Raises:
        YoloDeployError: A key is unknown or missing, or its value does not fit.
    """
    root = inspect.type_info(schema)
    try:
        return msgspec.convert(_parse(settings, root, source), schema)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        raise YoloDeployError(_explain(problem, path, settings, root, source)) from error


def _unwrapped(node: Any) -> Any:
    """Return the type without its metadata, and without None if it is optional."""
    if isinstance(node, inspect.Metadata):
        return _unwrapped(node.type)
    if isinstance(node, inspect.UnionType) and node.includes_none and len(node.types) == 2:
        return _unwrapped(next(t for t in node.types if not isinstance(t, inspect.NoneType)))
    return node


def _field_types(node: Any) -> dict[str, Any]:
    return {field.encode_name: field.type for field in getattr(node, "fields", ())}


def _parse(value: Any, node: Any, source: object) -> Any:
    """Read numbers, booleans and choices as people type them, such as `.5`, `yes` and `RGB`.

    A value that cannot be read is passed on in a form that msgspec refuses.
    """
    node = _unwrapped(node)
    value = value.tolist() if hasattr(value, "tolist") else value
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(value, Mapping) and (types := _field_types(node)):
        for key in value:
            require_known_key(key, types, source)
        return {key: _parse(item, types[key], source) for key, item in value.items()}
    if isinstance(node, inspect.CollectionType) and value is not None:
        item_type = _unwrapped(node.item_type)
        if isinstance(item_type, _NUMBER_TYPES):
            value = _flatten(value)
        elif isinstance(value, Mapping) and (
            _field_types(item_type) or isinstance(item_type, inspect.DictType)
        ):
            value = [value]
        if isinstance(value, list | tuple):
            return [_parse(item, item_type, source) for item in value]
    if isinstance(node, _NUMBER_TYPES):
        return _parse_number(value, isinstance(node, inspect.IntType))
    if isinstance(value, str) and isinstance(node, inspect.BoolType):
        return _BOOLEANS.get(value.strip().lower(), value)
    if isinstance(node, inspect.LiteralType):
        return _parse_choice(value, node.values)
    return value


def _flatten(value: Any, depth: int = 0) -> list[Any]:
    """Return the items of nested lists, or of text such as Darknet's `10,13, 16,30`."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        # YAML reads [(10, 13)], as copied from Python, as the two words "(10" and "13)".
        return [word.strip("()") for word in value.replace(",", " ").split()]
    if isinstance(value, list | tuple) and depth < 2:
        return [item for part in value for item in _flatten(part, depth + 1)]
    return [value]


def _parse_number(value: Any, is_whole: bool) -> Any:
    if isinstance(value, bool) or (is_whole and isinstance(value, int)):
        return value
    with suppress(TypeError, ValueError, OverflowError):
        (item,) = _flatten(value)
        if not math.isfinite(number := float(item)):
            return str(value)
        return int(number) if is_whole and number.is_integer() else number
    return value


def _parse_choice(value: Any, choices: Sequence[Any]) -> Any:
    def spelling(word: object) -> str:
        return str(word).strip().lower().replace("_", "-")

    typed = {spelling(value), spelling(_parse_number(value, is_whole=True))}
    # msgspec cannot compare text that is not valid Unicode, so other text is not passed on.
    unknown = [value] if isinstance(value, str) else value
    return next((choice for choice in choices if spelling(choice) in typed), unknown)


def _explain(problem: str, path: str, value: Any, node: Any, source: object) -> str:
    """Restate msgspec's message, whose path is like `.heads[0].stride`."""
    location = str(source)
    for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        inner = _unwrapped(node)
        if key in _field_types(inner):
            value, node, location = value[key], _field_types(inner)[key], f"{key} in {location}"
        elif index and _field_types(_unwrapped(getattr(inner, "item_type", None))):
            value = value if isinstance(value, Mapping) else value[int(index)]
            node = inner.item_type
            location = f"item {int(index) + 1} of {location}"
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f"{location} has no {missing[1]}."
    return f"{location} must be {_describe(node)}, not {str(value)[:60]!r}."


def _describe(node: Any) -> str:
    if isinstance(node, inspect.UnionType):
        return one_of(_describe(t) for t in node.types if not isinstance(t, inspect.NoneType))
    if isinstance(node, inspect.Metadata):
        return str((node.extra_json_schema or {}).get("description") or _describe(node.type))
    if isinstance(node, inspect.LiteralType):
        return one_of(node.values)
    if isinstance(node, _NUMBER_TYPES):
        noun = "a whole number" if isinstance(node, inspect.IntType) else "a number"
        bounds = {"from": node.ge, "above": node.gt, "to": node.le, "and below": node.lt}
        return " ".join([noun, *(f"{w} {n:,}" for w, n in bounds.items() if n is not None)])
    if isinstance(node, inspect.CollectionType):
        return f"a list in which each item is {_describe(node.item_type)}"
    if isinstance(node, inspect.BoolType):
        return "true or false"
    is_mapping = _field_types(node) or isinstance(node, inspect.DictType)
    return "keys with values" if is_mapping else "text"
