"""The structures and constants of plugins/parameters.h. A test holds the two to one layout."""

from ctypes import Structure, c_float, c_int, c_longlong, c_void_p
from typing import Any

from yolo_deploy.core.spec import MAX_ANCHORS, MAX_HEADS

DEFAULT_CANDIDATES = 4096
KEY_CAPACITY = 65536
TILE_THREADS = 256
TILE_SLOTS = 32
IMAGE_THREADS = 512


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Head(Structure):
    _fields_ = (
        ("values", c_void_p),
        *_fields(c_int, "is_half kind grid_width grid_height anchor_count bins first_slot"),
        ("scale_xy", c_float),
        ("anchors", c_float * (2 * MAX_ANCHORS)),
    )


class Candidates(Structure):
    _fields_ = _fields(c_void_p, "counts boxes scores classes indices")


class DecodeParameters(Structure):
    _fields_ = (
        ("heads", Head * MAX_HEADS),
        *_fields(c_int, "head_count slot_count class_count input_width input_height"),
        *_fields(c_int, "best_class batch candidate_rows"),
        *_fields(c_void_p, "confidence keys key_counts"),
        ("out", Candidates),
    )


class NmsParameters(Structure):
    _fields_ = (
        ("candidates", Candidates),
        *_fields(c_void_p, "iou agnostic"),
        *_fields(c_int, "input_width input_height candidate_rows max_detections"),
        ("distance_exponent", c_float),
        *_fields(c_void_p, "counts boxes scores classes indices"),
    )


class Frame(Structure):
    _fields_ = (
        *_fields(c_void_p, "pixels chroma taps"),
        *_fields(c_longlong, "row_step column_step channel_step"),
        *_fields(c_int, "left top fitted_width fitted_height"),
    )


class ResizeParameters(Structure):
    _fields_ = (
        *_fields(c_void_p, "frames images"),
        *_fields(c_int, "width height channels is_bgr"),
        *_fields(c_float, "pixel_scale pad_value"),
    )
