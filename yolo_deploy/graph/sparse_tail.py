"""The artifact's own tail: exact decode and NMS whose work follows the number of candidates."""

import numpy as np
import onnx_ir as ir

from yolo_deploy.graph import decode
from yolo_deploy.graph.building import (
    FLOAT,
    INT32,
    INT64,
    Op,
    Value,
    constant,
    extend,
    heads_alone,
    loop,
    set_detection_outputs,
)
from yolo_deploy.graph.overlap import rival_groups, suppresses
from yolo_deploy.spec import Head, ModelSpec

CHUNK = 192  # Candidates a round. Pairs grow with its square, and rounds have a fixed cost.


def append_sparse_tail(model: ir.Model, spec: ModelSpec) -> None:
    op = extend(model)
    # An input with an initializer is optional, so the file runs on images alone.
    confidence, iou, agnostic = (
        op.builder.input(name, FLOAT, [1], const_value=ir.tensor([value], FLOAT, name))
        for name, value in spec.thresholds.as_inputs().items()
    )
    raw_heads = list(model.graph.outputs)
    planes = [
        decode.as_planes(op, raw, head, len(spec.labels))
        for raw, head in zip(raw_heads, spec.heads, strict=True)
    ]
    heads = [_SparseHead(op, *pair, spec) for pair in zip(planes, spec.heads, strict=True)]

    def one_image(op: Op, image: Value) -> list[Value]:
        found = zip(*(head.candidates(op, image, confidence) for head in heads), strict=True)
        boxes, scores, classes = (op.Concat(*parts, axis=0) for parts in found)
        _, by_score = op.TopK(scores, op.Shape(scores), _outputs=2)
        kept = _greedy_nms(op, by_score, boxes, rival_groups(op, classes, agnostic), iou, spec)
        count = op.Shape(kept)
        pads = op.Concat([0], op.Sub([spec.max_detections], count), axis=0)
        padded = [op.Pad(op.Gather(x, kept), pads, None, [0]) for x in (boxes, scores, classes)]
        return [op.Identity(True), op.Cast(count, to=INT32), *padded]

    batch = op.Squeeze(op.Shape(raw_heads[0], end=1))
    results = loop(op, "images", one_image, trips=batch, collected=[INT32, FLOAT, FLOAT, INT32])
    set_detection_outputs(model, spec, results)


def tail_alone(spec: ModelSpec) -> ir.Model:
    """The tail as a model of its own, whose inputs are the FP32 heads."""
    append_sparse_tail(model := heads_alone(spec), spec)
    return model


def _positions(op: Op, mask: Value) -> Value:
    return op.Squeeze(op.NonZero(op.Reshape(mask, [-1])), [0])


def _pairs(op: Op, mask: Value) -> tuple[Value, Value]:
    """The rows and columns where a matrix is true."""
    found = op.NonZero(mask)
    return op.Gather(found, 0), op.Gather(found, 1)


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
            slots = _positions(op, op.Greater(op.Gather(self.bound, image), confidence))
        plane = op.Add(op.Mul(image, len(head.anchors)), op.Div(slots, cells))
        starts = op.Add(op.Mul(plane, self.width * cells), op.Mod(slots, cells))
        offsets = op.Add(op.Unsqueeze(starts, [1]), self.value_offsets)
        rows = op.GatherElements(self.values, op.Reshape(offsets, [-1]))
        rows = op.Reshape(rows, [-1, self.width])

        boxes = decode.decode_boxes(op, rows, op.Gather(self.geometry, slots), head, self.spec)
        scores = decode.decode_scores(op, rows, head, self.spec)
        passing = _positions(op, op.Greater(scores, confidence))
        row, classes = (f(passing, len(self.spec.labels)) for f in (op.Div, op.Mod))
        boxes, scores = op.Gather(boxes, row), op.Gather(op.Reshape(scores, [-1]), passing)
        chosen = _positions(op, decode.all_finite(op, boxes))
        classes = op.Cast(classes, to=INT32)
        return op.Gather(boxes, chosen), op.Gather(scores, chosen), op.Gather(classes, chosen)


def _greedy_nms(
    op: Op, by_score: Value, boxes: Value, groups: Value, iou: Value, spec: ModelSpec
) -> Value:
    """The candidates that survive, best first. Each round adds a chunk to those already kept."""
    total = op.Size(by_score)

    def one_round(op: Op, turn: Value, kept: Value) -> list[Value]:
        start = op.Mul(turn, CHUNK)
        stop = op.Add(start, CHUNK)
        chunk = op.Slice(by_score, op.Unsqueeze(start, [0]), op.Unsqueeze(stop, [0]))
        contenders = op.Concat(kept, chunk, axis=0)
        same_group = op.Equal(
            op.Unsqueeze(op.Gather(groups, chunk), [1]), op.Gather(groups, contenders)
        )
        # The lower triangle leaves each of the chunk's boxes with those that rank above it.
        worse, better = _pairs(op, op.Trilu(same_group, op.Sub(op.Size(kept), 1), upper=0))
        worse = op.Add(worse, op.Size(kept))
        own_boxes = op.Gather(boxes, contenders)
        hits = _positions(
            op, suppresses(op, op.Gather(own_boxes, better), op.Gather(own_boxes, worse), iou, spec)
        )
        alive = _settle(op, op.Shape(contenders), op.Gather(better, hits), op.Gather(worse, hits))
        kept = op.Slice(op.Gather(contenders, _positions(op, alive)), [0], [spec.max_detections])
        return [op.And(op.Less(stop, total), op.Less(op.Size(kept), spec.max_detections)), kept]

    nothing = op.Slice(by_score, [0], [0])
    return loop(op, "rounds", one_round, start_if=op.Greater(total, 0), carried=[nothing])


def _settle(op: Op, shape: Value, better: Value, worse: Value) -> Value:
    """A box lives unless a living, better one suppresses it: repeat until nothing changes."""
    everyone = op.Expand(1.0, shape)

    def update(op: Op, _: Value, alive: Value) -> list[Value]:
        spared = op.Sub(1.0, op.GatherElements(alive, better))
        now = op.ScatterElements(everyone, worse, spared, reduction="min")
        return [op.Greater(op.ReduceL1(op.Sub(now, alive), keepdims=0), 0.0), now]

    return loop(op, "settle", update, start_if=op.Greater(op.Size(worse), 0), carried=[everyone])
