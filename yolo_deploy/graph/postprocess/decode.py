"""The steps of decoding that every kind of head shares. The head's decoder does the rest."""

import numpy as np

from yolo_deploy.core.spec import Head, ModelSpec
from yolo_deploy.graph.builder import FLOAT
from yolo_deploy.graph.ops import Op, Value, constant, is_finite, mean_of_four, slice_last_axis


def box_width(spec: ModelSpec) -> int:
    """Return the number of values in a decoded box."""
    return 5 if spec.is_rotated else 4


def as_planes(op: Op, raw: Value, head: Head, classes: int) -> Value:
    """Return a head of any kind and precision as FP32 [batch, anchors, values, cells]."""
    raw = raw if raw.dtype == FLOAT else op.Cast(raw, to=FLOAT)
    return head.decoder.to_planes(op, raw, head, classes)


def priors(op: Op, head: Head) -> Value:
    """Return each prediction's column, row, anchor width and anchor height, as [predictions, 4]."""
    anchor, row, column = np.indices((len(head.anchors), head.grid_height, head.grid_width))
    values = np.concatenate([np.stack([column, row], -1), np.array(head.anchors)[anchor]], -1)
    return constant(op, values.reshape(-1, 4))


def decode_boxes(op: Op, rows: Value, row_priors: Value, head: Head, spec: ModelSpec) -> Value:
    """Return the boxes of these predictions, in input pixels."""
    cell, anchor = slice_last_axis(op, row_priors, 0, 2), slice_last_axis(op, row_priors, 2, 4)
    return head.decoder.boxes(op, rows, cell, anchor, head, spec)


def decode_scores(op: Op, rows: Value, head: Head, spec: ModelSpec) -> Value:
    """Return the score of each class, or zero if it is not finite or not to be reported."""
    classes = len(spec.labels)
    scores = head.decoder.scores(op, rows, head, classes)
    scores = op.Where(is_finite(op, scores), scores, 0.0)
    if spec.best_class:
        # A spare row is added, because TopK on zero rows crashes ONNX Runtime 1.24.
        _, best = op.TopK(op.Pad(scores, [0, 1], None, [-2]), [1], _outputs=2)
        best = op.Slice(best, [0], [-1], [-2])
        scores = op.Where(op.Equal(best, constant(op, np.arange(classes), np.int64)), scores, 0.0)
    return scores


def is_finite_box(op: Op, boxes: Value, spec: ModelSpec) -> Value:
    """Return whether each box is finite. A mean is NaN or infinite if any of its terms is."""
    mean = mean_of_four(op, boxes)
    if spec.is_rotated:
        mean = op.Add(mean, slice_last_axis(op, boxes, 4, 5))
    return is_finite(op, mean)
