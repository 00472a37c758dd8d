"""The CUDA kernels' constants and parameter structures, declared for ctypes.

plugins/parameters.h explains each field, and a test checks that the two layouts are the same.
"""

from ctypes import Structure, c_float, c_int, c_longlong, c_void_p
from typing import Any

from yolo_deploy.core.spec import MAX_ANCHORS, MAX_HEADS

DEFAULT_CANDIDATES = 4096
KEY_CAPACITY = 65536
TILE_THREADS = 256
TILE_PREDICTIONS = 32
IMAGE_THREADS = 512
MASK_BLOCKS = 128


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class HeadParameters(Structure):
    _fields_ = (
        ("values", c_void_p),
        *_fields(c_int, "is_half kind grid_width grid_height anchor_count bins first_prediction"),
        ("scale_xy", c_float),
        ("anchors", c_float * (2 * MAX_ANCHORS)),
    )


class Candidates(Structure):
    _fields_ = _fields(c_void_p, "counts boxes scores classes indices")


class DecodeParameters(Structure):
    _fields_ = (
        ("heads", HeadParameters * MAX_HEADS),
        *_fields(c_int, "head_count prediction_count class_count input_width input_height"),
        *_fields(c_int, "best_class box_values batch candidate_rows"),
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
        ("box_values", c_int),
        *_fields(c_void_p, "survives upright_boxes"),
    )


class GatherParameters(Structure):
    _fields_ = (
        ("heads", HeadParameters * MAX_HEADS),
        *_fields(c_int, "head_count input_width input_height rows channels point_values"),
        *_fields(c_float, "point_scale point_offset"),
        *_fields(c_void_p, "counts indices out"),
    )


class MaskTarget(Structure):
    _fields_ = (("logits", c_void_p), *_fields(c_int, "margin max_boxes"))


class MaskParameters(Structure):
    _fields_ = (
        *_fields(c_void_p, "counts boxes coefficients prototypes targets"),
        *_fields(c_int, "rows channels height width stride"),
        *_fields(c_void_p, "starts windows sizes"),
    )


class ResizeSource(Structure):
    """An image to resize, and its position in the network's input. See plugins/parameters.h."""

    _fields_ = (
        *_fields(c_void_p, "pixels chroma taps"),
        *_fields(c_longlong, "row_step column_step channel_step"),
        *_fields(c_int, "left top resized_width resized_height"),
    )


class ResizeParameters(Structure):
    _fields_ = (
        *_fields(c_void_p, "sources images"),
        *_fields(c_int, "width height channels is_bgr"),
        *_fields(c_float, "pixel_scale pad_value"),
    )
