"""The Video base class, with its simple sources: a camera, an image file and a list of images."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.images.reading import Image, as_image, read_pages

TimedFrame = tuple[Image, float | None]
"""A frame, and its time in seconds where the source keeps one."""


class Video(ABC):
    """A source of frames."""

    name: str
    """The name that users are shown. For a URL, it is only the scheme, host and port."""
    path: Path | None = None
    """The file, if the source is one on this machine."""
    is_live = False
    """Whether frames arrive in real time. For a URL, this is known only once it is open."""
    rate = Fraction(30)
    """The nominal number of frames a second."""
    pixel_aspect = Fraction(1)

    @property
    def is_local_file(self) -> bool:
        return self.path is not None

    @abstractmethod
    def frames(self) -> Iterator[TimedFrame]:
        """Open the source and yield its frames. Closing the iterator closes the source."""

    def count_frames(self) -> int | None:
        """Return the number of frames, if it is known before they are read."""
        return None


def make_names_unique(videos: Sequence[Video]) -> None:
    """Add a numeric suffix to repeated names, such as those of two streams from one host."""
    taken = {video.name for video in videos}
    numbers: dict[str, int] = {}
    for video in videos:
        name = video.name
        if name in numbers:
            while video.name in taken:
                numbers[name] += 1
                video.name = f"{name} ({numbers[name]})"
            taken.add(video.name)
        numbers.setdefault(name, 1)


class Timeline:
    """Turns a source's timestamps into times that start at zero and always increase.

    A jump backwards, or forwards by `longest_gap` seconds or more, counts as one frame interval.
    """

    def __init__(self, rate: Fraction, longest_gap: float = math.inf) -> None:
        self._longest_gap = longest_gap
        self._frame_seconds, self._shift, self._last = 1 / float(rate), 0.0, -1.0

    def advance(self, seconds: float | None) -> float:
        """Return the next frame's time, given its timestamp or None if it has none."""
        next_frame = 0.0 if self._last < 0 else self._last + self._frame_seconds
        if seconds is None:
            self._last = next_frame
            return next_frame
        if self._last < 0 or not 0 < seconds + self._shift - self._last < self._longest_gap:
            self._shift = next_frame - seconds
        self._last = seconds + self._shift
        return self._last


class ImageSequence(Video):
    """Any iterable of images, read as the frames of a video."""

    name = "frames"

    def __init__(self, images: Iterable[Any]) -> None:
        self._images = images

    def frames(self) -> Iterator[TimedFrame]:
        for image in self._images:
            if isinstance(image, str | os.PathLike):
                yield from ((page.image, None) for page in read_pages(image))
            else:
                # The caller may refill one buffer while we read ahead.
                yield as_image(image).copy(), None


class ImageFile(Video):
    """The pages or frames of one image file, decoded just as `Detector` decodes an image."""

    path: Path

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)

    def frames(self) -> Iterator[TimedFrame]:
        timeline = Timeline(self.rate)
        for page in read_pages(self.path):
            yield page.image, timeline.advance(page.seconds)


class Camera(Video):
    """A local camera, given by its number or its device path and read through OpenCV."""

    is_live = True

    def __init__(self, name: str) -> None:
        self.name = name

    def frames(self) -> Iterator[TimedFrame]:
        device: Any = int(self.name) if self.name.isdecimal() else self.name
        capture = cv2.VideoCapture(device)
        try:
            if not capture.isOpened():
                raise YoloDeployError(
                    f"camera {self.name} does not open. Check that it is plugged in, that no other "
                    "program is using it, and that you have permission to use it."
                )
            if (rate := capture.get(cv2.CAP_PROP_FPS)) > 0:
                self.rate = Fraction(rate).limit_denominator(1001)
            while (result := capture.read())[0]:
                yield as_image(result[1]), None
        finally:
            capture.release()
