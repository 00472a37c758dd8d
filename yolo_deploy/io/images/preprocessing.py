"""Where an image lies in the network's input: the way in for pixels, and the way out for boxes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.io.images.device import DeviceImage
from yolo_deploy.io.images.reading import Image

AnyImage = TypeVar("AnyImage", bound=Image | DeviceImage)


class LetterboxTransform(NamedTuple):
    width: int
    height: int
    left: int
    top: int
    fitted_width: int
    fitted_height: int

    @classmethod
    def of(cls, image: Image | DeviceImage, spec: ModelSpec) -> "LetterboxTransform":
        height, width = image.shape[:2]
        fitted = (spec.width, spec.height)
        if spec.fit == "letterbox":
            if spec.width * height < spec.height * width:
                fitted = (spec.width, max(height * spec.width // width, 1))
            else:
                fitted = (max(width * spec.height // height, 1), spec.height)
        elif spec.fit in ("rounded-letterbox", "corner"):
            # In floating point, as Ultralytics and YOLOX do it: a pixel more or less moves scores.
            scale = min(spec.width / width, spec.height / height)
            whole: Callable[[float], int] = int if spec.fit == "corner" else round
            fitted = (max(whole(width * scale), 1), max(whole(height * scale), 1))
        left, top = (spec.width - fitted[0]) // 2, (spec.height - fitted[1]) // 2
        if spec.fit == "corner":
            left = top = 0
        return cls(width, height, left, top, *fitted)

    def to_source(self, xyxy: NDArray[np.float32]) -> NDArray[np.float32]:
        """Input pixels -> source pixels, clipped to the image."""
        scale = (self.width / self.fitted_width, self.height / self.fitted_height)
        corners = (xyxy.reshape(-1, 2) - (self.left, self.top)) * scale
        clipped = np.minimum(np.maximum(corners, 0), (self.width, self.height))
        return np.asarray(clipped.reshape(-1, 4), np.float32)


def visible_part(image: AnyImage, spec: ModelSpec) -> AnyImage:
    """All of it, or with the `crop` fit the largest central part that has the input's shape."""
    if spec.fit != "crop":
        return image
    height, width = image.shape[:2]
    rows = max(min(height, width * spec.height // spec.width), 1)
    columns = max(min(width, height * spec.width // spec.height), 1)
    top, left = (height - rows) // 2, (width - columns) // 2
    return cast(AnyImage, image[top : top + rows, left : left + columns])


def network_input(images: Sequence[Image], spec: ModelSpec) -> NDArray[np.float32]:
    """The CPU's twin of plugins/resize.cu."""
    batch = np.empty((len(images), spec.channels, spec.height, spec.width), np.float32)
    for source, canvas in zip(images, batch, strict=True):
        place, fitted = _resized(source, spec)
        planes = cv2.split(fitted)[:: -1 if spec.color == "rgb" else 1]
        if fitted.shape[:2] != canvas.shape[1:]:
            canvas.fill(spec.pad_value)
        rows = slice(place.top, place.top + place.fitted_height)
        columns = slice(place.left, place.left + place.fitted_width)
        for plane, target in zip(planes, canvas[:, rows, columns], strict=True):
            np.multiply(plane, np.float32(spec.pixel_scale), out=target)
    return batch


def fits_in_bytes(spec: ModelSpec) -> bool:
    """Darknet's letterbox pads with 0.5, which lies between two 8-bit values."""
    level = spec.pad_value / spec.pixel_scale
    return spec.fit in ("stretch", "crop") or (
        0 <= level <= 255 and abs(level - round(level)) < 1e-3
    )


def network_bytes(image: Image, spec: ModelSpec) -> NDArray[Any]:
    """The input before it is scaled, as [row, column, channel]."""
    place, fitted = _resized(image, spec)
    if spec.color == "rgb":
        cv2.cvtColor(fitted, cv2.COLOR_BGR2RGB, fitted)
    below = spec.height - place.top - place.fitted_height
    right = spec.width - place.left - place.fitted_width
    if any(margins := (place.top, below, place.left, right)):
        grey = [round(spec.pad_value / spec.pixel_scale)] * 3
        fitted = cv2.copyMakeBorder(fitted, *margins, cv2.BORDER_CONSTANT, value=grey)
    return fitted.reshape(spec.height, spec.width, spec.channels)


def _resized(source: Image, spec: ModelSpec) -> tuple[LetterboxTransform, NDArray[Any]]:
    place = LetterboxTransform.of(image := visible_part(source, spec), spec)
    fitted = cv2.resize(image, (place.fitted_width, place.fitted_height))
    return place, cv2.cvtColor(fitted, cv2.COLOR_BGR2GRAY) if spec.color == "gray" else fitted
