"""Describe images that are already in GPU memory, through the CUDA array interface or DLPack."""

import ctypes
import sys
from dataclasses import dataclass, replace
from typing import Any

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.images.pixels import CHANNEL_COUNTS

_LEGACY_DEFAULT_STREAM = 1
_DLPACK_CUDA_DEVICES = (2, 13)  # Device memory and managed memory.
_DLPACK_TYPES = {0: "i", 1: "u", 2: "f"}


@dataclass(frozen=True)
class DeviceImage:
    """A [height, width, 3] view of uint8 GPU memory, which can be sliced like a NumPy array."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    stream: int
    """The CUDA stream on which the work that writes the image was queued."""
    owner: object
    """The object that keeps the memory alive."""

    def __getitem__(self, index: tuple[slice, ...]) -> "DeviceImage":
        address, shape, strides = self.address, list(self.shape), list(self.strides)
        for axis, part in enumerate(index):
            kept = range(shape[axis])[part]
            address += kept.start * strides[axis]
            shape[axis], strides[axis] = len(kept), kept.step * strides[axis]
        return replace(self, address=address, shape=tuple(shape), strides=tuple(strides))


def is_on_gpu(array: Any) -> bool:
    """Return whether an object is an array in CUDA memory."""
    if getattr(array, "__cuda_array_interface__", None) is not None:
        return True
    dlpack_device = getattr(array, "__dlpack_device__", None)
    return dlpack_device is not None and dlpack_device()[0] in _DLPACK_CUDA_DEVICES


def device_image(array: Any) -> DeviceImage | None:
    """Return a view of an image in CUDA memory, or None if the array is not there."""
    return _view(*_interface_of(array)) if is_on_gpu(array) else None


def device_batch(array: Any) -> list[DeviceImage] | None:
    """Return a view of each image in an [N, H, W, C] array, or None if it has another rank."""
    interface, owner = _interface_of(array)
    if len(interface["shape"]) != 4:
        return None
    count, height, width, channels = map(int, interface["shape"])
    packed = (height * width * channels, width * channels, channels, 1)
    batch_stride, *strides = map(int, interface.get("strides") or packed)
    first = _view(interface | {"shape": (height, width, channels), "strides": strides}, owner)
    return [replace(first, address=first.address + index * batch_stride) for index in range(count)]


def _interface_of(array: Any) -> tuple[dict[str, Any], object]:
    """Return an array's CUDA array interface, and the object that keeps its memory alive."""
    if (interface := getattr(array, "__cuda_array_interface__", None)) is not None:
        return dict(interface), array
    # The array's library makes this stream wait until its pending work on the array is done.
    capsule = array.__dlpack__(stream=_LEGACY_DEFAULT_STREAM)
    return _dlpack_interface(capsule), capsule


def _view(interface: dict[str, Any], owner: object) -> DeviceImage:
    shape = tuple(map(int, interface["shape"]))
    dims = (*shape, 1) if len(shape) == 2 else shape
    if len(dims) != 3 or dims[2] not in CHANNEL_COUNTS or 0 in dims:
        raise YoloDeployError(
            f"an image must have the shape (height, width, 3), not {shape}. If its channels come "
            "first, permute its axes to (1, 2, 0)."
        )
    if interface["typestr"][1:] != "u1":
        raise YoloDeployError(f"an image must hold uint8 values, not {interface['typestr']}.")
    height, width, channels = dims
    strides = tuple(map(int, interface.get("strides") or (width * channels, channels, 1)))
    # A stride of zero repeats a gray channel three times.
    strides = (*strides[:2], 0 if channels == 1 else strides[2])
    address, stream = int(interface["data"][0]), _producer_stream(owner, interface)
    return DeviceImage(address, (height, width, 3), strides, stream, owner)


class _DlTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def _dlpack_interface(capsule: object) -> dict[str, Any]:
    """Translate a DLPack capsule to the CUDA array interface.

    DLPack counts strides in elements and the interface in bytes, which is the same for uint8.
    """
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(_DlTensor), ctypes.py_object, ctypes.c_char_p)
    tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents
    return {
        "data": (tensor.data + tensor.byte_offset, True),
        "shape": tensor.shape[: tensor.ndim],
        "strides": tensor.strides[: tensor.ndim] if tensor.strides else None,
        "typestr": f"<{_DLPACK_TYPES.get(tensor.type_code, 'V')}{tensor.bits * tensor.lanes // 8}",
    }


def _producer_stream(array: Any, interface: dict[str, Any]) -> int:
    """Return the CUDA stream that may still be writing the array."""
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):  # Its interface names no stream.
        return int(torch.cuda.current_stream(array.device).cuda_stream) or _LEGACY_DEFAULT_STREAM
    # None should mean that no work is pending, but PyCUDA also gives it for the default stream.
    return int(interface.get("stream") or _LEGACY_DEFAULT_STREAM)
