"""Check a user's settings against a msgspec schema, and explain a mistake in plain words."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from yolo_deploy.core.errors import YoloDeployError, one_of, require_known_key

Schema = TypeVar("Schema")

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def validate(settings: Mapping[str, Any], schema: type[Schema], source: object) -> Schema:
    """Return the settings as an instance of a Struct or dataclass.

    Text is read as the type that the schema asks for, because our YAML reader keeps every scalar as
    text. A field's `Meta(description=...)` completes the sentence "It must be ..." in a message.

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
    """Read numbers, booleans and choices as people type them, such as `.5`, `yes` and `RGB`."""
    node = _unwrapped(node)
    value = value.tolist() if hasattr(value, "tolist") else value
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(value, Mapping) and (types := _field_types(node)):
        for key in value:
            require_known_key(key, types, source)
        return {key: _parse(item, types[key], source) for key, item in value.items()}
    if isinstance(value, list | tuple) and isinstance(node, inspect.CollectionType):
        return [_parse(item, node.item_type, source) for item in value]
    if isinstance(node, inspect.IntType | inspect.FloatType) and isinstance(value, str | float):
        with suppress(ValueError):
            number = float(value)
            return int(number) if number.is_integer() else number
    if isinstance(value, str) and isinstance(node, inspect.BoolType):
        return _BOOLEANS.get(value.strip().lower(), value)
    if isinstance(value, str) and isinstance(node, inspect.LiteralType):
        typed = value.strip().lower().replace("_", "-")
        return next((c for c in node.values if str(c).replace("_", "-") == typed), value)
    return value


def _explain(problem: str, path: str, value: Any, node: Any, source: object) -> str:
    """Restate msgspec's message, whose path is like `.heads[0].stride`."""
    place = str(source)
    for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        inner = _unwrapped(node)
        if key in _field_types(inner):
            value, node, place = value[key], _field_types(inner)[key], f"{key} in {place}"
        elif index and _field_types(_unwrapped(getattr(inner, "item_type", None))):
            value, node = value[int(index)], inner.item_type
            place = f"item {int(index) + 1} of {place}"
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f"{place} has no {missing[1]}."
    return f"{place} must be {_describe(node)}, not {str(value)[:60]!r}."


def _describe(node: Any) -> str:
    if isinstance(node, inspect.UnionType):
        return one_of(_describe(t) for t in node.types if not isinstance(t, inspect.NoneType))
    if isinstance(node, inspect.Metadata):
        return str((node.extra_json_schema or {}).get("description") or _describe(node.type))
    if isinstance(node, inspect.LiteralType):
        return one_of(node.values)
    if isinstance(node, inspect.IntType | inspect.FloatType):
        noun = "a whole number" if isinstance(node, inspect.IntType) else "a number"
        bounds = {"from": node.ge, "above": node.gt, "to": node.le, "and below": node.lt}
        return " ".join([noun, *(f"{w} {n:,}" for w, n in bounds.items() if n is not None)])
    if isinstance(node, inspect.CollectionType):
        return f"a list in which each item is {_describe(node.item_type)}"
    if isinstance(node, inspect.BoolType):
        return "true or false"
    return "keys with values" if _field_types(node) else "text"
