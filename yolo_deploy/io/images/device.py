"""An image that is already in GPU memory, as the CUDA array interface or DLPack describes it."""

import ctypes
import sys
from dataclasses import dataclass, replace
from typing import Any

from yolo_deploy.core.errors import YoloDeployError

_LEGACY_DEFAULT_STREAM = 1
_DLPACK_CUDA_DEVICES = (2, 13)  # Device memory and managed memory.
_DLPACK_TYPES = {0: "i", 1: "u", 2: "f"}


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
    """Return None for anything that is not in a GPU's memory."""
    if (interface := getattr(array, "__cuda_array_interface__", None)) is None:
        place = getattr(array, "__dlpack_device__", None)
        if place is None or place()[0] not in _DLPACK_CUDA_DEVICES:
            return None
        # The producer makes that stream wait for its work. The capsule keeps the memory alive.
        array = array.__dlpack__(stream=_LEGACY_DEFAULT_STREAM)
        interface = _dlpack_interface(array)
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
    """DLPack counts strides in elements, which for uint8 are bytes."""
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(_DlTensor), ctypes.py_object, ctypes.c_char_p)
    tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents
    return {
        "data": (tensor.data + tensor.byte_offset, True),
        "shape": tensor.shape[: tensor.ndim],
        "strides": tensor.strides[: tensor.ndim] if tensor.strides else None,
        "typestr": f"<{_DLPACK_TYPES.get(tensor.type_code, 'V')}{tensor.bits * tensor.lanes // 8}",
    }


def _stream(array: Any, interface: dict[str, Any]) -> int:
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):  # Its interface names no stream.
        return int(torch.cuda.current_stream(array.device).cuda_stream) or _LEGACY_DEFAULT_STREAM
    # PyCUDA says None for work on the default stream too, so None is not taken on trust.
    return int(interface.get("stream") or _LEGACY_DEFAULT_STREAM)
