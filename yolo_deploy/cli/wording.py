"""Restate the library's messages in the words of the command line.

The library speaks to a Python caller. In backticks it names an argument as `max_det=` or
`plugins=False`, and a function as `yd.export('my.cfg')`. A user of the command line should read
--max-det, --no-plugins and `yolo-deploy export my.cfg`.
"""

import ast
import re
from contextlib import suppress
from functools import cache
from typing import Any

from yolo_deploy.core.errors import shell_quoted

_PYTHON_SNIPPET = re.compile(r"(?<![^\s(])`(yd\.\w+\(.*?\)|[a-z_0-9]+=[^`]*)`")
# Other arguments and functions have the same names on the command line.
_FLAGS = {"confidence": "conf", "settings": "set", "sizes": "size", "batches": "batch"}
_FLAGS |= {"backends": "backend", "precisions": "precision"}
_COMMANDS = {"Detector": "detect", "Classifier": "classify", "benchmark": "bench"}
# The values of these arguments are flags of their own, as --int8 and --triton are.
_CHOSEN_BY_FLAG = {"precision", "target"}


def to_cli_syntax(message: str) -> str:
    return _PYTHON_SNIPPET.sub(_translate, message)


def _translate(match: re.Match[str]) -> str:
    # Text that is not Python, such as `filters=255` in a sentence about a cfg, stays as it is.
    with suppress(AttributeError, SyntaxError, ValueError):
        if match[1].startswith("yd."):
            return f"`{_command(ast.parse(match[1], mode='eval').body)}`"
        name, _, value = match[1].partition("=")
        if _flag_name(name) in _known_flags():
            return _flag(name, ast.literal_eval(value) if value else None)
    return match[0]


def _command(call: Any) -> str:
    words = ["yolo-deploy", _COMMANDS.get(call.func.attr, call.func.attr)]
    words += [shell_quoted(ast.literal_eval(argument)) for argument in call.args]
    words += [_flag(keyword.arg, ast.literal_eval(keyword.value)) for keyword in call.keywords]
    return " ".join(words)


def _flag_name(argument: str) -> str:
    return _FLAGS.get(argument, argument).replace("_", "-")


def _flag(argument: str, value: object) -> str:
    name = _flag_name(argument)
    if name in _CHOSEN_BY_FLAG and value:
        return f"--{value}"
    if value is False:
        return "--scratch" if name == "pretrained" else f"--no-{name}"
    return f"--{name}" if value is None or value is True else f"--{name} {shell_quoted(value)}"


@cache
def _known_flags() -> set[str]:
    """Return every command's flags. Typer rebuilds all the commands each time it is asked."""
    from typer.main import get_command

    from yolo_deploy.cli import app

    group: Any = get_command(app)
    parameters = (parameter for command in group.commands.values() for parameter in command.params)
    flags = {flag for parameter in parameters for flag in parameter.opts if flag.startswith("--")}
    return {flag.removeprefix("--") for flag in flags} | _CHOSEN_BY_FLAG
