"""Import a YOLO that Ultralytics, YOLOv5, YOLOv7, YOLOv9 or YOLOX exported.

The file's own decode is cut off and ours takes its place, once both have given the same boxes for a
generated image.
"""

from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, one_of
from yolo_deploy.graph.passes.simplify import simplify
from yolo_deploy.importers import families
from yolo_deploy.importers.families import FAMILIES, Family
from yolo_deploy.importers.onnx.file import ThirdPartyFile
from yolo_deploy.importers.onnx.heads import (
    GraphHead,
    drop_auxiliary_branches,
    find_heads,
    find_prototypes,
    head_tensor_names,
    set_constant_channels,
)
from yolo_deploy.importers.onnx.output_check import (
    NMS_OPERATORS,
    check_decode,
    check_nms_free_output,
    unknown_decode_error,
)
from yolo_deploy.importers.onnx.preprocessing import infer_preprocessing
from yolo_deploy.importers.onnx.readings import Reading, possible_readings
from yolo_deploy.importers.onnx.source import OnnxSource


def load_yolo(file: ThirdPartyFile, requested: Family | None) -> OnnxSource:
    # The file is analysed in a simplified copy, in which every shape is known.
    simplify(model := file.at_size(*file.size))
    path = file.path
    if drop_auxiliary_branches(model):
        progress.note(f"{path} has auxiliary branches, as YOLOv9 has. Only its main one is kept.")
        requested = requested or FAMILIES["yolov9"]
    heads = find_heads(model)
    family = _identify_family(file, model, heads, requested)
    if not (reading := _choose_reading(file, model, heads, family)):
        if len(heads[0].channels) != family.branches and _may_be_yolox(heads):
            raise YoloDeployError(
                f"{path} does not decode as {family.title} does. Its heads look like "
                "`family='yolox'`."
            )
        raise unknown_decode_error(path)
    heads, spec = reading
    operators = {node.op_type for node in model.graph}
    if operators & NMS_OPERATORS:
        progress.note(f"The NMS in {path} gives way to ours, whose thresholds can be changed.")
    elif "TopK" in operators:
        spec = check_nms_free_output(file, model, heads, spec)
    progress.note(f"{path} decodes as {family.title} does: all {spec.predictions:,} boxes agree.")
    return OnnxSource(file, heads, spec)


def _identify_family(
    file: ThirdPartyFile, model: ir.Model, heads: Sequence[GraphHead], requested: Family | None
) -> Family:
    """Return the family whose heads have as many branches as the file's."""
    if len(counts := {len(head.channels) for head in heads}) != 1:
        raise unknown_decode_error(file.path)
    (branches,), has_masks = counts, bool(find_prototypes(model))
    if has_masks and branches == families.YOLOV5.branches:
        raise YoloDeployError(
            f"{file.path} predicts masks from anchors, as YOLOv5-seg does. yolo-deploy exports the "
            "segmentation models of YOLOv8 and later."
        )
    matching = [name for name, family in FAMILIES.items() if family.branches == branches]
    if branches == 3:
        # A third branch is YOLOX's objectness, or else Ultralytics' masks, keypoints or angle.
        with_bins = [name for name, family in FAMILIES.items() if family.decoder.has_bins]
        matching = [*matching, *with_bins] if _may_be_yolox(heads) and not has_masks else with_bins
        if file.has_metadata and not requested:
            return families.ULTRALYTICS
    if not matching or (has_masks and branches != 3):
        raise unknown_decode_error(file.path)
    if requested and requested not in map(FAMILIES.get, matching):
        raise YoloDeployError(
            f"{file.path} has no {requested.title} heads. They look like `family={matching[0]!r}`."
        )
    if not (requested or file.has_metadata):
        raise YoloDeployError(
            f"{file.path} does not say what it is, and families differ in their preprocessing. "
            f"Give `family=`: its heads look like those of {one_of(matching[:2])}."
        )
    return requested or FAMILIES[matching[0]]


def _may_be_yolox(heads: Sequence[GraphHead]) -> bool:
    """Return whether the branches start with a box and an objectness, or YOLO26's one class."""
    return heads[0].channels[:2] == [4, 1]


def _choose_reading(
    file: ThirdPartyFile, model: ir.Model, heads: list[GraphHead], family: Family
) -> Reading | None:
    """Return the first reading that decodes as the file does, with its preprocessing."""
    if not (readings := possible_readings(file, model, heads, family)):
        return None
    spec = infer_preprocessing(file, model, family, readings[0][1])
    if len(spec.labels) == 1 and not family.trains_single_class_score:
        # Fix each anchor's class score at almost 1, so that objectness * class score is just the
        # objectness.
        values = spec.heads[0].values_per_box(1)
        for tensor in head_tensor_names(heads):
            classes = slice(values - 1, None, values)
            set_constant_channels([model, file.model], tensor, classes, families.CERTAIN_LOGIT)
    preprocessing = {name: getattr(spec, name) for name in ("color", "pixel_scale", "pad_value")}
    for parts, possible in readings:
        if checked := check_decode(file, model, parts, family, replace(possible, **preprocessing)):
            return parts, checked
    return None
