"""What a source of frames is, and the simple ones: a camera, and still images."""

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

Timed = tuple[Image, float | None]
"""A frame, and its time in seconds where the source keeps one."""


class Video(ABC):
    name: str
    """What users are shown. For an address, it is only the scheme, host and port."""
    path: Path | None = None
    """The file, if the source is one on this machine."""
    is_live = False
    """It does not wait for its reader, and has no end. An address may tell only once it is open."""
    rate = Fraction(30)
    pixel_aspect = Fraction(1)

    @property
    def is_local_file(self) -> bool:
        return self.path is not None

    @abstractmethod
    def frames(self) -> Iterator[Timed]:
        """Opens it afresh, and closes it when the iterator is closed."""

    def count_frames(self) -> int | None:
        return None


def name_apart(videos: Sequence[Video]) -> None:
    """Number the names that repeat, as those of two channels of one recorder do."""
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
    """Times from zero that always rise. A jump back, or past `longest_gap`, counts as one frame."""

    def __init__(self, rate: Fraction, longest_gap: float = math.inf) -> None:
        self._longest_gap = longest_gap
        self._frame, self._shift, self._last = 1 / float(rate), 0.0, -1.0

    def place(self, moment: float | None) -> float:
        next_frame = 0.0 if self._last < 0 else self._last + self._frame
        if moment is None:
            self._last = next_frame
            return next_frame
        if self._last < 0 or not 0 < moment + self._shift - self._last < self._longest_gap:
            self._shift = next_frame - moment
        self._last = moment + self._shift
        return self._last


class Arrays(Video):
    name = "frames"

    def __init__(self, images: Iterable[Any]) -> None:
        self._images = images

    def frames(self) -> Iterator[Timed]:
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

    def frames(self) -> Iterator[Timed]:
        timeline = Timeline(self.rate)
        for page in read_pages(self.path):
            yield page.image, timeline.place(page.seconds)


class Camera(Video):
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
