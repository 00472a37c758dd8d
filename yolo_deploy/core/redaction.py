"""Recognise URLs, and keep their passwords and stream keys out of messages."""

import re

# A scheme may have lost a slash, as it does in a Path, or its colon.
_SCHEME = r"\b(?!file:)([a-z][a-z0-9+]+)://|\b((?:rt[sm]?p|http|ftp)s?|srt|udp|tcp)(?::[/\\]|//)"
# Without a scheme, a URL is recognised by its user:password@, or by a host with a port.
_HOST_AND_PORT = r"(?:localhost|[\w-]+(?:\.[\w-]+)+):\d+[/?]"
_NO_SCHEME = rf"""(?<![^\s'"(=])(?=[^\s:/@'"(=]+:[^\s/\\]\S*@|{_HOST_AND_PORT})"""
_URL_START = re.compile(f"{_SCHEME}|{_NO_SCHEME}", re.I)
_ADDRESS = re.compile(rf"""(?:{_URL_START.pattern})\S*[^\s:.,'")]""", re.I)
_HOST = re.compile(r"(\[[\w:.%]+\]|[\w.-]*)(:\d{1,5})?")
_END_OF_CREDENTIALS = re.compile(r"#.*@|@(\d+(\.\d+){3}|\[|[\w.-]+:\d|[a-z][\w.-]*/)", re.I)
# Messages tell users where to fetch a model's published weights, and need the whole link.
_WEIGHTS_LINK = re.compile(r"https://[\w./-]+\.weights")


def is_url(text: str) -> bool:
    """Tell whether the text starts like a URL, even a mistyped one."""
    return bool(_URL_START.match(text))


def host_of(address: str) -> str | None:
    """Return a URL's host and port, or None if they cannot be told apart from its credentials.

    The host ends at the first /, ? or #. If a password holds one of those, what comes before it
    looks like a host and is really a part of the credentials.
    """
    rest = _URL_START.sub("", address, count=1)
    authority = re.split("[/?#]", rest)[0]
    host, tail = authority.rpartition("@")[2], rest[len(authority) :]
    is_user_name = ":" in host and not re.match(r"localhost:|\[|\d+(\.\d+){3}:", host)
    if "@" in tail and ("@" in authority or is_user_name or _END_OF_CREDENTIALS.search(tail)):
        return None
    return host if _HOST.fullmatch(host) else None


def redacted_name(source: object) -> str:
    """Return a path as it is, and a URL as its scheme, host and port alone.

    Everything else in a URL can be secret: cameras take passwords before the host, in the path and
    the query, and a stream key is just a part of the path.
    """
    text = str(source)
    if not (start := _URL_START.search(text)):
        return text
    scheme, host = start[1] or start[2], host_of(text[start.start() :])
    prefix = text[: start.start()] + (f"{scheme}://" if scheme else "")
    return prefix + ("***" if host is None else host)


def redact_urls(text: str) -> str:
    """Return the text with each URL in it cut down to its scheme, host and port."""
    return _ADDRESS.sub(
        lambda found: found[0] if _WEIGHTS_LINK.fullmatch(found[0]) else redacted_name(found[0]),
        text,
    )
