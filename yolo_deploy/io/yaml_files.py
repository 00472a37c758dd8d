"""Read the user's YAML files, refusing anything that would be parsed in a surprising way."""

import re
from typing import Any

import yaml
from yaml.constructor import ConstructorError

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.files import PathLike
from yolo_deploy.io.text_files import read_text, small_text_file

MAX_ALIASES = 16  # Nested aliases multiply, so a few lines can expand to gigabytes.


class _Loader(yaml.BaseLoader):
    """Loads every scalar as a string, so that a class named `no` or `007` keeps its name."""

    _aliases = 0

    def get_event(self) -> Any:
        event = super().get_event()  # type: ignore[no-untyped-call]
        self._aliases += isinstance(event, yaml.AliasEvent)
        if self._aliases > MAX_ALIASES:
            raise _error_at(f"the limit is {MAX_ALIASES} aliases", event)
        return event

    def construct_scalar(self, node: Any) -> Any:
        # The Windows path "data\train" would hold a tab. Only a \n is likely to be deliberate.
        if node.style == '"' and re.fullmatch(r"[^\n]*[\0-\x1f][^\n]+", node.value):
            raise _error_at(f"found an escape in {node.value[:60]!r}", node)
        return super().construct_scalar(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if key.value in seen:
                raise _error_at(f"{key.value} is set twice", key)
            seen.add(key.value)
        return mapping


def read_yaml(path: PathLike) -> dict[str, Any]:
    """Return the mapping in a YAML file, with every scalar as a string."""
    # Text that is pasted from a web page may hold non-breaking spaces.
    text = read_text(small_text_file(path)).replace("\xa0", " ")
    # YAML forbids tabs nearly everywhere, but editors insert them, so they are read as spaces.
    if len({*"".join(re.findall(r"^[ \t]+(?=[^\s#])", text, re.MULTILINE))}) > 1:
        raise YoloDeployError(f"{path} is indented with both tabs and spaces. Use spaces alone.")
    try:
        content = yaml.load(text.replace("\t", " "), _Loader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise YoloDeployError(f"{path} is not valid YAML: {_describe_error(error)}") from error
    if not isinstance(content, dict):
        raise YoloDeployError(f"{path} must hold lines of key: value.")
    return content


def _error_at(problem: str, node: Any) -> ConstructorError:
    return ConstructorError(problem=problem, problem_mark=node.start_mark)


def _describe_error(error: Exception) -> str:
    if not (isinstance(error, yaml.MarkedYAMLError) and error.problem_mark):
        return str(error)
    cause = f"{error.problem}, on line {error.problem_mark.line + 1}."
    if "escape" in cause:
        return f"{cause} In double quotes a backslash starts one: write paths with /."
    return cause
