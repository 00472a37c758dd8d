"""Read a checkpoint in the format from before PyTorch 1.6, without running any of it.

PyTorch 2.16 reads that format only with an unpickler that runs code. The file is five pickles: a
magic number, a version, facts about the machine, the saved object and the keys of its storages.
Each storage follows, as a 64-bit count and then its values.
"""

import pickle
from collections import OrderedDict
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_PLAIN_TYPES = {
    "collections.OrderedDict": OrderedDict,
    "__builtin__.set": set,
    "torch.Size": torch.Size,
    "torch.device": torch.device,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.BoolStorage": torch.bool,
    "torch.ByteStorage": torch.uint8,
    "torch.CharStorage": torch.int8,
    "torch.DoubleStorage": torch.float64,
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.IntStorage": torch.int32,
    "torch.LongStorage": torch.int64,
    "torch.ShortStorage": torch.int16,
}


class _DataUnpickler(pickle.Unpickler):
    """Unpickles tensors and plain data, and refuses every other class or function."""

    def __init__(self, stream: BytesIO, storages: dict[str, Tensor]) -> None:
        super().__init__(stream, encoding="utf-8")
        self._storages, self._bytes_left = storages, len(stream.getbuffer())

    def find_class(self, module: str, name: str) -> Any:
        match f"{module}.{name}":
            case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2":
                return lambda flat, offset, shape, strides, *_: flat.as_strided(
                    shape, strides, offset
                )
            case "torch._utils._rebuild_parameter":
                return lambda tensor, *_: tensor
            case known if known in _PLAIN_TYPES:
                return _PLAIN_TYPES[known]
        raise pickle.UnpicklingError(f"GLOBAL {module}.{name} is not plain data")

    def persistent_load(self, reference: Any) -> Tensor:
        """Return a storage as a flat tensor, whose values are filled in later."""
        _, dtype, key, _, count, view = reference
        if key not in self._storages:
            self._bytes_left -= count * dtype.itemsize
            if self._bytes_left < 0 or view is not None:
                raise ValueError("a storage is larger than the file, or is part of another")
            self._storages[key] = torch.zeros(count, dtype=dtype)
        return self._storages[key]


def read_legacy_checkpoint(path: Path) -> Any:
    stream, storages = BytesIO(path.read_bytes()), dict[str, Tensor]()
    if _DataUnpickler(stream, storages).load() != _MAGIC_NUMBER:
        raise ValueError("torch.save did not write this pickle")
    _, _, content, keys = (_DataUnpickler(stream, storages).load() for _ in range(4))
    for key in keys:
        storage = storages.pop(key)
        count = int.from_bytes(stream.read(8), "little")
        filled = stream.readinto(storage.view(torch.uint8).numpy().data) if count else 0
        if (count, filled) != (len(storage), storage.nbytes):
            raise ValueError("a storage is cut short")
    if storages:
        raise ValueError("a storage is missing")
    return content
