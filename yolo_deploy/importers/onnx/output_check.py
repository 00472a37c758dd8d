"""Check a reading of a YOLO's heads against what the rest of its graph computes from them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph.postprocess.standalone import decode_every_box
from yolo_deploy.graph.probing import Probe
from yolo_deploy.graph.topology import name_of
from yolo_deploy.importers import decode_check, families
from yolo_deploy.importers.families import Family
from yolo_deploy.importers.onnx.file import ThirdPartyFile
from yolo_deploy.importers.onnx.heads import (
    GraphHead,
    find_decoded_tensors,
    head_tensor_names,
    join_branches,
)
from yolo_deploy.io.images.synthetic import probe_input

# Ultralytics writes the NMS of rotated boxes out, around the upper triangle of their overlaps.
_ROTATED_NMS = "Trilu"
NMS_OPERATORS = {"NonMaxSuppression", "EfficientNMS_TRT", _ROTATED_NMS}


def check_decode(
    file: ThirdPartyFile, model: ir.Model, heads: list[GraphHead], family: Family, spec: ModelSpec
) -> ModelSpec | None:
    """Return the spec with its anchors measured, or None if the file decodes in another way."""
    has_anchors = family.decoder.has_anchors
    decoded = find_decoded_tensors(model, spec.predictions, decode_check.row_length(spec))
    score_tensors = _final_score_tensors(model)
    names = dict.fromkeys([*head_tensor_names(heads), *decoded, *score_tensors])
    results = Probe(model, [*names])(probe_input(spec, 1))
    raw = join_branches(results, heads)
    for tensor in decoded:
        rows = decode_check.as_rows(results[tensor], spec)
        candidate = decode_check.with_measured_anchors(rows, raw, spec) if has_anchors else spec
        if not decode_check.decode_agrees(rows, raw, candidate, family.may_leave_boxes_raw):
            continue
        # The steps after the decode may score boxes in another way than the family's predictor.
        values = np.concatenate([[], *(results[name].ravel() for name in score_tensors)])
        if not values.any() or decode_check.best_score_is_among(values, rows, spec):
            return candidate
        remedy = "Make the file again without the steps that follow its decode."
        if has_anchors and len(spec.labels) == 1:
            remedy = "If it is a YOLOv7, give `family='yolov7'`."
        raise YoloDeployError(
            f"the final scores of {file.path} are not those that its family's predictor gives. "
            f"{remedy}"
        )
    return None


def _final_score_tensors(model: ir.Model) -> list[str]:
    """Return the tensors that hold the final scores: the input of the NMS, or else the outputs."""
    for node in model.graph:
        if node.op_type in NMS_OPERATORS:
            return [] if node.op_type == _ROTATED_NMS else [name_of(node.inputs[1])]
    return [name_of(output) for output in model.graph.outputs if output.dtype == ir.DataType.FLOAT]


def check_nms_free_output(
    file: ThirdPartyFile, model: ir.Model, heads: list[GraphHead], spec: ModelSpec
) -> ModelSpec:
    """Check that the file's output holds our best scores, and return the spec that selects them.

    Each row of that output has a box, a score, a class and any further values of the task.
    """
    output = name_of(model.graph.outputs[0])
    results = Probe(model, [*head_tensor_names(heads), output])(probe_input(spec, 1))
    rows = results[output][0]
    _, (scores,) = decode_every_box(join_branches(results, heads), spec)
    for best_class, ours in ((False, scores.ravel()), (True, scores.max(1))):
        best = np.sort(ours)[::-1][: len(rows)]
        if rows.shape == (len(best), 6 + decode_check.extra_columns(spec)) and np.allclose(
            np.sort(rows[:, 4])[::-1], best, 1e-4, 0
        ):
            return replace(families.for_one_to_one_head(spec, len(rows)), best_class=best_class)
    raise unknown_decode_error(file.path)


def unknown_decode_error(path: Path) -> YoloDeployError:
    return YoloDeployError(
        f"{path} does not decode its boxes as Ultralytics, YOLOv5, YOLOv7 or YOLOX do. Export its "
        "PyTorch module instead, with a description of its heads."
    )
