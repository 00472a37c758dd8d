"""Read image files, and images of any other accepted kind, as upright 8-bit BGR arrays."""

import io
import logging
import os
import struct
from collections.abc import Iterator
from importlib import import_module
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.redaction import is_url, redacted_name
from yolo_deploy.io.files import PathLike, existing_file, local_path
from yolo_deploy.io.finding import VIDEO_SUFFIXES
from yolo_deploy.io.images.headers import Header, read_headers
from yolo_deploy.io.images.in_memory import from_array, from_pil_image, from_tensor, is_pil_image
from yolo_deploy.io.images.pixels import (
    EXIF_ORIENTATION,
    apply_orientation,
    blend_over_black,
    check_size,
    to_8_bits,
    to_bgr,
    white_level,
)
from yolo_deploy.io.images.pixels import MAX_PIXELS as MAX_PIXELS
from yolo_deploy.io.images.pixels import Image as Image


class DeviceArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...


class DlpackArray(Protocol):
    def __dlpack_device__(self) -> tuple[int, int]: ...


class PilImage(Protocol):
    """A `PIL.Image.Image`. Naming the class itself would import Pillow at start-up."""

    def getbands(self) -> tuple[str, ...]: ...


EncodedImage = bytes | bytearray | memoryview
ImageSource = PathLike | EncodedImage | NDArray[Any] | PilImage | DeviceArray | DlpackArray
"""Everything that is accepted as one image."""

_USE_A_STREAM = "Use `yolo-deploy detect`, or Detector.stream() in Python."


class Page(NamedTuple):
    """A still image, one page of a TIFF, or one frame of an animation."""

    image: Image
    number: int = 0
    total: int = 1
    seconds: float | None = None
    """The time at which an animation shows this frame."""


def read_pages(path: PathLike, bit_depth: int | None = None) -> Iterator[Page]:
    """Yield every page or frame of an image file, decoding each when it is asked for.

    Args:
        path: The file.
        bit_depth: How many bits of a 16-bit sample are used, for a file that does not say.
    """
    path = local_path(path)
    if not path.is_file():
        if is_url(str(path)):
            raise YoloDeployError(
                f"{redacted_name(path)} is an address, not an image. {_USE_A_STREAM}"
            )
        existing_file(path)
    if path.suffix.lower() in VIDEO_SUFFIXES:
        raise YoloDeployError(f"{path} is a video, not an image. {_USE_A_STREAM}")
    return _decode_pages(path.read_bytes(), path, bit_depth)


def read_image(path: PathLike) -> Image:
    """Return an image file's first page, and log a warning if it has others."""
    return _first_page(read_pages(path), path)


def decode_image(content: bytes, name: object) -> Image:
    """Decode the first page from an image file's bytes. Messages call the image `name`."""
    return _first_page(_decode_pages(content, name, None), name)


def as_image(source: ImageSource) -> Image:
    """Return any kind of image in host memory or on disk as an upright 8-bit BGR array."""
    if isinstance(source, np.ndarray):
        return from_array(source)
    if isinstance(source, str | os.PathLike):
        return read_image(source)
    if isinstance(source, EncodedImage):
        return decode_image(bytes(source), "the encoded image")
    if is_pil_image(source):
        return from_pil_image(source)
    if hasattr(source, "__dlpack_device__"):
        return from_tensor(source)
    raise YoloDeployError(
        "an image must be a path, a NumPy array in BGR order, a tensor, a PIL image or the bytes "
        f"of an image file, not {type(source).__name__}."
    )


def _first_page(pages: Iterator[Page], name: object) -> Image:
    if (page := next(pages)).total > 1:
        logging.getLogger("yolo_deploy").warning(
            "%s has %d frames, and only the first was read. Detector.stream() reads them all.",
            name,
            page.total,
        )
    return page.image


def _decode_pages(content: bytes, name: object, bit_depth: int | None) -> Iterator[Page]:
    import imagesize  # It is slow to import, and arrays do not need it.

    width, height = imagesize.get(io.BytesIO(content), exif_rotation=False)
    check_size(width, height, name)
    try:
        headers = read_headers(content)
    except struct.error as error:
        raise _unreadable_error(name) from error
    if not headers:
        raise _unreadable_error(name)
    # A phone's JPEG holds further images too, but those are previews and depth maps.
    is_stereo = str(name).lower().endswith(".mpo") and b"MPF\0" in content
    if plugin := "Mpo" if is_stereo else headers[0].pillow_format:
        yield from _decode_with_pillow(content, plugin, name, bit_depth)
        return
    buffer = bytearray(content) if headers[0].file_header else content
    for number, header in enumerate(headers):
        if isinstance(buffer, bytearray):
            buffer[: len(header.file_header)] = header.file_header
        page_name = f"{name}, frame {number}," if len(headers) > 1 else name
        yield Page(_decode_with_opencv(buffer, header, page_name, bit_depth), number, len(headers))


def _decode_with_opencv(
    content: bytes | bytearray, header: Header, name: object, bit_depth: int | None
) -> Image:
    if header.unsupported_reason:
        raise YoloDeployError(f"{name} {header.unsupported_reason}")
    check_size(*header.size, name)
    try:
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), header.flags)
    except cv2.error as error:
        raise _unreadable_error(name) from error
    if pixels is None:
        raise _unreadable_error(name)
    if header.loses_low_bits and ((bit_depth or 16) < 16 or 0 < pixels.max() <= 16):
        raise YoloDeployError(
            f"{name} has a bit depth below 16, in a TIFF layout whose low bits cannot be read. "
            "Save it as a PNG, or with its channels interleaved."
        )
    if pixels.dtype == np.uint8 and header.flags != cv2.IMREAD_UNCHANGED and not header.white_level:
        return np.asarray(pixels, np.uint8)  # For an ordinary photo, OpenCV has done everything.
    return _to_upright_bgr(pixels, header, name, bit_depth)


def _decode_with_pillow(
    content: bytes, plugin: str, name: object, bit_depth: int | None
) -> Iterator[Page]:
    # Image.open would apply Pillow's limit on pixels, which is below ours.
    reader = getattr(import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")
    try:
        with reader(io.BytesIO(content)) as file:
            total, seconds = getattr(file, "n_frames", 1), 0.0
            for number in range(total):
                file.seek(number)
                check_size(file.width, file.height, name)
                if file.mode == "I;16":
                    pixels = np.asarray(file)
                else:
                    pixels = cv2.cvtColor(np.asarray(file.convert("RGBA")), cv2.COLOR_RGBA2BGRA)
                header = Header(has_alpha=True, orientation=file.getexif().get(EXIF_ORIENTATION, 1))
                yield Page(_to_upright_bgr(pixels, header, name, bit_depth), number, total, seconds)
                seconds += file.info.get("duration", 0) / 1000
    except (YoloDeployError, MemoryError):
        raise
    except Exception as error:  # Each of Pillow's plugins raises its own types of error.
        raise _unreadable_error(name) from error


def _to_upright_bgr(
    pixels: NDArray[Any], header: Header, name: object, bit_depth: int | None
) -> Image:
    pixels = np.atleast_3d(pixels)
    image = to_8_bits(pixels, white_level(pixels, header.white_level, bit_depth, name))
    image = blend_over_black(image) if header.has_alpha and image.shape[2] == 4 else to_bgr(image)
    return apply_orientation(image, header.orientation)


def _unreadable_error(name: object) -> YoloDeployError:
    return YoloDeployError(
        f"{name} is damaged, or is not an image of a supported type: JPEG, PNG, WebP, TIFF, BMP, "
        "GIF, AVIF, JPEG 2000, PPM or PGM."
    )
