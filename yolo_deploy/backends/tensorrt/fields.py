"""Convert a plugin's settings to and from TensorRT's plugin fields."""

import ctypes
from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np


def to_fields(trt: Any, settings_type: Any, values: dict[str, list[Any]]) -> tuple[Any, list[Any]]:
    """Return a PluginFieldCollection, and the fields that it points into.

    The caller must keep the fields alive for as long as the collection is in use.
    """

    def make(field: Any) -> Any:
        dtype = np.float32 if field.type == list[float] else np.int32
        kind = getattr(trt.PluginFieldType, dtype.__name__.upper())
        return trt.PluginField(field.name, np.array(values.get(field.name, []), dtype), kind)

    made = [make(field) for field in fields(settings_type)]
    return trt.PluginFieldCollection(made), made


def from_fields(trt: Any, settings_type: Any, given: Any) -> Any:
    """Return the settings that a PluginFieldCollection holds. An absent field gets its default."""

    def values(field: Any) -> Any:
        array = field.data
        if _repeats_the_first_value(trt):
            ctypes.memmove(array.ctypes.data, _address_of_values(field), array.nbytes)
        return array.tolist()

    return settings_type(**{field.name: values(field) for field in given})


@cache
def _repeats_the_first_value(trt: Any) -> bool:
    """Return whether `PluginField.data` gives a field's first value in place of every other.

    Before TensorRT 10.16, the bindings read NumPy 2's item sizes as zero, so they copy a field
    with a stride of zero. They offer no other way to read it: changing the field's `type` reaches
    only its first 8 bytes.
    """
    probe = trt.PluginField("probe", np.array([1, 2], np.int32), trt.PluginFieldType.INT32)
    return bool(probe.data.tolist() != [1, 2])


def _address_of_values(field: Any) -> int:
    """Return the `data` pointer of a field, which is the second member of the C++ PluginField.

    pybind11 stores the C++ object's address just after Python's object header. That layout is
    private, so it is used only with the already released bindings that have the bug above.
    """
    members = ctypes.POINTER(ctypes.c_void_p).from_address(id(field) + object.__basicsize__)
    return int(members[1])
