"""Read the description of a user's PyTorch module: what cannot be inferred from the module.

A description is a YAML file, or a dictionary with the same keys. It gives the input's size and
preprocessing, the classes and the heads. docs/pytorch.md explains each key.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
from msgspec import defstruct

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import (
    DECODERS,
    TASKS,
    Head,
    ModelSpec,
    Thresholds,
    index_labels,
    parse_size,
    task_of,
)
from yolo_deploy.core.validation import validate
from yolo_deploy.graph.heads.base import HeadDecoder
from yolo_deploy.importers.darknet.cfg import GREEDY_NMS_EXPONENT
from yolo_deploy.importers.families import CERTAIN_LOGIT, FAMILIES
from yolo_deploy.importers.options import NamesFile, ParsedOptions
from yolo_deploy.importers.pytorch.adapter import ModuleFormat
from yolo_deploy.importers.pytorch.description_keys import (
    DECODER_OF_MODEL,
    DetectorKeys,
    ModelKeys,
    description_schema,
    head_schema,
    keys_of_task,
)
from yolo_deploy.importers.pytorch.layouts import field_widths
from yolo_deploy.io.files import with_forward_slashes
from yolo_deploy.io.text_files import read_names
from yolo_deploy.io.yaml_files import read_yaml

_NMS_EXPONENTS = {"greedynms": GREEDY_NMS_EXPONENT, "diou": 1.0}


@dataclass(frozen=True)
class ModuleDescription:
    """A description that has been read and checked."""

    spec: ModelSpec
    module_format: ModuleFormat
    head_settings: "_HeadSettings | None" = None
    """The settings that the spec's heads were built from. None for a classifier or a ModelSpec."""

    def at_size(self, width: int, height: int) -> "ModuleDescription":
        spec = replace(self.spec, width=width, height=height)
        if self.head_settings:
            return replace(self, spec=self.head_settings.added_to(spec))
        if task_of(spec).has_boxes:
            raise YoloDeployError("a ModelSpec has its own size, which cannot be changed.")
        return replace(self, spec=spec)


@dataclass(frozen=True)
class _HeadSettings:
    """The heads as a description gives them, in a form that is independent of the input size."""

    decoder: HeadDecoder
    heads: list[Any]
    """Each head's keys, as an instance of `head_schema`, or a DETR's own keys."""
    anchor_unit: str
    source: str

    def added_to(self, spec: ModelSpec) -> ModelSpec:
        heads = (
            self._head(keys, spec.width, spec.height, f"head {number} of {self.source}")
            for number, keys in enumerate(self.heads, 1)
        )
        spec = replace(spec, heads=tuple(heads))
        _check_anchor_order(spec, self.source)
        _check_prototype_stride(spec, self.source)
        return spec

    def _head(self, keys: Any, width: int, height: int, source: str) -> Head:
        decoder, size = self.decoder, (float(width), float(height))
        if decoder.is_flat:
            return Head(decoder.name, keys.grid, keys.grid, (size,) * keys.boxes)
        if decoder.has_queries:
            return Head(decoder.name, keys.queries, 1, (size,))
        if width % keys.stride or height % keys.stride:
            raise _key_error("stride", source, f"must divide the size, {width}x{height}")
        grid, cell = (width // keys.stride, height // keys.stride), (float(keys.stride),) * 2
        bins = keys.bins if decoder.has_bins else 1
        if not decoder.has_anchors:
            return Head(decoder.name, *grid, (cell,), decoder.default_scale_xy, bins)
        anchor_values = keys.anchors
        if len(anchor_values) % 2 or min(anchor_values) <= 0 or max(anchor_values) > 1e6:
            problem = "must be pairs of a width and a height, above zero and below a million"
            raise _key_error("anchors", source, problem)
        if self.anchor_unit == "pixels" and max(anchor_values) < keys.stride / 2:
            problem = "are too small to be pixels. Set anchor_unit: to cells or fractions"
            raise _key_error("anchors", source, problem)
        unit = {"pixels": 1, "cells": cell, "fractions": size}[self.anchor_unit]
        anchors = tuple(
            (w, h) for w, h in (np.reshape(anchor_values, (-1, 2)) * unit).round(4).tolist()
        )
        return Head(decoder.name, *grid, anchors, keys.scale_xy, bins)


def read_description(name: str, options: ParsedOptions) -> ModuleDescription:
    """Read `options.spec`. The options' size and class names take the place of its own."""
    given = options.spec
    assert given is not None
    if isinstance(given, ModelSpec):
        if options.names or options.size:
            raise YoloDeployError(
                "a ModelSpec has its own labels and size. Leave out `names=` and `size=`."
            )
        _check_anchor_order(given, "the spec")
        return ModuleDescription(given, ModuleFormat())
    if isinstance(given, Mapping):
        raw_keys, source, folder = given, "the description", Path()
    else:
        raw_keys, source, folder = read_yaml(given), str(given), Path(given).parent

    task, decode, decoder = _read_task_and_decoder(raw_keys, source)
    has_boxes = TASKS[task].has_boxes
    keys: Any = validate(raw_keys, description_schema(task, decoder), source)

    if not options.size and keys.size is None:
        raise YoloDeployError(f"{source} has no size.")
    size = options.size or parse_size(keys.size)
    spec = _with_classes(_input_spec(keys, name, task, size), keys, options.names, folder, source)
    module_format = _read_normalization(keys, spec, source)
    if not has_boxes:
        if len(spec.labels) < 2:
            raise _key_error("classes", source, "must be at least 2 for a softmax")
        return ModuleDescription(spec, module_format)

    if decoder.has_queries:
        heads = [keys]
    else:
        heads = [
            validate(head, head_schema(decoder, decode), f"head {number} of {source}")
            for number, head in enumerate(keys.heads, 1)
        ]
    spec = keys.with_task_options(spec, decode, source)
    head_settings = _HeadSettings(decoder, heads, getattr(keys, "anchor_unit", "pixels"), source)
    spec = head_settings.added_to(_with_postprocessing(spec, keys, source))
    family = FAMILIES.get(decode)
    is_class_untrained = len(spec.labels) == 1 and family and not family.trains_single_class_score
    module_format = replace(
        module_format,
        order=_read_order(keys.order, spec, source),
        predicts_linear_sizes=decoder.is_flat and keys.box_size == "plain",
        class_logit=CERTAIN_LOGIT if is_class_untrained else None,
    )
    return ModuleDescription(spec, module_format, head_settings)


def _read_task_and_decoder(written: Mapping[str, Any], source: str) -> tuple[str, str, HeadDecoder]:
    """Read `task` and `decode`, which decide which of the other keys apply."""
    task = _read_choice(written, "task", TASKS.names(), "detect", source)
    task_keys, choices = keys_of_task(task), [*DECODER_OF_MODEL, *DECODERS.names()]
    decode = _read_choice(written, "decode", choices, next(iter(task_keys.decoders)), source)
    if not TASKS[task].has_boxes:
        return task, decode, DECODERS[DECODER_OF_MODEL.get(decode, decode)]
    decoder = DECODERS[task_keys.decoder_name(decode, task, source)]
    if decoder.is_rotated and task_keys is DetectorKeys:
        raise _key_error("decode", source, "gives rotated boxes, which need task: obb")
    return task, decode, decoder


def _read_choice(
    written: Mapping[str, Any], key: str, choices: list[str], default: str, source: str
) -> str:
    literal: Any = Literal[tuple(choices)]
    schema = defstruct("Choice", [(key, literal)])
    return str(getattr(validate({key: written.get(key, default)}, schema, source), key))


def _key_error(key: str, source: str, problem: str) -> YoloDeployError:
    return YoloDeployError(f"{key} in {source} {problem}.")


def _input_spec(keys: ModelKeys, name: str, task: str, size: tuple[int, int]) -> ModelSpec:
    """Return a spec that has the preprocessing, and no classes or heads yet."""
    usual_pad = 114 if keys.fit in ("rounded-letterbox", "corner") else 127.5
    pad, scale = usual_pad if keys.pad is None else keys.pad, keys.pixel_range / 255
    return ModelSpec(name, *size, (), (), task, keys.color, scale, keys.fit, pad * scale)


def _with_classes(
    spec: ModelSpec, keys: ModelKeys, override: NamesFile | None, folder: Path, source: str
) -> ModelSpec:
    if not override and keys.names is None:
        if keys.classes is None:
            raise YoloDeployError(f"{source} needs names: or classes:, or give `names=`.")
        return replace(spec, labels=index_labels(keys.classes))
    labels = override.labels if override else _read_labels(keys.names, folder, source)
    if keys.classes not in (None, len(labels)):
        raise _key_error("classes", source, f"disagrees with the {len(labels)} names")
    return spec.with_names(labels)


def _read_labels(written: Any, folder: Path, source: str) -> tuple[str, ...]:
    """Return the class names in a list, in a mapping by index, or in the file that is named."""
    if isinstance(written, str):
        return read_names(folder / with_forward_slashes(written))
    if isinstance(written, Mapping):
        written = [written.get(index, written.get(str(index))) for index in range(len(written))]
    if isinstance(written, list | tuple) and written and all(map(_is_name, written)):
        return tuple(str(label).strip() for label in written)
    raise _key_error("names", source, "must be a list of names, or the path of a file of them")


def _is_name(value: object) -> bool:
    # A digit detector's names arrive as integers when they are written without quotes.
    return isinstance(value, str) or type(value) is int


def _read_normalization(keys: ModelKeys, spec: ModelSpec, source: str) -> ModuleFormat:
    mean, std, white = keys.mean or (), keys.std or (), keys.pixel_range
    if not all(std):
        raise _key_error("std", source, "must not be zero")
    for key, values in (("mean", mean), ("std", std)):
        if len(values) not in (0, spec.channels):
            count = "a number" if spec.channels == 1 else f"{spec.channels} numbers"
            raise _key_error(key, source, f"must be {count}, not {str([*values])[:60]}")
        largest = max(values, default=0)
        if largest > white or (white == 255 and 0 < largest < 1):
            problem = f"is not in the range of the pixels, 0 to {white} (pixel_range)"
            raise _key_error(key, source, problem)
    return ModuleFormat(mean, std)


def _with_postprocessing(spec: ModelSpec, keys: DetectorKeys, source: str) -> ModelSpec:
    if keys.nms == "none" and keys.iou is not None:
        raise _key_error("iou", source, "does not apply with nms: none. Leave one of them out")
    return replace(
        spec,
        nms=keys.nms != "none",
        best_class=keys.scoring == "best-class",
        distance_exponent=_NMS_EXPONENTS.get(keys.nms),
        thresholds=Thresholds().override(keys.confidence, keys.iou, None),
    )


def _read_order(order: Any, spec: ModelSpec, source: str) -> tuple[str, ...]:
    if order is None:
        return ()
    head = spec.heads[0]
    fields = [*field_widths(head, spec)]
    if head.decoder.is_flat:
        fields = ["box", "objectness"] * len(head.anchors) + ["classes"]
    if not isinstance(order, list | tuple) or sorted(map(str, order)) != sorted(fields):
        raise _key_error("order", source, f"must list these, in some order: [{', '.join(fields)}]")
    return tuple(order)


def _check_prototype_stride(spec: ModelSpec, source: str) -> None:
    stride = spec.task_options.get("prototype_stride", 1)
    if spec.width % stride or spec.height % stride:
        problem = f"must divide the size, {spec.width}x{spec.height}"
        raise _key_error("prototype_stride", source, problem)


def _check_anchor_order(spec: ModelSpec, source: str) -> None:
    """Refuse larger anchors on a finer grid.

    YOLOv3 lists its coarsest head first and YOLOv4 its finest, so their anchors often get swapped.
    """

    def mean_area(head: Head) -> float:
        return sum(map(math.prod, head.anchors)) / len(head.anchors)

    for fine, coarse in pairwise(sorted(spec.heads, key=lambda head: -head.cells)):
        if fine.cells > coarse.cells and mean_area(fine) > mean_area(coarse):
            strides = [spec.width // head.grid_width for head in (fine, coarse)]
            raise YoloDeployError(
                f"{source} gives stride {strides[0]} larger anchors than stride {strides[1]}. "
                "Small anchors belong to the small stride: YOLOv3 and YOLOv4 list their heads in "
                "opposite orders."
            )
