"""Open a file or a URL with FFmpeg, and work out from its log why that failed."""

import logging
import os
import re
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.extras import require
from yolo_deploy.core.redaction import host_of, redacted_name

Log = list[tuple[int, str, str]]
"""The level, origin and text of each message. The text may hold a full URL with a password."""

TIMEOUT_SECONDS = 10.0
_DEBIAN_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def check_url(address: str) -> None:
    """Refuse a URL that FFmpeg would misparse, sending part of the credentials to a wrong host."""
    if host_of(address) is None:
        raise YoloDeployError(
            f"cannot tell the host of {redacted_name(address)} from its login. In a user name or a "
            "password, write # as %23, / as %2F, ? as %3F and @ as %40. In a path, write @ as %40. "
            "A port must be a number."
        )


def captured_errors() -> AbstractContextManager[Log]:
    """Collect the errors that FFmpeg logs in this thread. Some are reported in no other way."""
    log = require("av", "video").logging
    if log.get_level() is None:
        # PyAV's log is off by default. What other threads log stays as silent as it was.
        logger = logging.getLogger("libav")
        logger.addHandler(logging.NullHandler())
        logger.propagate = False
        log.set_level(log.ERROR)
    log.set_skip_repeated(False)  # Two sources can fail with the same message.
    capture: AbstractContextManager[Log] = log.Capture()
    return capture


def open_input(source: Path | str, log: Log) -> Any:
    """Open a file or a URL, and return PyAV's container. `log` is from `captured_errors`."""
    # FFmpeg would mistake the timestamp reset in a concatenated file for a jump of 26 hours.
    options = {"correct_ts_overflow": "0"}
    if isinstance(source, Path):
        # The MPEG-TS demuxer logs lost bytes only when it has to search further than this.
        return _open(f"file:{source}", options | {"resync_size": "376"})
    options |= _tls_options()
    if source.lower().startswith("rtsp"):
        options["rtsp_transport"] = "tcp"  # Over UDP, a busy reader loses packets.
    try:
        return _open(source, options, timeout=TIMEOUT_SECONDS)
    except require("av", "video").FFmpegError:
        if not (source.lower().startswith("http") and _certificate_problem(log)):
            raise
    # FFmpeg does not pass the trusted certificates on to a playlist's segments, so we open each.
    log.clear()
    return _open(source, options, timeout=TIMEOUT_SECONDS, io_open=_RemoteFile)


def _open(address: str, options: dict[str, str], **more: Any) -> Any:
    av = require("av", "video")
    if int(av.__version__.split(".")[0]) >= 19:
        return av.open(address, options=options, **more)
    # Earlier versions crash if `options` is given for a format that finds its streams late, as
    # FLV does. They also raise an error for a metadata tag that is not UTF-8.
    return av.open(address, container_options=options, metadata_errors="replace", **more)


def is_growing_playlist(address: str, may_be_master: bool = True) -> bool:
    """Return whether an HLS playlist belongs to an event that is still being broadcast."""
    try:
        with closing(_RemoteFile(address, 0, {})) as file:
            text = b"".join(iter(partial(file.read, 65536), b"")).decode(errors="replace")
    except require("av", "video").FFmpegError:
        return False  # The playlist has already opened, so it can still be read as a file.
    if may_be_master and (variant := re.search(r"#EXT-X-STREAM-INF.*\s+(\S+)", text)):
        return is_growing_playlist(urljoin(address, variant[1]), may_be_master=False)
    return "#EXT-X-PLAYLIST-TYPE:EVENT" in text and "#EXT-X-ENDLIST" not in text


def describe_network_error(error: Any, log: Log) -> str:
    """Return the cause and the remedy of PyAV's error, without the URL that it holds."""
    if problem := _certificate_problem(log):
        if (trusted := os.environ.get("SSL_CERT_FILE")) and not Path(trusted).is_file():
            return f"SSL_CERT_FILE names {trusted}, which does not exist. Check the path."
        return (
            f"its TLS certificate is not trusted ({problem}). It must be current and name this "
            "host. To trust a camera's own certificate, set SSL_CERT_FILE to a PEM file of it."
        )
    if any(origin == "tls" for _, origin, _ in log):
        return "the TLS connection failed. Does the server use TLS on this port?"
    if any(text.startswith("Failed to resolve") for _, _, text in log):
        return "its host name is unknown. Check the address."
    av = require("av", "video")
    reason = "no answer in time" if isinstance(error, av.ExitError) else error.strerror
    if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
        return f"{reason}. Check the login."
    return f"{reason}. Check the address; if it is a file, download it first."


def _certificate_problem(log: Log) -> str | None:
    problems = (text.strip() for _, origin, text in log if origin == "tls")
    return next((text for text in problems if "certificate" in text.lower()), None)


def _tls_options() -> dict[str, str]:
    """Return the options that make FFmpeg verify servers against the trusted certificates.

    PyAV 17 verifies nothing by default, and PyAV 19 looks for certificates where Debian has none.
    """
    import ssl  # It is slow to import, and files do not need it.

    # Some builds of Python do not know where the system's certificates are either.
    known = (ssl.get_default_verify_paths().cafile or "", _DEBIAN_CERTIFICATES)
    trusted = os.environ.get("SSL_CERT_FILE") or next(filter(os.path.isfile, known), None)
    return {"tls_verify": "1"} | ({"ca_file": trusted} if trusted else {})


class _RemoteFile:
    """A file-like object over a URL, which FFmpeg fetches with our TLS options."""

    def __init__(self, address: str, _flags: int, options: dict[str, str]) -> None:
        options = options | _tls_options()
        self._container = _open(address, options, format="data", timeout=TIMEOUT_SECONDS)
        self._packets, self._unread = self._container.demux(), b""

    def read(self, size: int) -> bytes:
        content = self._unread or bytes(next(self._packets, b""))
        self._unread = content[size:]
        return content[:size]

    def close(self) -> None:
        self._container.close()
