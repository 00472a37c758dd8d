"""Decoded samples of any depth, channel count and orientation, as upright 8-bit BGR."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from yolo_deploy.core.errors import YoloDeployError

Image = NDArray[np.uint8]

_TWELVE_BITS = 4095


def find_white(
    pixels: NDArray[Any], stated: int | None, bit_depth: int | None, name: object, remedy: str
) -> int:
    """Return the sample value that stands for full brightness.

    Args:
        pixels: Samples of type uint8 or uint16, with channels last.
        stated: The value that the file states, if it does.
        bit_depth: The user's depth for 16-bit samples whose file states none.
        name: What to call the image in an error.
        remedy: How the user can give the depth.
    """
    if pixels.dtype == np.uint8:
        return min(stated or 255, 255)
    brightest = int(pixels[..., :3].max())
    if stated:
        # The PNG standard has samples scaled up to 16 bits, but many cameras leave them as read.
        return stated if brightest <= stated else 65535
    if bit_depth:
        if brightest >> bit_depth:
            raise YoloDeployError(
                f"{name} has a sample of {brightest:,}, which does not fit in {bit_depth} bits. "
                "Give a higher bit depth."
            )
        return (1 << bit_depth) - 1
    if 0 < brightest <= _TWELVE_BITS:
        raise YoloDeployError(
            f"{name} has 16-bit samples but none above {brightest:,}, so its real bit depth is "
            f"probably 10 or 12, and it would be read as nearly black. {remedy}"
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
    table = values * 256 // (white + 1) if white > 255 else values * 255 // white
    return np.asarray(table.clip(max=255).astype(np.uint8)[pixels])


def to_bgr(pixels: Image) -> Image:
    """Repeat a single channel, or leave out a fourth."""
    if pixels.shape[2] == 1:
        return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR), np.uint8)
    return pixels[..., :3]


def over_black(bgra: Image) -> Image:
    """Blend onto black, since a transparent pixel still holds the colour that was erased."""
    # Read as one number, a pixel has alpha in its top byte, so this test copies nothing.
    if np.ascontiguousarray(bgra).view("<u4").min() < 0xFF000000:
        bgra = np.asarray(cv2.cvtColor(bgra, cv2.COLOR_RGBA2mRGBA), np.uint8)
    return np.asarray(cv2.cvtColor(bgra, cv2.COLOR_BGRA2BGR), np.uint8)


def upright(image: Image, orientation: int) -> Image:
    """Apply an EXIF orientation, 1 to 8."""
    image = image.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else image
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(image[::rows, ::columns])
