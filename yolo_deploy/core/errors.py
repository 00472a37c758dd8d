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

# A scheme may have lost a slash, as it does in a Path, or its colon.
_SCHEME = r"\b(?!file:)([a-z][a-z0-9+]+)://|\b((?:rt[sm]?p|http|ftp)s?|srt|udp|tcp)(?::[/\\]|//)"
# Without a scheme, an address is known by its login, or by a host with a port.
_HOST_AND_PORT = r"(?:localhost|[\w-]+(?:\.[\w-]+)+):\d+[/?]"
_NO_SCHEME = rf"""(?<![^\s'"(=])(?=[^\s:/@'"(=]+:[^\s/\\]\S*@|{_HOST_AND_PORT})"""
_ADDRESS_START = re.compile(f"{_SCHEME}|{_NO_SCHEME}", re.I)
_ADDRESS = re.compile(rf"""(?:{_ADDRESS_START.pattern})\S*[^\s:.,'")]""", re.I)
_HOST = re.compile(r"(\[[\w:.%]+\]|[\w.-]*)(:\d{1,5})?")
_END_OF_A_LOGIN = re.compile(r"#.*@|@(\d+(\.\d+){3}|\[|[\w.-]+:\d|[a-z][\w.-]*/)", re.I)
# Messages tell users where to fetch a model's published weights, and need the whole link.
_WEIGHTS_LINK = re.compile(r"https://[\w./-]+\.weights")


def is_address(text: str) -> bool:
    """Tell whether the text starts as a network address does, even a mistyped one."""
    return bool(_ADDRESS_START.match(text))


def host_of(address: str) -> str | None:
    """Return an address's host and port, or None if they cannot be told from its login.

    The host ends at the first /, ? or #. If a password holds one of those, what comes before it
    looks like a host and is really a part of the login.
    """
    rest = _ADDRESS_START.sub("", address, count=1)
    authority = re.split("[/?#]", rest)[0]
    host, tail = authority.rpartition("@")[2], rest[len(authority) :]
    is_user_name = ":" in host and not re.match(r"localhost:|\[|\d+(\.\d+){3}:", host)
    if "@" in tail and ("@" in authority or is_user_name or _END_OF_A_LOGIN.search(tail)):
        return None
    return host if _HOST.fullmatch(host) else None


def public_name(source: object) -> str:
    """Return a path as it is, and an address as its scheme, host and port alone.

    Everything else in an address can be secret: cameras take passwords in the login, the path and
    the query, and a stream key is just a part of the path.
    """
    text = str(source)
    if not (start := _ADDRESS_START.search(text)):
        return text
    scheme, host = start[1] or start[2], host_of(text[start.start() :])
    prefix = text[: start.start()] + (f"{scheme}://" if scheme else "")
    return prefix + ("***" if host is None else host)


def without_secrets(text: str) -> str:
    """Return the text with each address in it cut down to its scheme, host and port."""
    return _ADDRESS.sub(
        lambda found: found[0] if _WEIGHTS_LINK.fullmatch(found[0]) else public_name(found[0]), text
    )


class YoloDeployError(Exception):
    """A mistake in a file, an argument or the installation."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


class UnavailableError(YoloDeployError):
    """This machine lacks a package or a device."""


class WrongResultError(YoloDeployError):
    """A back end runs, but does not give the results of the ONNX file on the CPU."""


class Int8RefusedError(YoloDeployError):
    """INT8 cannot be shown to keep this model's accuracy."""


def shell_quoted(word: object) -> str:
    """Return a word of a suggested command as it must be typed in this platform's shell."""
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


def some_of(items: Iterable[object], shown: int = 8) -> str:
    """Return the first items with commas between them, and a count of the rest."""
    words = [*map(str, items)]
    more = f" and {len(words) - shown:,} more" if len(words) > shown else ""
    return ", ".join(words[:shown]) + more


def listed_problems(problems: Sequence[str], shown: int = 10) -> str:
    """List a dataset's problems together, so that mending them does not take a run for each."""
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
    ours, libraries = Path(__file__).parents[1], Path(traceback.__file__).parent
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
