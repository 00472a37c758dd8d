"""What a source of frames is, and the simple ones: a camera, and the caller's own images."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

import cv2

from yolo_deploy.errors import YoloDeployError
from yolo_deploy.media.images import Image, as_image

_LONGEST_GAP = 3600  # Seconds. MP4 cannot hold one of seven hours.

Timed = tuple[Image, float | None]
"""A frame, and its time in seconds where the source keeps one."""


class Video(ABC):
    name: str
    """With no password in it."""
    is_live = False
    """It does not wait for its reader, and has no end. An address may tell only once it is open."""
    is_local_file = False
    rate = Fraction(30)
    pixel_aspect = Fraction(1)

    @abstractmethod
    def frames(self) -> Iterator[Timed]:
        """Opens it afresh, and closes it when the iterator is closed."""

    def count_frames(self) -> int | None:
        return None


class Timeline:
    """Times from zero that always rise: a jump back, or by hours, counts as one frame."""

    def __init__(self, rate: Fraction) -> None:
        self._frame, self._shift, self._last = 1 / float(rate), 0.0, -1.0

    def place(self, moment: float | None) -> float:
        next_frame = 0.0 if self._last < 0 else self._last + self._frame
        if moment is None:
            self._last = next_frame
            return next_frame
        if self._last < 0 or not 0 < moment + self._shift - self._last < _LONGEST_GAP:
            self._shift = next_frame - moment
        self._last = moment + self._shift
        return self._last


class Arrays(Video):
    name = "frames"

    def __init__(self, images: Iterable[Any]) -> None:
        self._images = images

    def frames(self) -> Iterator[Timed]:
        for image in self._images:
            yield as_image(image).copy(), None  # It may refill one buffer while we read ahead.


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
