"""Resize and pad images to the network's input, and map boxes back to the source image."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from yolo_deploy.core.spec import CROPPING_FITS, ModelSpec
from yolo_deploy.io.images.device import DeviceImage
from yolo_deploy.io.images.reading import Image

AnyImage = TypeVar("AnyImage", bound=Image | DeviceImage)


class LetterboxTransform(NamedTuple):
    """The size of a source image, and its offset and size inside the network's input."""

    width: int
    height: int
    left: int
    top: int
    resized_width: int
    resized_height: int

    @classmethod
    def of(cls, image: Image | DeviceImage, spec: ModelSpec) -> "LetterboxTransform":
        """Return the transform that the model's resize mode, `spec.fit`, gives for an image."""
        height, width = image.shape[:2]
        resized = (spec.width, spec.height)
        if spec.fit == "letterbox":
            if spec.width * height < spec.height * width:
                resized = (spec.width, max(height * spec.width // width, 1))
            else:
                resized = (max(width * spec.height // height, 1), spec.height)
        elif spec.fit in ("rounded-letterbox", "corner"):
            # This rounds as Ultralytics and YOLOX do, since one pixel more or less changes scores.
            scale = min(spec.width / width, spec.height / height)
            to_int: Callable[[float], int] = int if spec.fit == "corner" else round
            resized = (max(to_int(width * scale), 1), max(to_int(height * scale), 1))
        left, top = (spec.width - resized[0]) // 2, (spec.height - resized[1]) // 2
        if spec.fit == "corner":
            left = top = 0
        return cls(width, height, left, top, *resized)

    def to_source(self, xyxy: NDArray[np.float32]) -> NDArray[np.float32]:
        """Map boxes or points from the network's input to the source image, and clip them."""
        scale = (self.width / self.resized_width, self.height / self.resized_height)
        corners = (xyxy.reshape(-1, 2) - (self.left, self.top)) * scale
        clipped = np.minimum(np.maximum(corners, 0), (self.width, self.height))
        return np.asarray(clipped.reshape(xyxy.shape), np.float32)


def center_crop_if_needed(image: AnyImage, spec: ModelSpec) -> AnyImage:
    """Return the center crop if the model's resize mode has one, or else the whole image.

    An antialiased crop needs an image on the host. It already has the input's size, so the resize
    that follows only copies it.
    """
    if spec.fit == "antialiased-crop":
        from yolo_deploy.io.images.antialiasing import antialiased_crop  # Pillow is slow to load.

        assert not isinstance(image, DeviceImage)
        return cast(AnyImage, antialiased_crop(image, spec.width, spec.height))
    if spec.fit != "crop":
        return image
    height, width = image.shape[:2]
    rows = max(min(height, width * spec.height // spec.width), 1)
    columns = max(min(width, height * spec.width // spec.height), 1)
    top, left = (height - rows) // 2, (width - columns) // 2
    return cast(AnyImage, image[top : top + rows, left : left + columns])


def preprocess(images: Sequence[Image], spec: ModelSpec) -> NDArray[np.float32]:
    """Preprocess images into a float32 NCHW batch, as plugins/resize.cu does on a GPU."""
    batch = np.empty((len(images), spec.channels, spec.height, spec.width), np.float32)
    for source, canvas in zip(images, batch, strict=True):
        transform, resized = _resize(source, spec)
        planes = cv2.split(resized)[:: -1 if spec.color == "rgb" else 1]
        if resized.shape[:2] != canvas.shape[1:]:
            canvas.fill(spec.pad_value)
        rows = slice(transform.top, transform.top + transform.resized_height)
        columns = slice(transform.left, transform.left + transform.resized_width)
        for plane, target in zip(planes, canvas[:, rows, columns], strict=True):
            np.multiply(plane, np.float32(spec.pixel_scale), out=target)
    return batch


def accepts_uint8_input(spec: ModelSpec) -> bool:
    """Return whether the padded input can be held as uint8.

    Darknet's letterbox pads with 0.5, which lies between two 8-bit values.
    """
    level = spec.pad_value / spec.pixel_scale
    return spec.fit in ("stretch", *CROPPING_FITS) or (
        0 <= level <= 255 and abs(level - round(level)) < 1e-3
    )


def preprocess_uint8(image: Image, spec: ModelSpec) -> NDArray[Any]:
    """Return the resized and padded input before it is scaled, as a uint8 HWC array."""
    transform, resized = _resize(image, spec)
    if spec.color == "rgb":
        cv2.cvtColor(resized, cv2.COLOR_BGR2RGB, resized)
    below = spec.height - transform.top - transform.resized_height
    right = spec.width - transform.left - transform.resized_width
    if any(margins := (transform.top, below, transform.left, right)):
        pad_color = [round(spec.pad_value / spec.pixel_scale)] * 3
        resized = cv2.copyMakeBorder(resized, *margins, cv2.BORDER_CONSTANT, value=pad_color)
    return resized.reshape(spec.height, spec.width, spec.channels)


def _resize(source: Image, spec: ModelSpec) -> tuple[LetterboxTransform, NDArray[Any]]:
    transform = LetterboxTransform.of(image := center_crop_if_needed(source, spec), spec)
    resized = cv2.resize(image, (transform.resized_width, transform.resized_height))
    return transform, cv2.cvtColor(resized, cv2.COLOR_BGR2GRAY) if spec.color == "gray" else resized
