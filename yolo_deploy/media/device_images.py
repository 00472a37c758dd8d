"""An image that is already in GPU memory, as PyTorch, CuPy and PyCUDA describe it."""

import sys
from dataclasses import dataclass, replace
from typing import Any

from yolo_deploy.errors import YoloDeployError

_LEGACY_DEFAULT_STREAM = 1


@dataclass(frozen=True)
class DeviceImage:
    """A view of three uint8 channels, sliced as a NumPy array is."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    stream: int
    """Where the work that writes it was queued."""
    owner: object

    def __getitem__(self, index: tuple[slice, ...]) -> "DeviceImage":
        address, shape, strides = self.address, list(self.shape), list(self.strides)
        for axis, part in enumerate(index):
            kept = range(shape[axis])[part]
            address += kept.start * strides[axis]
            shape[axis], strides[axis] = len(kept), kept.step * strides[axis]
        return replace(self, address=address, shape=tuple(shape), strides=tuple(strides))


def device_image(array: Any) -> DeviceImage | None:
    if (interface := getattr(array, "__cuda_array_interface__", None)) is None:
        return None
    shape = tuple(map(int, interface["shape"]))
    sides = (*shape, 1) if len(shape) == 2 else shape
    if len(sides) != 3 or sides[2] not in (1, 3, 4) or 0 in sides:
        raise YoloDeployError(
            f"an image must have the shape (height, width, 3), not {shape}. Give several images "
            "as a list, and one with its channels first as image.permute(1, 2, 0)."
        )
    if interface["typestr"][1:] != "u1":
        raise YoloDeployError(f"an image must hold uint8 values, not {interface['typestr']}.")
    height, width, channels = sides
    strides = tuple(map(int, interface.get("strides") or (width * channels, channels, 1)))
    strides = (*strides[:2], 0 if channels == 1 else strides[2])
    address, stream = int(interface["data"][0]), _stream(array, interface)
    return DeviceImage(address, (height, width, 3), strides, stream, array)


def _stream(array: Any, interface: dict[str, Any]) -> int:
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):  # Its interface names no stream.
        return int(torch.cuda.current_stream(array.device).cuda_stream) or _LEGACY_DEFAULT_STREAM
    # PyCUDA says None for work on the default stream too, so None is not taken on trust.
    return int(interface.get("stream") or _LEGACY_DEFAULT_STREAM)
