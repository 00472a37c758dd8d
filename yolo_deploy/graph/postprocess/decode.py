"""Raw head values -> boxes and scores. `rows` has one box's values on its last axis."""

import numpy as np

from yolo_deploy.core.spec import Head, ModelSpec
from yolo_deploy.graph.builder import FLOAT, INT32, INT64, Op, Value, columns, constant

LARGEST_FLOAT = float(np.finfo(np.float32).max)


def as_planes(op: Op, raw: Value, head: Head, classes: int) -> Value:
    """Any head as FP32 [batch, anchors, values, cells]."""
    anchors, cells = len(head.anchors), head.cells
    if raw.dtype != FLOAT:
        raw = op.Cast(raw, to=FLOAT)
    if head.kind == "detection":
        # Three blocks: classes [cell, class], confidences [cell, box] and boxes [cell, box, 4].
        blocks = np.split(
            np.arange(cells * (classes + 5 * anchors)),
            [cells * classes, cells * (classes + anchors)],
        )
        shared = np.tile(blocks[0].reshape(cells, 1, classes), (1, anchors, 1))
        own = [block.reshape(cells, anchors, -1) for block in blocks[:0:-1]]
        order = np.concatenate([*own, shared], 2).transpose(1, 2, 0)
        return op.Gather(op.Flatten(raw), constant(op, order, INT32), axis=1)
    return op.Reshape(raw, [0, anchors, head.values(classes), cells])


def slot_geometry(op: Op, head: Head) -> Value:
    """[slots, 4]: each box's column, row, anchor width and anchor height."""
    anchor, row, column = np.indices((len(head.anchors), head.grid_height, head.grid_width))
    table = np.concatenate([np.stack([column, row], -1), np.array(head.anchors)[anchor]], -1)
    return constant(op, table.reshape(-1, 4))


def probability(op: Op, raw: Value, head: Head) -> Value:
    return raw if head.kind in ("new_coords", "detection") else op.Sigmoid(raw)


def score_bound(op: Op, planes: Value, head: Head, classes: int) -> Value | None:
    """[batch, anchors, cells]: what no score of each box exceeds, found without decoding it."""
    if head.kind == "detection":  # Its class values can exceed 1, so objectness is no bound.
        return None
    first_class = head.values(0)
    if head.kind == "distances":
        by_class = op.Slice(planes, [first_class], [first_class + classes], [2])
        return op.Sigmoid(op.ReduceMax(by_class, [2], keepdims=0))
    return probability(op, op.Gather(planes, first_class - 1, axis=2), head)


def decode_boxes(op: Op, rows: Value, geometry: Value, head: Head, spec: ModelSpec) -> Value:
    """Corners in input pixels."""
    cell, anchor = columns(op, geometry, 0, 2), columns(op, geometry, 2, 4)
    stride = [spec.width / head.grid_width, spec.height / head.grid_height]
    if head.kind == "distances":
        centre, sides = op.Mul(op.Add(cell, 0.5), stride), _distances(op, rows, head.bins)
        before, after = (op.Mul(columns(op, sides, at, at + 2), anchor) for at in (0, 2))
        return op.Concat(op.Sub(centre, before), op.Add(centre, after), axis=-1)
    step = 2 if head.kind == "gaussian" else 1
    offset = columns(op, rows, 0, 2 * step, step)
    if head.kind != "yolox":
        offset = probability(op, offset, head)
    offset = op.Sub(op.Mul(offset, head.scale_xy), (head.scale_xy - 1) / 2)
    centre = op.Mul(op.Add(cell, offset), stride)
    size = columns(op, rows, 2 * step, 4 * step, step)
    if head.kind in ("new_coords", "yolov5"):
        size = probability(op, size, head)
        size = op.Mul(op.Mul(size, size), 4.0)
    else:
        size = op.Mul(size, size) if head.kind == "detection" else op.Exp(size)
    half = op.Mul(op.Mul(size, anchor), 0.5)
    return op.Concat(op.Sub(centre, half), op.Add(centre, half), axis=-1)


def _distances(op: Op, rows: Value, bins: int) -> Value:
    if bins == 1:
        return columns(op, rows, 0, 4)
    lengths = constant(op, np.arange(bins)[:, None])
    sides = (columns(op, rows, side * bins, (side + 1) * bins) for side in range(4))
    return op.Concat(*(op.MatMul(op.Softmax(side, axis=-1), lengths) for side in sides), axis=-1)


def decode_scores(op: Op, rows: Value, head: Head, spec: ModelSpec) -> Value:
    """The score of each class, with zero for one that is not finite or not to be reported."""
    at, classes = head.values(0), len(spec.labels)
    raw = columns(op, rows, at, at + classes)
    scores = op.Softmax(raw, axis=-1) if head.kind == "region" else probability(op, raw, head)
    if head.kind != "distances":
        weight = probability(op, columns(op, rows, at - 1, at), head)
        if head.kind == "gaussian":
            uncertainty = _mean_of_four(op, op.Sigmoid(columns(op, rows, 1, 8, 2)))
            weight = op.Mul(weight, op.Sub(1.0, uncertainty))
        scores = op.Mul(weight, scores)
    scores = op.Where(is_finite(op, scores), scores, 0.0)
    if spec.best_class:
        # With a spare row, since TopK of no rows kills the process in ONNX Runtime 1.24.
        _, best = op.TopK(op.Pad(scores, [0, 1], None, [-2]), [1], _outputs=2)
        best = op.Slice(best, [0], [-1], [-2])
        scores = op.Where(op.Equal(best, constant(op, np.arange(classes), INT64)), scores, 0.0)
    return scores


def is_finite(op: Op, x: Value) -> Value:
    return op.LessOrEqual(op.Abs(x), LARGEST_FLOAT)


def all_finite(op: Op, boxes: Value) -> Value:
    """A mean is NaN or infinite if any term is."""
    return is_finite(op, _mean_of_four(op, boxes))


def _mean_of_four(op: Op, x: Value) -> Value:
    """Not ReduceMean, which has the wrong shape for zero rows in older ONNX Runtimes."""
    quarters = op.Mul(x, 0.25)
    pairs = op.Add(columns(op, quarters, 0, 2), columns(op, quarters, 2, 4))
    return op.Add(columns(op, pairs, 0, 1), columns(op, pairs, 1, 2))
