"""Convert NumPy arrays, CPU tensors and PIL images to 8-bit BGR arrays.

This module imports neither PyTorch nor Pillow. A caller who holds one of their objects has
already imported the library, so it is looked up in `sys.modules`.
"""

import sys
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.images.pixels import (
    CHANNEL_COUNTS,
    EXIF_ORIENTATION,
    Image,
    apply_orientation,
    blend_over_black,
    check_size,
    to_8_bits,
    to_bgr,
    white_level,
)


def is_pil_image(source: object) -> bool:
    return isinstance(source, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def is_torch_tensor(source: object) -> bool:
    return isinstance(source, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_channels_first_tensor(source: Any) -> bool:
    """Return whether `source` is a PyTorch tensor of shape [C, H, W], as torchvision gives."""
    return is_torch_tensor(source) and source.ndim == 3 and _has_channels_first(source.shape)


def from_array(array: NDArray[Any]) -> Image:
    """Check a grayscale, BGR or BGRA array, and return it as BGR. 8-bit color is not copied."""
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] not in CHANNEL_COUNTS or not pixels.size:
        message = f"an image must have the shape (height, width, 3), not {array.shape}."
        if array.ndim == 3 and array.size and _has_channels_first(array.shape):
            message += " Its channels come first (CHW); move them with image.transpose(1, 2, 0)."
        raise YoloDeployError(message)
    check_size(pixels.shape[1], pixels.shape[0], "the image")
    if pixels.dtype == np.uint16:
        pixels = to_8_bits(pixels, white_level(pixels, None, None, "the image"))
    if pixels.dtype != np.uint8:
        raise _wrong_dtype_error(str(pixels.dtype))
    return to_bgr(pixels)


def from_tensor(tensor: Any) -> Image:
    """Return a CPU tensor as BGR. A channels-first PyTorch tensor is RGB, and any other is BGR."""
    array = tensor_as_array(tensor)
    if is_channels_first_tensor(tensor):
        return from_array(array.transpose(1, 2, 0))[:, :, ::-1]
    return from_array(array)


def tensor_as_array(tensor: Any) -> NDArray[Any]:
    """Return a NumPy view of a tensor in host memory, through DLPack."""
    # This comes first because DLPack refuses bfloat16 and tensors that require gradients.
    if "float" in (dtype := str(getattr(tensor, "dtype", ""))):
        raise _wrong_dtype_error(dtype)
    try:
        return np.from_dlpack(tensor)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise YoloDeployError(
            f"this {type(tensor).__name__} cannot be read from host memory ({error}). Copy it "
            "there first, as `tensor.cpu()` does."
        ) from error


def from_pil_image(image: Any) -> Image:
    """Return a PIL image of any mode as upright BGR, with transparency blended over black."""
    check_size(image.width, image.height, "the image")
    try:
        image.load()  # Loading a TIFF applies its orientation and removes the tag.
        orientation = image.getexif().get(EXIF_ORIENTATION, 1)
        if image.mode.startswith(("I", "F")):
            pixels = _high_depth_samples(np.asarray(image), image.mode)
        elif image.has_transparency_data:
            # Pillow can convert gray with premultiplied alpha (La) only to straight alpha (LA).
            rgba = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
            pixels = blend_over_black(_swap_red_and_blue(np.asarray(rgba)))
        else:
            rgb = image if image.mode == "RGB" else image.convert("RGB")
            pixels = _swap_red_and_blue(np.asarray(rgb))
    except (OSError, ValueError, SyntaxError) as error:  # Pillow decodes a file only when used.
        raise YoloDeployError(f"the PIL image cannot be read: {error}.") from error
    return apply_orientation(from_array(pixels), orientation)


def _swap_red_and_blue(pixels: NDArray[Any]) -> NDArray[Any]:
    if not pixels.size:
        raise YoloDeployError("the PIL image is empty.")
    return cv2.cvtColor(pixels, cv2.COLOR_RGBA2BGRA if pixels.shape[2] == 4 else cv2.COLOR_RGB2BGR)


def _high_depth_samples(samples: NDArray[Any], mode: str) -> NDArray[Any]:
    """Return the samples of Pillow's 16-bit and 32-bit grayscale modes as uint8 or uint16."""
    if mode.startswith("I;16"):
        return samples.astype(np.uint16)
    low, high = samples.min(), samples.max()
    # Pillow's own conversions to these modes keep the range 0 to 255.
    if low >= 0 and high <= 255 and not (mode == "F" and 0 < high <= 1):
        return samples.astype(np.uint8)
    if low >= 0 and high <= 65535 and mode == "I":
        return samples.astype(np.uint16)
    raise YoloDeployError(
        f"the PIL image has mode {mode} and values from {low:g} to {high:g}, so its range is "
        "unknown. Scale it to 0 to 255, and convert it to mode L."
    )


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    return shape[0] in CHANNEL_COUNTS and shape[2] not in CHANNEL_COUNTS


def _wrong_dtype_error(dtype: str) -> YoloDeployError:
    # Floats may be in 0 to 1, in 0 to 255 or mean-normalized. With a wrong guess, the model would
    # detect nothing.
    advice = (
        " The model scales and normalizes its own input, so undo any normalization, multiply "
        "values of 0 to 1 by 255, and convert them to uint8."
    )
    return YoloDeployError(
        f"an image must hold uint8 values, 0 to 255, not {dtype}.{advice * ('float' in dtype)}"
    )
