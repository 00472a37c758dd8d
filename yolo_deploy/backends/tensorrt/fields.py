"""A plugin's settings <-> TensorRT's plugin fields."""

import ctypes
from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np


def to_fields(trt: Any, settings_type: Any, values: dict[str, list[Any]]) -> tuple[Any, list[Any]]:
    """The collection, and the fields that it points into, which must be kept with it."""

    def make(field: Any) -> Any:
        dtype = np.float32 if field.type == list[float] else np.int32
        kind = getattr(trt.PluginFieldType, dtype.__name__.upper())
        return trt.PluginField(field.name, np.array(values.get(field.name, []), dtype), kind)

    made = [make(field) for field in fields(settings_type)]
    return trt.PluginFieldCollection(made), made


def from_fields(trt: Any, settings_type: Any, given: Any) -> Any:
    def values(field: Any) -> Any:
        array = field.data
        if _repeats_the_first_value(trt):
            ctypes.memmove(array.ctypes.data, _address_of_values(field), array.nbytes)
        return array.tolist()

    return settings_type(**{field.name: values(field) for field in given})


@cache
def _repeats_the_first_value(trt: Any) -> bool:
    """Before 10.16, TensorRT's bindings take NumPy 2's item sizes to be zero."""
    probe = trt.PluginField("probe", np.array([1, 2], np.int32), trt.PluginFieldType.INT32)
    return bool(probe.data.tolist() != [1, 2])


def _address_of_values(field: Any) -> int:
    """pybind11 puts the C++ object's address after Python's header. Its second member is `data`."""
    members = ctypes.POINTER(ctypes.c_void_p).from_address(id(field) + object.__basicsize__)
    return int(members[1])
