"""Convert decoded pixels of any bit depth, channel count and orientation to upright 8-bit BGR."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from yolo_deploy.core.errors import YoloDeployError

Image = NDArray[np.uint8]
"""An array of shape [height, width, 3] in BGR order."""

MAX_PIXELS = 2**28  # This admits a 200-megapixel photo, and keeps byte offsets within 31 bits.
CHANNEL_COUNTS = (1, 3, 4)
EXIF_ORIENTATION = 0x112
_MAX_12_BIT_VALUE = 4095


class UnknownBitDepthError(YoloDeployError):
    """An image has 16-bit samples, but seems to use fewer of the bits."""


def check_size(width: int, height: int, name: object) -> None:
    if width * height > MAX_PIXELS:
        raise YoloDeployError(
            f"{name} is {width:,}x{height:,}, and the limit is {MAX_PIXELS:,} pixels. Shrink it, "
            "or cut it into tiles."
        )


def white_level(
    pixels: NDArray[Any], stated: int | None, bit_depth: int | None, name: object
) -> int:
    """Return the sample value that stands for full brightness.

    Args:
        pixels: Samples of type uint8 or uint16, with channels last.
        stated: The white level that the file states, if it states one.
        bit_depth: The bit depth that the user gave, for 16-bit samples whose file states none.
        name: What to call the image in an error.
    """
    if pixels.dtype == np.uint8:
        return min(stated or 255, 255)
    brightest = int(pixels[..., :3].max())
    if stated:
        # The PNG standard says to scale samples up to 16 bits, but many cameras do not.
        return stated if brightest <= stated else 65535
    if bit_depth:
        if brightest >> bit_depth:
            raise YoloDeployError(
                f"{name} has a sample of {brightest:,}, which does not fit in {bit_depth} bits. "
                "Give a higher bit depth."
            )
        return (1 << bit_depth) - 1
    if 0 < brightest <= _MAX_12_BIT_VALUE:
        raise UnknownBitDepthError(
            f"{name} has 16-bit samples but none above {brightest:,}, so its real bit depth is "
            f"probably 10 or 12, and it would be read as nearly black. Convert it to 8 bits: "
            "`(image >> 4).astype('uint8')` for 12 bits, and `>> 8` for a dark 16-bit image."
        )
    return 65535


def to_8_bits(pixels: NDArray[Any], white: int) -> Image:
    """Scale the samples so that `white` becomes 255."""
    if white == 255 and pixels.dtype == np.uint8:
        return pixels
    if white == 65535:
        return np.asarray(pixels >> 8, np.uint8)
    values = np.arange(65536)
    # Above 8 bits this is a shift, so it undoes every usual way of widening 8-bit samples.
    lookup = values * 256 // (white + 1) if white > 255 else values * 255 // white
    return np.asarray(lookup.clip(max=255).astype(np.uint8)[pixels])


def to_bgr(pixels: Image) -> Image:
    """Return three channels, by repeating a single channel or by dropping a fourth."""
    if pixels.shape[2] == 1:
        return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR), np.uint8)
    return pixels[..., :3]


def blend_over_black(bgra: Image) -> Image:
    """Blend BGRA over black, since a transparent pixel may still hold a color that was erased."""
    # Viewed as a uint32, a pixel has alpha in its top byte, so this test copies nothing.
    if np.ascontiguousarray(bgra).view("<u4").min() < 0xFF000000:
        bgra = np.asarray(cv2.cvtColor(bgra, cv2.COLOR_RGBA2mRGBA), np.uint8)
    return np.asarray(cv2.cvtColor(bgra, cv2.COLOR_BGRA2BGR), np.uint8)


def apply_orientation(image: Image, orientation: int) -> Image:
    """Rotate and mirror an image upright, given its EXIF orientation from 1 to 8."""
    image = image.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else image
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(image[::rows, ::columns])
