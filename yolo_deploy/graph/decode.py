"""Raw head values -> boxes and scores. `rows` has one box's values on its last axis."""

import numpy as np

from yolo_deploy.graph.building import FLOAT, INT32, Op, Value, columns, constant
from yolo_deploy.spec import Head, ModelSpec, values_per_box

LARGEST_FLOAT = float(np.finfo(np.float32).max)


def objectness_column(head: Head) -> int:
    return values_per_box(head.kind, 0) - 1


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
    return op.Reshape(raw, [0, anchors, values_per_box(head.kind, classes), cells])


def slot_geometry(op: Op, head: Head) -> Value:
    """[slots, 4]: each box's column, row, anchor width and anchor height."""
    anchor, row, column = np.indices((len(head.anchors), head.grid_height, head.grid_width))
    table = np.concatenate([np.stack([column, row], -1), np.array(head.anchors)[anchor]], -1)
    return constant(op, table.reshape(-1, 4))


def probability(op: Op, raw: Value, head: Head) -> Value:
    return raw if head.kind in ("new_coords", "detection") else op.Sigmoid(raw)


def decode_boxes(op: Op, rows: Value, geometry: Value, head: Head, spec: ModelSpec) -> Value:
    """Corners in input pixels."""
    step = 2 if head.kind == "gaussian" else 1
    offset = probability(op, columns(op, rows, 0, 2 * step, step), head)
    offset = op.Sub(op.Mul(offset, head.scale_xy), (head.scale_xy - 1) / 2)
    stride = [spec.width / head.grid_width, spec.height / head.grid_height]
    centre = op.Mul(op.Add(columns(op, geometry, 0, 2), offset), stride)
    size = columns(op, rows, 2 * step, 4 * step, step)
    if head.kind == "new_coords":
        size = op.Mul(op.Mul(size, size), 4.0)
    else:
        size = op.Mul(size, size) if head.kind == "detection" else op.Exp(size)
    half = op.Mul(op.Mul(size, columns(op, geometry, 2, 4)), 0.5)
    return op.Concat(op.Sub(centre, half), op.Add(centre, half), axis=-1)


def decode_scores(op: Op, rows: Value, head: Head, classes: int) -> tuple[Value, Value]:
    """Objectness, and the score of each class."""
    at = objectness_column(head)
    objectness = weight = probability(op, columns(op, rows, at, at + 1), head)
    if head.kind == "gaussian":
        uncertainty = _mean_of_four(op, op.Sigmoid(columns(op, rows, 1, 8, 2)))
        weight = op.Mul(objectness, op.Sub(1.0, uncertainty))
    raw = columns(op, rows, at + 1, at + 1 + classes)
    by_class = op.Softmax(raw, axis=-1) if head.kind == "region" else probability(op, raw, head)
    return objectness, op.Mul(weight, by_class)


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
