"""The few facts that a module cannot tell: from a YAML file, or a dictionary with the same keys."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

import numpy as np

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.settings import Settings
from yolo_deploy.core.spec import (
    MAX_ANCHORS,
    MAX_CLASSES,
    MAX_SIDE,
    TASKS,
    Color,
    Fit,
    Head,
    ModelSpec,
    Size,
    Thresholds,
    index_labels,
    parse_size,
)
from yolo_deploy.importers.darknet.cfg import GREEDY_NMS_EXPONENT
from yolo_deploy.importers.families import CERTAIN_LOGIT, FAMILIES, YOLOV5
from yolo_deploy.importers.options import Description
from yolo_deploy.importers.pytorch.layouts import Conventions
from yolo_deploy.io.files import PathLike, portable
from yolo_deploy.io.text_files import read_names
from yolo_deploy.io.yaml_files import read_yaml

_DECODES: dict[str, str] = {
    "yolov1": "detection",
    "yolov2": "region",
    "yolov3": "yolo",
    "yolov4": "yolo",
    "yolov5": "yolov5",
    "yolov7": "yolov5",
    "yolox": "yolox",
    "yolov8": "distances",
}
_NMS_EXPONENTS = {"iou": None, "greedynms": GREEDY_NMS_EXPONENT, "diou": 1.0}
_INPUT_KEYS = ["size", "fit", "color", "pixel_range", "pad", "mean", "std"]
_CLASSIFIER_KEYS = [*_INPUT_KEYS, "task", "names", "classes"]
_DETECTOR_KEYS = [
    *_CLASSIFIER_KEYS,
    "decode",
    "heads",
    "order",
    "scoring",
    "nms",
    "confidence",
    "iou",
]
_KEYS_OF_KIND = {"detection": ["box_size"], "yolox": [], "distances": []}


def read_description(
    given: Description, name: str, names: PathLike | None, size: Size | None
) -> tuple[ModelSpec, Conventions]:
    """`names` and `size` are the command's options, which come before the description's own."""
    if isinstance(given, ModelSpec):
        if names or size:
            raise YoloDeployError("a ModelSpec has its own labels and size. Leave out the others.")
        _check_anchor_order(given, "the spec")
        return given, Conventions()
    if isinstance(given, Mapping):
        settings, folder = Settings(given, "the description"), Path()
    else:
        settings, folder = Settings(read_yaml(given), str(given)), Path(given).parent
    task = settings.choice("task", TASKS.names(), "detect")
    kind = _DECODES[decode := settings.choice("decode", _DECODES, "yolov3")]
    own_keys = _KEYS_OF_KIND.get(kind, ["anchor_unit"])
    settings.allow(_CLASSIFIER_KEYS if task == "classify" else _DETECTOR_KEYS + own_keys)
    spec = _input_spec(settings, name, task, _labels(settings, folder, names), size)
    if names or settings.get("names") is not None:
        spec = spec.with_names(spec.labels)
    mean, std = (tuple(settings.numbers(key, spec.channels)) for key in ("mean", "std"))
    if not all(std):
        raise settings.error("std", "must not be zero")
    white = round(255 * spec.pixel_scale)
    for key, values in (("mean", mean), ("std", std)):
        if max(values, default=0) > white or (white == 255 and 0 < max(values, default=0) < 1):
            raise settings.error(
                key, f"is not in the range of the pixels, 0 to {white} (pixel_range)"
            )
    if task == "classify":
        if len(spec.labels) < 2:
            raise settings.error("classes", "must be at least 2 for a softmax")
        return spec, Conventions(mean, std)
    unit = settings.choice("anchor_unit", ("pixels", "cells", "fractions"), "pixels")
    spec = replace(
        spec,
        heads=tuple(_head(head, kind, unit, spec) for head in settings.sections("heads", "head")),
        best_class=settings.choice("scoring", ("multi-label", "best-class"), "multi-label")
        == "best-class",
        distance_exponent=_NMS_EXPONENTS[settings.choice("nms", _NMS_EXPONENTS, "iou")],
        thresholds=Thresholds(settings.number("confidence", 0.25), settings.number("iou", 0.45)),
    )
    _check_anchor_order(spec, settings.source)
    plain_sizes = settings.choice("box_size", ("square-root", "plain"), "square-root") == "plain"
    is_untrained = len(spec.labels) == 1 and not FAMILIES.get(decode, YOLOV5).scores_one_class
    order, class_logit = _order(settings, spec.heads[0]), CERTAIN_LOGIT if is_untrained else None
    return spec, Conventions(mean, std, order, plain_sizes, class_logit)


def _input_spec(
    settings: Settings, name: str, task: Any, labels: tuple[str, ...], size: Size | None
) -> ModelSpec:
    fits = [fit for fit in get_args(Fit) if fit != "crop" or task == "classify"]
    fit: Any = settings.choice("fit", fits, "crop" if task == "classify" else "stretch")
    color: Any = settings.choice("color", get_args(Color), "rgb")
    if (pixel_range := settings.number("pixel_range", 1)) not in (1, 255):
        raise settings.error("pixel_range", "must be 1 or 255: the value of a white pixel")
    grey = settings.number("pad", 114 if fit in ("rounded-letterbox", "corner") else 127.5)
    width, height = parse_size(size or settings.required("size"))
    scale = pixel_range / 255
    return ModelSpec(name, width, height, labels, (), task, color, scale, fit, grey * scale)


def _labels(settings: Settings, folder: Path, names: PathLike | None) -> tuple[str, ...]:
    written = settings.get("names")
    if isinstance(written, Mapping):
        written = [written.get(index, written.get(str(index))) for index in range(len(written))]
    if names or isinstance(written, str | Path):
        labels = read_names(names or folder / portable(written))
    elif written is None:
        if "classes" not in settings:
            raise YoloDeployError(f"{settings.source} needs names: or classes:, or give --names.")
        return index_labels(settings.count("classes", MAX_CLASSES))
    elif isinstance(written, list | tuple) and written and all(map(_is_name, written)):
        labels = tuple(str(label).strip() for label in written)
    else:
        raise settings.error("names", "must be a list of names, or the path of a file of them")
    if settings.count("classes", MAX_CLASSES, len(labels)) != len(labels):
        raise settings.error("classes", f"disagrees with the {len(labels)} names")
    return labels


def _is_name(value: object) -> bool:
    """A digit detector's names arrive as integers when they are written without quotes."""
    return isinstance(value, str) or type(value) is int


def _head(settings: Settings, kind: str, unit: str, spec: ModelSpec) -> Head:
    size = (float(spec.width), float(spec.height))
    if kind == "detection":
        settings.allow(["grid", "boxes"])
        side = settings.count("grid", MAX_SIDE)
        return Head(kind, side, side, (size,) * settings.count("boxes", MAX_ANCHORS))
    own_keys = {"distances": ["bins"], "yolox": []}.get(kind, ["anchors", "scale_xy"])
    settings.allow(["stride", *own_keys])
    stride = settings.count("stride", MAX_SIDE)
    if spec.width % stride or spec.height % stride:
        raise settings.error("stride", f"must divide the size, {spec.width}x{spec.height}")
    grid, cell = (spec.width // stride, spec.height // stride), (float(stride), float(stride))
    if "anchors" not in own_keys:
        bins = settings.count("bins", 256, 16) if kind == "distances" else 1
        return Head(kind, *grid, (cell,), bins=bins)
    settings.required("anchors")
    sides = settings.numbers("anchors")
    if len(sides) % 2 or min(sides) <= 0 or max(sides) > 1e6:
        raise settings.error(
            "anchors", "must be pairs of a width and a height, above zero and below a million"
        )
    pixels = np.reshape(sides, (-1, 2)) * {"pixels": 1, "cells": cell, "fractions": size}[unit]
    if unit == "pixels" and max(sides) < stride / 2:
        raise settings.error(
            "anchors", "are too small to be pixels. Set anchor_unit: to cells or fractions"
        )
    anchors = tuple((width, height) for width, height in pixels.round(4).tolist())
    return Head(kind, *grid, anchors, settings.number("scale_xy", 2 if kind == "yolov5" else 1))


def _order(settings: Settings, head: Head) -> tuple[str, ...]:
    if (order := settings.get("order")) is None:
        return ()
    if head.kind == "distances":
        raise settings.error("order", "is not for yolov8 heads, which have distances, then classes")
    boxes = len(head.anchors) if head.kind == "detection" else 1
    fields = ["box", "objectness"] * boxes + ["classes"]
    if not isinstance(order, list | tuple) or sorted(map(str, order)) != sorted(fields):
        raise settings.error("order", f"must list these, in some order: [{', '.join(fields)}]")
    return tuple(order)


def _check_anchor_order(spec: ModelSpec, source: str) -> None:
    """YOLOv3 lists its coarsest head first and YOLOv4 its finest, so anchors get crossed."""

    def area(head: Head) -> float:
        return sum(map(math.prod, head.anchors)) / len(head.anchors)

    for fine, coarse in pairwise(sorted(spec.heads, key=lambda head: -head.cells)):
        if fine.cells > coarse.cells and area(fine) > area(coarse):
            strides = [spec.width // head.grid_width for head in (fine, coarse)]
            raise YoloDeployError(
                f"{source} gives stride {strides[0]} larger anchors than stride {strides[1]}. "
                "Small anchors belong to the small stride: YOLOv3 and YOLOv4 list their heads in "
                "opposite orders."
            )
