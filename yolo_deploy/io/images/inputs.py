"""Turn whatever a caller passes as an image, or as a batch of images, into BGR pixels."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.images.device import DeviceImage, device_batch, device_image, is_on_gpu
from yolo_deploy.io.images.in_memory import (
    is_channels_first_tensor,
    is_torch_tensor,
    tensor_as_array,
)
from yolo_deploy.io.images.reading import Image, ImageSource, as_image


def prepare_input(source: ImageSource | DeviceImage, rgb: bool) -> Image | DeviceImage:
    """Return one image as 8-bit BGR. An image in GPU memory stays there.

    `rgb` says that a channels-last array or tensor is in RGB order. It does not apply to sources
    whose channel order is known: paths, encoded bytes, PIL images and channels-first tensors.
    """
    image: Image | DeviceImage | None
    if type(source) is np.ndarray:
        image = as_image(source)
    elif isinstance(source, DeviceImage):
        image = source
    else:
        if is_channels_first_tensor(source):
            source, rgb = cast(Any, source).permute(1, 2, 0), True
        if (image := device_image(source)) is None:
            return as_host_image(source, rgb)
    return image[:, :, ::-1] if rgb else image


def as_host_image(source: Any, rgb: bool = False) -> Image:
    """Return one image as `prepare_input` does, but copy it to the host if it is on a GPU."""
    if is_on_gpu(source):
        # PyTorch calls this method cpu(), and CuPy and PyCUDA call it get().
        if not (download := getattr(source, "cpu", None) or getattr(source, "get", None)):
            raise YoloDeployError(
                f"this {type(source).__name__} is in GPU memory. Copy it to a NumPy array first."
            )
        source = download()
    image = as_image(source)
    rgb_applies = hasattr(source, "__dlpack_device__") and not is_channels_first_tensor(source)
    return image[:, :, ::-1] if rgb and rgb_applies else image


def split_batch(images: Any) -> Sequence[Any] | None:
    """Return the images of a batch, or None if `images` is a single image.

    A batch is a list, a tuple, or an array or tensor with four dimensions, on the host or on a
    GPU. An array is split into views. Each image can be passed to `prepare_input`.
    """
    if isinstance(images, np.ndarray) or is_torch_tensor(images):
        return [*images] if images.ndim == 4 else None
    if isinstance(images, list | tuple):
        return images
    if is_on_gpu(images):
        return device_batch(images)
    return split_batch(tensor_as_array(images)) if hasattr(images, "__dlpack_device__") else None
