"""The errors that a user can act on. Each message gives the cause and the remedy."""

import re
import traceback
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from itertools import groupby
from pathlib import Path

# With a scheme, or a login that has lost it.
_ADDRESS = re.compile(r"\b[a-z][a-z0-9+]+:/\S*[^\s:.,]|[^\s:/@]+:[^\s/\\]\S*@\S*[^\s:.,]", re.I)
_LOGIN = re.compile(r"^(?:\w[\w+]*:/+)?(?:[^:/@]*:)?(.*)@")
# Cameras take passwords under any name, in the path or the query. A channel's number may stay.
_VALUE = re.compile(r"=(?!\d{1,2}(?:&|$))([^&]+)")


def without_secrets(text: str) -> str:
    """Of any address in it."""

    def hide(address: re.Match[str]) -> str:
        # Found before any is masked, since a password may hold = or @.
        found = (*_LOGIN.finditer(address[0]), *_VALUE.finditer(address[0]))
        secret = {at for match in found for at in range(*match.span(1))}
        runs = groupby(enumerate(address[0]), lambda letter: letter[0] in secret)
        return "".join("***" if hidden else "".join(c for _, c in run) for hidden, run in runs)

    return _ADDRESS.sub(hide, text)


class YoloDeployError(Exception):
    """A mistake in a file, an argument or the installation."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


class UnavailableError(YoloDeployError):
    """This machine lacks a package or a device."""


class WrongResultError(YoloDeployError):
    """A GPU back end runs, and does not give the CPU's results."""


class Int8RefusedError(YoloDeployError):
    """INT8 cannot be shown to keep this model's accuracy."""


def one_of(choices: Iterable[object]) -> str:
    *most, last = map(str, choices)
    return f"{', '.join(most)} or {last}" if most else last


def some_of(items: Iterable[object], shown: int = 8) -> str:
    words = [*map(str, items)]
    more = f" and {len(words) - shown:,} more" if len(words) > shown else ""
    return ", ".join(words[:shown]) + more


def listed_problems(problems: Sequence[str], shown: int = 10) -> str:
    """All at once, so that mending a dataset does not take a run for each."""
    if len(problems) == 1:
        return problems[0]
    which = f" The first {shown}:" if len(problems) > shown else ""
    return "\n  ".join([f"the dataset has {len(problems):,} faults.{which}", *problems[:shown]])


def suggestion(word: str, known: Collection[str]) -> str:
    close = get_close_matches(word.lower(), known, n=1, cutoff=0.75)
    return f" Did you mean {close[0]}?" if close else ""


def require_known_key(key: object, known: Collection[str], source: object) -> None:
    if key not in known:
        hint = suggestion(str(key), known) or f" It can set {', '.join(known)}."
        raise YoloDeployError(f"{source} has the unknown key {key}.{hint}")


def failure_in_user_code(error: BaseException) -> str:
    """What went wrong, and the last line that ran outside the installed packages."""
    ours, libraries = Path(__file__).parent, Path(traceback.__file__).parent
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if (path := Path(frame.filename)).is_file()
        and not (path.is_relative_to(ours) or path.is_relative_to(libraries))
        and not {"site-packages", "dist-packages"} & {*path.parts}
    ]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    first_line = str(error).strip().partition("\n")[0][:300]
    return f"{type(error).__name__}: {first_line}{where}"
