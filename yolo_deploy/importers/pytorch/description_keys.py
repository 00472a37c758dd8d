"""The keys that a module's description may have, which depend on its task and its decoder."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, defstruct

from yolo_deploy.core.errors import YoloDeployError, one_of
from yolo_deploy.core.spec import (
    MAX_ANCHORS,
    MAX_CLASSES,
    MAX_DETECTIONS,
    MAX_INPUT_DIM,
    TASKS,
    Color,
    Fit,
    ModelSpec,
    Thresholds,
)
from yolo_deploy.graph.heads.base import HeadDecoder
from yolo_deploy.importers import families

# `decode:` takes the name of any head's decoder, or one of these names of the models that use it.
DECODER_OF_MODEL = {
    "yolov3": "yolo",
    "yolov1": "detection",
    "yolov2": "region",
    "yolov4": "yolo",
    "yolov7": "yolov5",
    **dict.fromkeys(("yolov8", "yolo11", "yolo26"), "distances"),
    **dict.fromkeys(("detr", "rtdetr", "dfine", "deim"), "queries"),
}
_MAX_EXTRA_CHANNELS = 1024

_Numbers = Annotated[tuple[float, ...], Meta(min_length=1, description="numbers")]
_Length = Annotated[int, Meta(ge=1, le=MAX_INPUT_DIM)]
_Fraction = Annotated[float, Meta(ge=0, le=1)]


class ModelKeys(Struct, kw_only=True):
    """The keys that every description may have. `size` and `names` have parsers of their own."""

    size: Any = None
    fit: Fit = "crop"
    color: Color = "rgb"
    pixel_range: Annotated[
        Literal[1, 255], Meta(description="1 or 255, the value of a white pixel")
    ] = 1
    pad: float | None = None
    mean: _Numbers | None = None
    std: _Numbers | None = None
    names: Any = None
    classes: Annotated[int, Meta(ge=1, le=MAX_CLASSES)] | None = None


class DetectorKeys(ModelKeys, kw_only=True):
    """The keys of a model with boxes. `head_schema` has the keys of each head."""

    decoders: ClassVar[dict[str, str]] = DECODER_OF_MODEL
    """The decoder that each value of `decode` means for this task. The first is the default."""

    decode: Any = None
    fit: Literal["stretch", "letterbox", "rounded-letterbox", "corner"] = "stretch"
    order: Any = None
    scoring: Literal["multi-label", "best-class"] = "multi-label"
    nms: Literal["iou", "greedynms", "diou", "none"] = "iou"
    confidence: _Fraction = Thresholds.confidence
    iou: _Fraction | None = None

    @classmethod
    def decoder_name(cls, decode: str, task: str, source: str) -> str:
        if cls is not DetectorKeys and decode not in (*cls.decoders, *cls.decoders.values()):
            raise YoloDeployError(
                f"decode in {source} must be {one_of(cls.decoders)} with task: {task}, not "
                f"{decode}. The task needs an anchor-free head on a grid."
            )
        return cls.decoders.get(decode, decode)

    def with_task_options(self, spec: ModelSpec, decode: str, source: str) -> ModelSpec:
        """Return the spec with the settings that only its task reads."""
        return spec


class _AnchorFreeKeys(DetectorKeys, kw_only=True):
    decoders: ClassVar[dict[str, str]] = {
        name: DECODER_OF_MODEL.get(name, name) for name in ("yolov8", "yolo11", "yolo26", "yolox")
    }


class _SegmentKeys(_AnchorFreeKeys, kw_only=True):
    coefficients: Annotated[int, Meta(ge=1, le=_MAX_EXTRA_CHANNELS)] = 32
    prototype_stride: _Length = 4

    def with_task_options(self, spec: ModelSpec, decode: str, source: str) -> ModelSpec:
        return families.with_masks(spec, self.coefficients, self.prototype_stride)


class _PoseKeys(_AnchorFreeKeys, kw_only=True):
    keypoints: Annotated[
        tuple[Annotated[int, Meta(ge=1, le=_MAX_EXTRA_CHANNELS)], ...],
        Meta(min_length=1, max_length=2, description="a count such as 17, or a shape like [17, 2]"),
    ]
    keypoint_scale: Annotated[float, Meta(gt=0)] | None = None
    keypoint_offset: float | None = None

    def with_task_options(self, spec: ModelSpec, decode: str, source: str) -> ModelSpec:
        count, values = (*self.keypoints, 3)[:2]
        if values not in (2, 3):
            raise YoloDeployError(
                f"keypoints in {source} must give each keypoint 2 values, or 3 with its score, "
                f"not {values}."
            )
        earlier, yolo26 = families.with_keypoints(spec, count, values)
        spec = yolo26 if decode == "yolo26" else earlier
        given = {"scale": self.keypoint_scale, "offset": self.keypoint_offset}
        formula = {name: value for name, value in given.items() if value is not None}
        return replace(spec, task_options=spec.task_options | formula)


class _ObbKeys(DetectorKeys, kw_only=True):
    decoders: ClassVar[dict[str, str]] = {
        "yolov8": "rotated",
        "yolo11": "rotated",
        "yolo26": "rotated_radians",
    }

    # A rotated rectangle in a stretched image is no rectangle in the original.
    fit: Literal["letterbox", "rounded-letterbox", "corner"] = "rounded-letterbox"
    nms: Literal["iou", "none"] = "iou"


_KEYS_OF_TASK: dict[str, type[DetectorKeys]] = {
    "segment": _SegmentKeys,
    "pose": _PoseKeys,
    "obb": _ObbKeys,
}


class _FlatHeadKeys(Struct):
    grid: _Length
    boxes: Annotated[int, Meta(ge=1, le=MAX_ANCHORS)]


def keys_of_task(task: str) -> type[DetectorKeys]:
    return _KEYS_OF_TASK.get(task, DetectorKeys)


def description_schema(task: str, decoder: HeadDecoder) -> Any:
    """Return the schema of a whole description. A key that its heads have no use for is refused."""
    fields: list[Any] = [("task", Any, None)]
    if not TASKS[task].has_boxes:
        return defstruct("Keys", fields, bases=(ModelKeys,), kw_only=True)
    if decoder.has_queries:
        fields.append(("queries", Annotated[int, Meta(ge=1, le=MAX_DETECTIONS)]))
        fields.append(("nms", Literal["none", "iou"], "none"))
    else:
        meta = Meta(min_length=1, description="a list, with keys and values for each head")
        fields.append(("heads", Annotated[list[dict[Any, Any]], meta]))
    if decoder.is_flat:
        fields.append(("box_size", Literal["square-root", "plain"], "square-root"))
    if decoder.has_anchors:
        fields.append(("anchor_unit", Literal["pixels", "cells", "fractions"], "pixels"))
    return defstruct("Keys", fields, bases=(keys_of_task(task),), kw_only=True)


def head_schema(decoder: HeadDecoder, decode: str) -> Any:
    if decoder.is_flat:
        return _FlatHeadKeys
    fields: list[Any] = [("stride", _Length)]
    if decoder.has_anchors:
        fields += [("anchors", _Numbers), ("scale_xy", float, decoder.default_scale_xy)]
    if decoder.has_bins:
        fields.append(("bins", Annotated[int, Meta(ge=1, le=256)], 1 if decode == "yolo26" else 16))
    return defstruct("HeadKeys", fields)
