"""The errors that a user can act on, and helpers for writing their messages.

A message gives the cause and the remedy. It names Python's arguments in backticks, as in
`max_det=`, and the command line restates them as its flags.
"""

import re
import shlex
import sys
import traceback
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path

from yolo_deploy.core.redaction import redact_urls


class YoloDeployError(Exception):
    """A mistake in a file, an argument or the installation."""

    def __init__(self, message: str) -> None:
        super().__init__(redact_urls(message))


class UnavailableError(YoloDeployError):
    """This machine lacks a package or a device."""


class WrongResultError(YoloDeployError):
    """A back end runs, but does not give the results of the ONNX file on the CPU."""


class Int8RefusedError(YoloDeployError):
    """INT8 cannot be shown to keep this model's accuracy."""


def shell_quoted(word: object) -> str:
    """Quote one argument of a suggested command for this platform's shell."""
    text = str(word)
    if sys.platform != "win32":
        return shlex.quote(text)
    if re.fullmatch(r"[\w+=:./\\-]+", text):
        return text
    # cmd.exe knows only double quotes. Backslashes are doubled where a quote follows them.
    return '"' + re.sub(r'(\\*)("|\Z)', lambda m: 2 * m[1] + '\\"' * len(m[2]), text) + '"'


def example(function: str, *arguments: object, **keywords: object) -> str:
    """Return a call of the public API for a message. The command line shows it as a command."""
    words = [repr(str(argument)) for argument in arguments]
    words += [f"{key}={str(x) if isinstance(x, Path) else x!r}" for key, x in keywords.items()]
    return f"`yd.{function}({', '.join(words)})`"


def one_of(choices: Iterable[object]) -> str:
    """Return the choices as "a, b or c"."""
    *most, last = map(str, choices)
    return f"{', '.join(most)} or {last}" if most else last


def list_some(items: Iterable[object], shown: int = 8) -> str:
    """Return the first items with commas between them, and a count of the rest."""
    words = [*map(str, items)]
    more = f" and {len(words) - shown:,} more" if len(words) > shown else ""
    return ", ".join(words[:shown]) + more


def listed_problems(problems: Sequence[str], shown: int = 10) -> str:
    """List a dataset's problems together, so that the user can fix them all after one run."""
    if len(problems) == 1:
        return problems[0]
    which = f" The first {shown}:" if len(problems) > shown else ""
    return "\n  ".join([f"the dataset has {len(problems):,} faults.{which}", *problems[:shown]])


def suggestion(word: str, known: Collection[str]) -> str:
    """Return " Did you mean ...?" for a misspelt word, or nothing if no known word is close."""
    close = get_close_matches(word.lower(), known, n=1, cutoff=0.75)
    return f" Did you mean {close[0]}?" if close else ""


def require_known_key(key: object, known: Collection[str], source: object) -> None:
    if key not in known:
        hint = suggestion(str(key), known) or f" It can set {', '.join(known)}."
        raise YoloDeployError(f"{source} has the unknown key {key}.{hint}")


def failure_in_user_code(error: BaseException) -> str:
    """Describe an exception, with the last line that ran outside the installed packages."""
    our_package, standard_library = Path(__file__).parents[1], Path(traceback.__file__).parent
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if (path := Path(frame.filename)).is_file()
        and not (path.is_relative_to(our_package) or path.is_relative_to(standard_library))
        and not {"site-packages", "dist-packages"} & {*path.parts}
    ]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    first_line = str(error).strip().partition("\n")[0][:300]
    return f"{type(error).__name__}: {first_line}{where}"
