"""Decode and NMS with dynamic shapes, which is the form that an exported file holds.

Only the predictions that can pass the confidence threshold are decoded, so the cost scales with the
number of candidates. The results are exact, however many boxes an image has.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import onnx_ir as ir

from yolo_deploy.core.spec import LIMIT_INPUT, MAX_DETECTIONS, Head, ModelSpec
from yolo_deploy.graph.builder import FLOAT, INT32, INT64, append_postprocess, builder_for, loop
from yolo_deploy.graph.ops import NmsResult, Op, Value, constant, nonzero_indices
from yolo_deploy.graph.postprocess import decode
from yolo_deploy.graph.postprocess.dynamic_nms import greedy_nms
from yolo_deploy.graph.postprocess.dynamic_rotated_nms import rotated_nms
from yolo_deploy.graph.postprocess.iou import nms_groups


def append_dynamic_postprocess(model: ir.Model, spec: ModelSpec) -> None:
    append_postprocess(builder_for(model), model, spec, _select_boxes)


def _select_boxes(
    op: Op, raw_heads: Sequence[Value], spec: ModelSpec, with_indices: bool
) -> NmsResult:
    def optional_input(name: str, default: float) -> Value:
        """An input with an initializer is optional, so the file runs on images alone."""
        return op.builder.input(name, FLOAT, [1], const_value=ir.tensor([default], FLOAT, name))

    defaults = spec.thresholds.as_inputs()
    thresholds = {name: optional_input(name, defaults[name]) for name in spec.threshold_inputs}
    limit = constant(op, [spec.max_boxes])
    if spec.max_detections is None:
        limit = op.Min(limit, optional_input(LIMIT_INPUT, MAX_DETECTIONS))
    first_indices = accumulate((head.predictions for head in spec.heads), initial=0)
    heads = [
        _HeadCandidates(op, raw, head, spec, first if with_indices else None)
        for raw, head, first in zip(raw_heads, spec.heads, first_indices, strict=False)
    ]

    def one_image(op: Op, image: Value, *accumulated: Value) -> list[Value]:
        by_head = (head.of_image(op, image, thresholds["confidence"]) for head in heads)
        candidates = [op.Concat(*parts, axis=0) for parts in zip(*by_head, strict=True)]
        boxes, scores, classes = candidates[:3]
        _, by_score = op.TopK(scores, op.Shape(scores), _outputs=2)
        # OpenVINO crashes on a cast that it can fold into a loop's input, and cannot fold this.
        max_kept = op.Min(op.Shape(scores), op.Cast(limit, to=INT64))
        if spec.nms:
            groups = nms_groups(op, classes, thresholds["agnostic"])
            nms = rotated_nms if spec.is_rotated else greedy_nms
            kept = nms(op, by_score, boxes, groups, thresholds["iou"], max_kept, spec)
        else:
            kept = op.Slice(by_score, [0], max_kept, [0])
        joined = (
            op.Concat(so_far, op.Gather(values, kept), axis=0)
            for so_far, values in zip(accumulated, candidates, strict=True)
        )
        return [op.Identity(True), *joined, op.Shape(kept)]

    # A loop cannot stack results of different lengths, so they are joined, and padded after it.
    batch = op.Squeeze(op.Shape(raw_heads[0], end=1))
    width = decode.box_width(spec)
    zero_rows = [constant(op, [[0] * width]), constant(op, [0]), constant(op, [0], np.int32)]
    zero_rows += [constant(op, [0], np.int32)] if with_indices else []
    # OpenVINO misreads the shape of a constant that is empty.
    empty = [op.Slice(row, [0], [0], [0]) for row in zero_rows]
    *joined, counts = loop(
        op, "images", one_image, trips=batch, carried=empty, scan_output_types=[INT64]
    )
    rows = op.Max(op.ReduceMax(counts, keepdims=0), spec.rows)
    is_used = op.Less(op.Range(0, rows, 1), counts)
    used_positions, shape = op.Transpose(op.NonZero(is_used)), op.Shape(is_used)
    shapes = [op.Concat(shape, [width], axis=0), *[shape] * (len(joined) - 1)]
    padded = [
        op.ScatterND(op.Expand(zeros, padded_shape), used_positions, values)
        for zeros, padded_shape, values in zip(zero_rows, shapes, joined, strict=True)
    ]
    return NmsResult(op.Cast(counts, to=INT32), *padded)


class _HeadCandidates:
    """Finds one head's candidates. What all images share is computed once, outside the loop."""

    def __init__(
        self, op: Op, raw: Value, head: Head, spec: ModelSpec, first_index: int | None
    ) -> None:
        """`first_index` is the index of the head's first prediction, if indices are wanted."""
        classes = len(spec.labels)
        planes = decode.as_planes(op, raw, head, classes)
        self._head, self._spec, self._first_index = head, spec, first_index
        self._width = head.values_per_box(classes)
        self._values = op.Reshape(planes, [-1])
        self._bound = head.decoder.score_bound(op, planes, head, classes)
        self._priors = decode.priors(op, head)
        self._value_offsets = constant(op, np.arange(self._width) * head.cells, np.int64)

    def of_image(self, op: Op, image: Value, confidence: Value) -> list[Value]:
        """Return the box, score, class and perhaps index of each score above the threshold."""
        head, spec, cells = self._head, self._spec, self._head.cells
        if self._bound is None:
            indices = constant(op, np.arange(head.predictions), np.int64)
        else:
            indices = nonzero_indices(op, op.Greater(op.Gather(self._bound, image), confidence))
        plane = op.Add(op.Mul(image, len(head.anchors)), op.Div(indices, cells))
        starts = op.Add(op.Mul(plane, self._width * cells), op.Mod(indices, cells))
        offsets = op.Add(op.Unsqueeze(starts, [1]), self._value_offsets)
        rows = op.GatherElements(self._values, op.Reshape(offsets, [-1]))
        rows = op.Reshape(rows, [-1, self._width])

        boxes = decode.decode_boxes(op, rows, op.Gather(self._priors, indices), head, spec)
        scores = decode.decode_scores(op, rows, head, spec)
        passing = nonzero_indices(op, op.Greater(scores, confidence))
        row, classes = op.Div(passing, len(spec.labels)), op.Mod(passing, len(spec.labels))
        boxes, scores = op.Gather(boxes, row), op.Gather(op.Reshape(scores, [-1]), passing)
        candidates = [boxes, scores, op.Cast(classes, to=INT32)]
        if self._first_index is not None:
            in_image = op.Add(op.Gather(indices, row), self._first_index)
            candidates.append(op.Cast(in_image, to=INT32))
        finite = nonzero_indices(op, decode.is_finite_box(op, boxes, spec))
        return [op.Gather(values, finite) for values in candidates]
