"""The artifact's own tail: exact decode and NMS whose work follows the number of candidates."""

from itertools import starmap

import numpy as np
import onnx_ir as ir

from yolo_deploy.core.spec import LIMIT_INPUT, MAX_DETECTIONS, Head, ModelSpec
from yolo_deploy.graph.builder import (
    FLOAT,
    INT32,
    INT64,
    Op,
    Value,
    constant,
    extend,
    loop,
    model_of_heads,
    positions,
    set_detection_outputs,
)
from yolo_deploy.graph.postprocess import decode
from yolo_deploy.graph.postprocess.dynamic_nms import greedy_nms
from yolo_deploy.graph.postprocess.iou import rival_groups


def append_dynamic_postprocess(model: ir.Model, spec: ModelSpec) -> None:
    op = extend(model)

    def optional_input(name: str, default: float) -> Value:
        """An input with an initializer is optional, so the file runs on images alone."""
        return op.builder.input(name, FLOAT, [1], const_value=ir.tensor([default], FLOAT, name))

    confidence, iou, agnostic = starmap(optional_input, spec.thresholds.as_inputs().items())
    limit = constant(op, [spec.most_boxes])
    if spec.max_detections is None:
        limit = op.Min(limit, optional_input(LIMIT_INPUT, MAX_DETECTIONS))
    raw_heads = list(model.graph.outputs)
    planes = [
        decode.as_planes(op, raw, head, len(spec.labels))
        for raw, head in zip(raw_heads, spec.heads, strict=True)
    ]
    heads = [_SparseHead(op, *pair, spec) for pair in zip(planes, spec.heads, strict=True)]

    def one_image(op: Op, image: Value, *earlier: Value) -> list[Value]:
        found = zip(*(head.candidates(op, image, confidence) for head in heads), strict=True)
        boxes, scores, classes = tables = [op.Concat(*parts, axis=0) for parts in found]
        _, by_score = op.TopK(scores, op.Shape(scores), _outputs=2)
        groups = rival_groups(op, classes, agnostic)
        # OpenVINO crashes on a cast that it can fold into a loop's input, and cannot fold this.
        most = op.Min(op.Shape(scores), op.Cast(limit, to=INT64))
        kept = greedy_nms(op, by_score, boxes, groups, iou, most, spec)
        joined = (
            op.Concat(before, op.Gather(table, kept), axis=0)
            for before, table in zip(earlier, tables, strict=True)
        )
        return [op.Identity(True), *joined, op.Shape(kept)]

    # A loop cannot stack results of different lengths, so they are joined, and laid out after it.
    batch = op.Squeeze(op.Shape(raw_heads[0], end=1))
    zero_rows = [constant(op, [[0] * 4]), constant(op, [0]), constant(op, [0], INT32)]
    # OpenVINO misreads the shape of a constant that is empty.
    empty = [op.Slice(row, [0], [0], [0]) for row in zero_rows]
    *joined, counts = loop(op, "images", one_image, trips=batch, carried=empty, collected=[INT64])
    rows = op.Max(op.ReduceMax(counts, keepdims=0), spec.rows)
    is_used = op.Less(op.Range(0, rows, 1), counts)
    places, shape = op.Transpose(op.NonZero(is_used)), op.Shape(is_used)
    shapes = (op.Concat(shape, [4], axis=0), shape, shape)
    padded = [
        op.ScatterND(op.Expand(zeros, sides), places, table)
        for zeros, sides, table in zip(zero_rows, shapes, joined, strict=True)
    ]
    set_detection_outputs(model, spec, [op.Cast(counts, to=INT32), *padded])


def postprocess_model(spec: ModelSpec) -> ir.Model:
    """The tail as a model of its own, whose inputs are the FP32 heads."""
    append_dynamic_postprocess(model := model_of_heads(spec), spec)
    return model


class _SparseHead:
    def __init__(self, op: Op, planes: Value, head: Head, spec: ModelSpec) -> None:
        self.head, self.spec = head, spec
        self.width = head.values(len(spec.labels))
        self.values = op.Reshape(planes, [-1])
        self.bound = decode.score_bound(op, planes, head, len(spec.labels))
        self.geometry = decode.slot_geometry(op, head)
        self.value_offsets = constant(op, np.arange(self.width) * head.cells, INT64)

    def candidates(self, op: Op, image: Value, confidence: Value) -> tuple[Value, Value, Value]:
        """The box, score and class of every score above the threshold, in slot order."""
        head, cells = self.head, self.head.cells
        if self.bound is None:
            slots = constant(op, np.arange(head.slots), INT64)
        else:
            slots = positions(op, op.Greater(op.Gather(self.bound, image), confidence))
        plane = op.Add(op.Mul(image, len(head.anchors)), op.Div(slots, cells))
        starts = op.Add(op.Mul(plane, self.width * cells), op.Mod(slots, cells))
        offsets = op.Add(op.Unsqueeze(starts, [1]), self.value_offsets)
        rows = op.GatherElements(self.values, op.Reshape(offsets, [-1]))
        rows = op.Reshape(rows, [-1, self.width])

        boxes = decode.decode_boxes(op, rows, op.Gather(self.geometry, slots), head, self.spec)
        scores = decode.decode_scores(op, rows, head, self.spec)
        passing = positions(op, op.Greater(scores, confidence))
        row, classes = (f(passing, len(self.spec.labels)) for f in (op.Div, op.Mod))
        boxes, scores = op.Gather(boxes, row), op.Gather(op.Reshape(scores, [-1]), passing)
        chosen = positions(op, decode.all_finite(op, boxes))
        classes = op.Cast(classes, to=INT32)
        return op.Gather(boxes, chosen), op.Gather(scores, chosen), op.Gather(classes, chosen)
