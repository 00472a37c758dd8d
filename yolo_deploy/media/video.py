"""Video files, cameras and network streams, as upright BGR frames."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from yolo_deploy.errors import YoloDeployError, without_secrets
from yolo_deploy.extras import require
from yolo_deploy.files import existing_file
from yolo_deploy.media.images import Image, as_image

TIMEOUT_SECONDS = 10.0
_USUAL_RATE = Fraction(30)
_ADDRESS = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
_CAMERA = re.compile(r"\d{1,3}|/dev/(video\d+|v4l/.+)")

Timed = tuple[Image, float | None]
"""A frame, and its time in seconds where the source keeps one."""


class Video(ABC):
    name: str
    """With no password in it."""
    is_live = False
    """It does not wait for its reader, and has no end. An address may tell only once it is open."""
    is_local_file = False
    rate = _USUAL_RATE
    pixel_aspect = Fraction(1)

    @abstractmethod
    def frames(self) -> Iterator[Timed]:
        """Opens it afresh, and closes it when the iterator is closed."""

    def count_frames(self) -> int | None:
        return None


def is_stream(source: str) -> bool:
    """A camera's number or device, or an address. A file or folder of that name comes first."""
    is_camera = _CAMERA.fullmatch(source) and not (Path(source).is_file() or Path(source).is_dir())
    return bool(is_camera or _ADDRESS.match(source))


def as_video(source: Any) -> Video:
    if isinstance(source, Video):
        return source
    if isinstance(source, int):
        return _Camera(str(source))
    if isinstance(source, str) and is_stream(source):
        return _Encoded(source) if _ADDRESS.match(source) else _Camera(source)
    if isinstance(source, str | os.PathLike):
        return _Encoded(existing_file(source))
    if isinstance(source, Iterable) and not (isinstance(source, np.ndarray) and source.ndim < 4):
        return _Arrays(source)
    raise YoloDeployError(
        "a stream's source must be a video file, a camera's number, an address or an iterable of "
        f"images, not {type(source).__name__}."
    )


class _Arrays(Video):
    name = "frames"

    def __init__(self, images: Iterable[Any]) -> None:
        self._images = images

    def frames(self) -> Iterator[Timed]:
        for image in self._images:
            yield as_image(image).copy(), None  # It may refill one buffer while we read ahead.


class _Camera(Video):
    is_live = True

    def __init__(self, name: str) -> None:
        self.name = name

    def frames(self) -> Iterator[Timed]:
        where: Any = int(self.name) if self.name.isdecimal() else self.name
        capture = cv2.VideoCapture(where)
        try:
            if not capture.isOpened():
                raise YoloDeployError(
                    f"camera {self.name} does not open. Is it plugged in, free and yours to use?"
                )
            if (rate := capture.get(cv2.CAP_PROP_FPS)) > 0:
                self.rate = Fraction(rate).limit_denominator(1001)
            while (result := capture.read())[0]:
                yield as_image(result[1]), None
        finally:
            capture.release()


class _Encoded(Video):
    """Through PyAV: OpenCV hides a damaged file's end, and prints the passwords in addresses."""

    def __init__(self, source: Path | str) -> None:
        self._av = require("av", "video")
        self.is_local_file = isinstance(source, Path)
        self._address = f"file:{source}" if self.is_local_file else str(source)
        self.name = (
            str(source) if self.is_local_file else without_secrets(str(source).replace(" ", "%20"))
        )

    def count_frames(self) -> int | None:
        if not self.is_local_file:
            return None
        with self._open() as container:
            return int(container.streams.best("video").frames) or None

    def frames(self) -> Iterator[Timed]:
        with self._open() as container:
            stream = container.streams.best("video")
            self.is_live = not (self.is_local_file or (container.duration or 0) > 0)
            self.rate = stream.guessed_rate or stream.average_rate or _USUAL_RATE
            self.pixel_aspect = stream.sample_aspect_ratio or Fraction(1)
            # Decoding several frames at once would delay a live one.
            stream.thread_type = "SLICE" if self.is_live else "AUTO"
            try:
                yield from self._decode(container, stream)
            except self._av.FFmpegError as error:
                raise self._failure("read", error) from None

    def _decode(self, container: Any, stream: Any) -> Iterator[Timed]:
        converter, damaged, count = self._av.video.reformatter.VideoReformatter(), 0, 0
        start, seconds = None, 0.0
        for packet in container.demux(stream):
            try:
                decoded = packet.decode()
            except self._av.InvalidDataError:
                damaged += 1
                continue
            for frame in decoded:
                moment = count / float(self.rate) if frame.time is None else frame.time
                start = moment if start is None else start
                seconds, count = moment - start, count + 1
                image = converter.reformat(frame, format="bgr24").to_ndarray()
                if (
                    turns := round(frame.rotation / 90) % 4
                ):  # Phones store it, and leave the pixels.
                    image = np.ascontiguousarray(np.rot90(image, turns))
                yield image, None if self.is_live else seconds
        if self.is_live:
            return
        # By time and not by count, since a trimmed file keeps frames that it does not show.
        length = float((stream.duration or 0) * stream.time_base)
        if damaged or not count or seconds + max(2 / float(self.rate), 1) < 0.98 * length:
            raise YoloDeployError(
                f"{self.name} is damaged or cut short: {count:,} frames could be read"
                f"{f' of {stream.frames:,}' if stream.frames else ''}."
            )

    def _open(self) -> Any:
        # Over UDP, a busy reader loses packets and sees smeared frames.
        options = {"rtsp_transport": "tcp"} if self._address.lower().startswith("rtsp") else {}
        timeout = None if self.is_local_file else TIMEOUT_SECONDS
        try:
            container = self._av.open(
                self._address, options=options, timeout=timeout, metadata_errors="replace"
            )
        except self._av.FFmpegError as error:
            # Not chained, since PyAV's error holds the whole address.
            raise self._failure("open", error) from None
        if not container.streams.video:
            container.close()
            raise YoloDeployError(f"{self.name} holds no video.")
        return container

    def _failure(self, verb: str, error: Any) -> YoloDeployError:
        reason = "no answer in time" if isinstance(error, self._av.ExitError) else error.strerror
        advice = (
            "Is it a whole video file?"
            if self.is_local_file
            else "Check the address and the login."
        )
        return YoloDeployError(f"cannot {verb} {self.name}: {reason}. {advice}")
