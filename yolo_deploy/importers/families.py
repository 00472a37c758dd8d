"""The preprocessing, head and thresholds of each family of modern detectors.

They are those of the family's own predictor, so that an imported model gives the same boxes. The
checks that the ONNX and Ultralytics importers share are here too.
"""

import math
import re
from dataclasses import dataclass, replace

from yolo_deploy.core.errors import YoloDeployError, one_of
from yolo_deploy.core.spec import (
    DECODERS,
    MAX_DETECTIONS,
    TASKS,
    Color,
    Fit,
    Head,
    ModelSpec,
    Thresholds,
    index_labels,
    nearest_size,
)
from yolo_deploy.graph.heads.base import HeadDecoder

DEFAULT_SIZE = (640, 640)
CERTAIN_LOGIT = 12.0
"""A logit whose sigmoid is 0.99999. It stays within a head's usual range, which suits INT8."""
_DETR_STRIDE = 32
_PAD_GREY = 114
DEFAULT_TOP_K = 300


@dataclass(frozen=True)
class Family:
    title: str
    kind: str
    """The name of its heads' decoder."""
    branches: int
    """The number of convolutions that end each head. A DETR has none."""
    thresholds: Thresholds
    scoring_thresholds: Thresholds
    """The thresholds at which the family reports AP."""
    color: Color = "rgb"
    pixel_scale: float = 1 / 255
    fit: Fit = "rounded-letterbox"
    trains_single_class_score: bool = True
    """Whether a one-class model trains its class score. If not, its objectness is the score."""
    may_leave_boxes_raw: bool = False
    """Whether its exporter can leave the boxes undecoded, as YOLOX's does by default."""
    early_models_normalize_input: bool = False
    """Whether its early models took RGB with ImageNet's mean and std, as YOLOX's did."""
    normalizes_input_of_vit: bool = False
    """Whether its models with a ViT backbone take ImageNet's mean and std, as DEIMv2's do."""

    @property
    def decoder(self) -> HeadDecoder:
        return DECODERS[self.kind]

    def make_spec(
        self, name: str, size: tuple[int, int], classes: int, heads: tuple[Head, ...]
    ) -> ModelSpec:
        """Return the spec of a model of this family, with no class names yet."""
        return ModelSpec(
            name,
            *size,
            index_labels(classes),
            heads,
            color=self.color,
            pixel_scale=self.pixel_scale,
            fit=self.fit,
            pad_value=_PAD_GREY * self.pixel_scale,
            best_class=True,
            thresholds=self.thresholds,
            scoring_thresholds=self.scoring_thresholds,
        )


ULTRALYTICS = Family("Ultralytics", "distances", 2, Thresholds(0.25, 0.7), Thresholds(0.001, 0.7))
YOLOV5 = Family("YOLOv5", "yolov5", 1, Thresholds(0.25, 0.45), Thresholds(0.001, 0.6))
ULTRALYTICS_RTDETR = Family(
    "Ultralytics' RT-DETR", "queries", 0, Thresholds(0.25), Thresholds(0.001), fit="stretch"
)
_DFINE = replace(ULTRALYTICS_RTDETR, title="D-FINE", thresholds=Thresholds(0.4))
FAMILIES = {
    "yolov5": YOLOV5,
    "yolov7": replace(
        YOLOV5,
        title="YOLOv7",
        scoring_thresholds=Thresholds(0.001, 0.65),
        trains_single_class_score=False,
    ),
    "yolox": Family(
        "YOLOX",
        "yolox",
        branches=3,
        thresholds=Thresholds(0.3, 0.45, agnostic=True),
        scoring_thresholds=Thresholds(0.01, 0.65),
        color="bgr",
        pixel_scale=1,
        fit="corner",
        may_leave_boxes_raw=True,
        early_models_normalize_input=True,
    ),
    **dict.fromkeys(("ultralytics", "yolov8", "yolov10", "yolo11", "yolo26"), ULTRALYTICS),
    "yolov9": replace(ULTRALYTICS, title="YOLOv9", thresholds=Thresholds(0.25, 0.45)),
    "rtdetr": replace(_DFINE, title="RT-DETR", thresholds=Thresholds(0.6)),
    "dfine": _DFINE,
    "deim": replace(_DFINE, title="DEIM", normalizes_input_of_vit=True),
}

_KEYPOINT_FORMULAS = ({"scale": 2.0, "offset": 0.0}, {"scale": 1.0, "offset": 0.5})
_ROTATED_KINDS = ("rotated", "rotated_radians")


def family_named(name: str) -> Family:
    if name.lower() not in FAMILIES:
        raise YoloDeployError(f"`family=` must be {one_of(FAMILIES)}, not {name!r}.")
    return FAMILIES[name.lower()]


def for_one_to_one_head(spec: ModelSpec, top_k: int) -> ModelSpec:
    """Return the spec for YOLOv10's or YOLO26's NMS-free head, which keeps its `top_k` best scores.

    NMS stays in the model, so that a caller may still give an IoU, but its default of 1 suppresses
    nothing. A `top_k` that the user chose is kept. The exporter's default is dropped, because it
    would cut crowded scenes short.
    """
    if top_k != DEFAULT_TOP_K:
        spec = replace(spec, max_detections=min(top_k, MAX_DETECTIONS))
    return replace(
        spec,
        best_class=False,
        thresholds=replace(spec.thresholds, iou=1.0),
        scoring_thresholds=replace(spec.scoring_thresholds, iou=1.0),
    )


def with_masks(spec: ModelSpec, coefficients: int, prototype_stride: int) -> ModelSpec:
    """Return a detector's spec as a segmentation model's."""
    options = {"coefficients": coefficients, "prototype_stride": prototype_stride}
    return replace(spec, task="segment", task_options=options)


def with_keypoints(spec: ModelSpec, keypoints: int, values: int) -> list[ModelSpec]:
    """Return a detector's spec as a pose model's: YOLOv8's and YOLO11's, and then YOLO26's."""
    shape = {"keypoints": keypoints, "values": values}
    return [replace(spec, task="pose", task_options=shape | f) for f in _KEYPOINT_FORMULAS]


def with_rotated_boxes(spec: ModelSpec) -> list[ModelSpec]:
    """Return a detector's spec with rotated boxes: YOLOv8's and YOLO11's, and then YOLO26's."""
    return [
        replace(spec, task="obb", heads=tuple(replace(head, kind=kind) for head in spec.heads))
        for kind in _ROTATED_KINDS
    ]


def detr_spec(
    family: Family, name: str, size: tuple[int, int], classes: int, queries: int
) -> ModelSpec:
    """Return the spec of a DETR, which keeps its best pairs of query and class, with no NMS."""
    head = Head(family.kind, queries, 1, ((float(size[0]), float(size[1])),))
    return replace(family.make_spec(name, size, classes, (head,)), nms=False, best_class=False)


def classifier_spec(name: str, size: tuple[int, int], classes: int) -> ModelSpec:
    """Return the spec of an Ultralytics classifier, with no class names yet."""
    return ModelSpec(name, *size, index_labels(classes), (), "classify", fit="antialiased-crop")


def require_color_or_gray(channels: int, model: object) -> None:
    if channels not in (1, 3):
        raise YoloDeployError(
            f"{model} takes images of {channels} channels, as a multispectral model does. "
            "yolo-deploy runs only models for color images (3 channels) or gray ones (1)."
        )


def require_known_task(stated_task: str, model: object) -> None:
    """Refuse a third-party model of a task that we lack. Ultralytics' tasks have our names."""
    if stated_task not in TASKS.names():
        raise YoloDeployError(
            f"{model} is a {stated_task[:40]} model, and yolo-deploy exports only models whose "
            f"task is {one_of(TASKS.names())}."
        )


def at_size(spec: ModelSpec, width: int, height: int) -> ModelSpec:
    """Return the spec with the same strides and anchors, for another input size."""
    require_multiple(width, height, largest_stride(spec), spec.name)

    def resized(head: Head) -> Head:
        if head.decoder.has_queries:
            return replace(head, anchors=((float(width), float(height)),))
        stride = spec.width // head.grid_width
        return replace(head, grid_width=width // stride, grid_height=height // stride)

    return replace(spec, width=width, height=height, heads=tuple(map(resized, spec.heads)))


def largest_stride(spec: ModelSpec) -> int:
    """Return the number of pixels that the input's sides must be multiples of."""
    strides = (
        _DETR_STRIDE
        if head.decoder.has_queries
        else math.lcm(spec.width // head.grid_width, spec.height // head.grid_height)
        for head in spec.heads
    )
    return max(strides, default=1)


def require_multiple(width: int, height: int, stride: int, model: object) -> None:
    if width % stride or height % stride or not (width and height):
        raise YoloDeployError(
            f"{model} takes multiples of {stride}, not {width}x{height}. "
            f"Try `size={nearest_size(width, height, stride)!r}`."
        )


def class_names(stored: object, was_trained: bool) -> tuple[str, ...]:
    """Return the class names that a file stores as a list or as a dictionary by index.

    The result is empty if the exporter made the names up. Ultralytics writes class0 or class_0 when
    it has none, and numbers the classes of a model that has not yet seen a dataset. In a trained
    model, plain numbers came from the dataset, as a digit detector's do.
    """
    if isinstance(stored, dict):
        stored = [stored.get(index, stored.get(str(index), index)) for index in range(len(stored))]
    names = tuple(map(str, stored)) if isinstance(stored, list | tuple) else ()
    prefix = "class_?" if was_trained else "(class_?)?"
    is_made_up = all(re.fullmatch(f"{prefix}{index}", name) for index, name in enumerate(names))
    return () if is_made_up else names
