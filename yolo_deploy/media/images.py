"""Any image that a user has, as upright 8-bit BGR."""

import io
import os
from typing import Any, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from yolo_deploy.errors import YoloDeployError
from yolo_deploy.files import PathLike, existing_file

Image = NDArray[np.uint8]


class DeviceArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...


class DlpackArray(Protocol):
    def __dlpack_device__(self) -> tuple[int, int]: ...


ImageSource = PathLike | NDArray[Any] | DeviceArray | DlpackArray

MAX_PIXELS = 2**28  # Above a 200-megapixel phone's, and its bytes can be counted in 31 bits.


def read_image(path: PathLike) -> Image:
    return decode_image(existing_file(path).read_bytes(), path)


def decode_image(content: bytes, name: object) -> Image:
    import imagesize  # It is slow to import, and arrays do not need it.

    width, height = imagesize.get(io.BytesIO(content), exif_rotation=False)
    _check_size(width, height, name)
    try:
        # IMREAD_COLOR applies the EXIF rotation, and converts grey, alpha and 16 bits.
        image = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:
        image = None
    if image is None:
        raise YoloDeployError(
            f"{name} is damaged, or is not an image of a supported type: JPEG, PNG, WebP, TIFF, "
            "BMP, AVIF, JPEG 2000, PPM or PGM."
        )
    return np.asarray(image, np.uint8)


def as_image(source: ImageSource) -> Image:
    if isinstance(source, str | os.PathLike):
        return read_image(source)
    if not isinstance(source, np.ndarray):
        raise YoloDeployError(
            f"an image must be a path or a NumPy array in BGR order, not {type(source).__name__}."
        )
    pixels = source[..., None] if source.ndim == 2 else source
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise YoloDeployError(
            f"an image must have the shape (height, width, 3), not {source.shape}. "
            "Give several images as a list."
        )
    _check_size(pixels.shape[1], pixels.shape[0], "the image")
    if pixels.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise YoloDeployError(f"an image must hold uint8 values, 0 to 255, not {pixels.dtype}.")
    if pixels.shape[2] == 1:
        return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR), np.uint8)
    return pixels[..., :3]


def _check_size(width: int, height: int, name: object) -> None:
    if width * height > MAX_PIXELS:
        raise YoloDeployError(
            f"{name} is {width:,}x{height:,}, and the limit is {MAX_PIXELS:,} pixels. Shrink it, "
            "or cut it into tiles."
        )
