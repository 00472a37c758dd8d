"""An ONNX file from Ultralytics, YOLOv5, YOLOv7 or YOLOX.

Their decode is cut off and ours takes its place, once the two are shown to give the same boxes.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx_ir as ir

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, one_of
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import MAX_ANCHORS, Head, ModelSpec, parse_size
from yolo_deploy.graph.passes.cutting import cut_at
from yolo_deploy.graph.passes.simplify import simplify
from yolo_deploy.graph.postprocess.standalone import decode_every_box
from yolo_deploy.graph.probing import Probe, layer_probe
from yolo_deploy.graph.topology import name_of
from yolo_deploy.importers import families
from yolo_deploy.importers.decode_check import (
    as_rows,
    best_score_is_among,
    decode_agrees,
    with_anchors_of,
)
from yolo_deploy.importers.families import Family
from yolo_deploy.importers.onnx import surgery
from yolo_deploy.importers.onnx.file import ThirdPartyFile
from yolo_deploy.importers.onnx.preprocessing import with_own_input
from yolo_deploy.importers.onnx.surgery import Level, tensors_of
from yolo_deploy.importers.options import SourceOptions
from yolo_deploy.importers.source import Source
from yolo_deploy.io.images.synthetic import probe_input
from yolo_deploy.io.text_files import read_labels

_NMS_OPERATORS = {"NonMaxSuppression", "EfficientNMS_TRT"}


class OnnxSource(Source):
    title = "the original file"

    def __init__(
        self, file: ThirdPartyFile, levels: list[Level], spec: ModelSpec, files: tuple[Path, ...]
    ) -> None:
        self._levels, self.spec, self.files = levels, spec, files
        self._model = file.at_size(spec.width, spec.height)
        cut_at(self._model, tensors_of(levels))

    def network(self) -> ir.Model:
        return surgery.end_at_heads(self._model.clone(), self._levels)

    def heads(self, pixels: Array) -> list[Array]:
        each = [_joined(self._probe(image[None]), self._levels) for image in pixels]
        return [np.concatenate(head) for head in zip(*each, strict=True)]

    def layers(self, pixels: Array) -> dict[str, Array]:
        return layer_probe(self._model)(pixels)

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self._model, tensors_of(self._levels))


def load_onnx(path: Path, options: SourceOptions) -> OnnxSource:
    named = families.family_named(options.family) if options.family else None
    file, size = ThirdPartyFile(path), parse_size(options.size) if options.size else None
    own_size = file.own_size(size)
    simplify(fixed := file.at_size(*own_size))
    if surgery.keep_main_branch(fixed):
        progress.note(f"{path} has auxiliary branches, as YOLOv9 has. Only its main one is kept.")
        named = named or families.FAMILIES["yolov9"]
    levels = surgery.find_levels(fixed)
    family = _identify(file, fixed, levels, named)
    spec = with_own_input(file, fixed, _describe(file, fixed, levels, family, own_size))
    if len(spec.labels) == 1 and not family.scores_one_class:
        # With each anchor's class made certain, the usual product is the objectness alone.
        width = spec.heads[0].values_per_box(1)
        for tensor in tensors_of(levels):
            classes = slice(width - 1, None, width)
            surgery.set_channels([fixed, file.model], tensor, classes, families.CERTAIN_LOGIT)
    spec = _prove(file, fixed, levels, spec)
    operators = {node.op_type for node in fixed.graph}
    if operators & _NMS_OPERATORS:
        progress.note(f"The NMS in {path} gives way to ours, whose thresholds can be changed.")
    elif "TopK" in operators:
        spec = _prove_nms_free(file, fixed, levels, spec)
    if options.names:
        spec = spec.with_names(read_labels(options.names, len(spec.labels), path))
    spec = families.at_size(spec, *(size or own_size))
    source = OnnxSource(file, levels, spec, (path, *options.files))
    if size not in (None, own_size) and not _takes_its_size(source):
        raise YoloDeployError(
            f"{path} has {own_size[0]}x{own_size[1]} built into its layers. Leave out --size, or "
            f"make the file again at {spec.width}x{spec.height} or with dynamic shapes."
        )
    progress.note(f"{path} decodes as {family.title} does: all {spec.predictions:,} boxes agree.")
    return source


def _identify(
    file: ThirdPartyFile, fixed: ir.Model, levels: Sequence[Level], named: Family | None
) -> Family:
    if surgery.has_mask_prototypes(fixed):
        families.require_detection("segment", file.path)
    branches = {len(level.channels) for level in levels}
    if branches == {3} and file.has_metadata and named is not families.FAMILIES["yolox"]:
        extra = levels[0].channels[-1]
        is_pose = extra > 1 and len(file.labels) in (0, levels[0].channels[1])
        families.require_detection("pose" if is_pose else "obb", file.path)
    fitting = [name for name, known in families.FAMILIES.items() if branches == {known.branches}]
    if not fitting:
        raise _unknown(file.path)
    if named and branches != {named.branches}:
        raise YoloDeployError(
            f"{file.path} has no {named.title} heads. They look like --family {fitting[0]}."
        )
    if not (named or file.has_metadata):
        raise YoloDeployError(
            f"{file.path} does not say what it is, and families differ in their preprocessing. "
            f"Give --family: its heads look like those of {one_of(fitting[:2])}."
        )
    return named or families.FAMILIES[fitting[0]]


def _describe(
    file: ThirdPartyFile,
    fixed: ir.Model,
    levels: Sequence[Level],
    family: Family,
    size: tuple[int, int],
) -> ModelSpec:
    channels, anchors, bins = levels[0].channels, 1, 1
    if family.kind == "yolov5":
        cells = sum(columns * rows for (columns, rows), _, _ in levels)
        counts = (count for count in range(1, MAX_ANCHORS + 1) if channels[0] % count == 0)
        tabled = (n for n in counts if surgery.find_tables(fixed, n * cells, channels[0] // n))
        if not (anchors := next(tabled, 0)):
            raise YoloDeployError(
                f"{file.path} ends at its raw heads, so its anchors are not in it. Make it again "
                "with its decode: for YOLOv7, add --grid to export.py."
            )
        classes = channels[0] // anchors - 5
    else:
        classes, bins = channels[-1], max(channels[0] // 4, 1)
    if len(file.labels) not in (0, classes):
        raise YoloDeployError(
            f"{file.path} names {len(file.labels)} classes, but its heads have {classes}. It is "
            "not a plain detector, or its metadata belongs to another model."
        )
    heads = tuple(
        Head("yolov5", *grid, ((1.0, 1.0),) * anchors, scale_xy=2.0)
        if family.kind == "yolov5"
        else Head(family.kind, *grid, ((size[0] / grid[0], size[1] / grid[1]),), bins=bins)
        for grid, _, _ in levels
    )
    spec = family.describe(file.path.stem, size, classes, heads)
    spec = spec.with_names(file.labels) if file.labels else spec
    if {sum(level.channels) for level in levels} != {anchors * heads[0].values_per_box(classes)}:
        raise _unknown(file.path)
    return replace(spec, color="gray") if file.channels == 1 else spec


def _prove(
    file: ThirdPartyFile, fixed: ir.Model, levels: list[Level], spec: ModelSpec
) -> ModelSpec:
    """The spec, with its anchors, whose decode gives one of the file's own tables of boxes."""
    kind = spec.heads[0].kind
    columns = len(spec.labels) + (4 if kind == "distances" else 5)
    tables = surgery.find_tables(fixed, spec.predictions, columns)
    finals = _final_scores(fixed)
    names = dict.fromkeys([*tensors_of(levels), *tables, *finals])
    results = Probe(fixed, [*names])(probe_input(spec, 1))
    heads = _joined(results, levels)
    for table in tables:
        rows = as_rows(results[table], spec)
        tried = with_anchors_of(rows, heads, spec) if kind == "yolov5" else spec
        if not decode_agrees(rows, heads, tried):
            continue
        # What follows the table may score its boxes in another way than the family's predictor.
        values = np.concatenate([[], *(results[name].ravel() for name in finals)])
        if not values.any() or best_score_is_among(values, rows, spec):
            return tried
        remedy = "Make the file again without the steps that follow its decode."
        if kind == "yolov5" and len(spec.labels) == 1:
            remedy = "If it is a YOLOv7, give --family yolov7."
        raise YoloDeployError(
            f"the final scores of {file.path} are not those that its family's predictor gives. "
            f"{remedy}"
        )
    raise _unknown(file.path)


def _final_scores(fixed: ir.Model) -> list[str]:
    """Return the tensors that hold the file's last word on scores: its NMS's input, or outputs."""
    for node in fixed.graph:
        if node.op_type in _NMS_OPERATORS:
            return [name_of(node.inputs[1])]
    return [name_of(output) for output in fixed.graph.outputs if output.dtype == ir.DataType.FLOAT]


def _prove_nms_free(
    file: ThirdPartyFile, fixed: ir.Model, levels: list[Level], spec: ModelSpec
) -> ModelSpec:
    """Its output has rows of corners, score and class, which must hold our best scores."""
    output = name_of(fixed.graph.outputs[0])
    results = Probe(fixed, [*tensors_of(levels), output])(probe_input(spec, 1))
    rows, (_, (scores,)) = results[output][0], decode_every_box(_joined(results, levels), spec)
    for best_class, ours in ((False, scores.ravel()), (True, scores.max(1))):
        best = np.sort(ours)[::-1][: len(rows)]
        if rows.shape == (len(best), 6) and np.allclose(np.sort(rows[:, 4])[::-1], best, 1e-4, 0):
            return replace(families.without_nms(spec, len(rows)), best_class=best_class)
    raise _unknown(file.path)


def _takes_its_size(source: OnnxSource) -> bool:
    try:
        heads = source.heads(probe_input(source.spec, 1))
    except YoloDeployError:
        return False
    grids = [(head.grid_height, head.grid_width) for head in source.spec.heads]
    return [head.shape[2:] for head in heads] == grids


def _joined(results: dict[str, Array], levels: Sequence[Level]) -> list[Array]:
    return [np.concatenate([results[name] for name in level.tensors], 1) for level in levels]


def _unknown(path: Path) -> YoloDeployError:
    return YoloDeployError(
        f"{path} does not decode its boxes as Ultralytics, YOLOv5, YOLOv7 or YOLOX do. Export its "
        "PyTorch module instead, with a description of its heads."
    )
