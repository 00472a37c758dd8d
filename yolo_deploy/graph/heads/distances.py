"""The anchor-free head of YOLOv8 and later.

A box is its four distances from the centre of its cell, in cells. With several bins, each distance
is the expected value of a softmax, as in Distribution Focal Loss. The head has no objectness.
"""

import numpy as np

from yolo_deploy.core.spec import Head, ModelSpec
from yolo_deploy.graph.heads.base import HeadDecoder, strides
from yolo_deploy.graph.ops import Op, Value, constant, slice_last_axis


class Distances(HeadDecoder):
    name = "distances"
    kernel_id: int | None = 7
    has_anchors = False
    has_objectness = False
    has_bins = True

    def box_values(self, bins: int = 1) -> int:
        return 4 * bins

    def score_bound(self, op: Op, planes: Value, head: Head, classes: int) -> Value:
        first = self.box_values(head.bins)
        by_class = op.Slice(planes, [first], [first + classes], [2])
        return op.Sigmoid(op.ReduceMax(by_class, [2], keepdims=0))

    def boxes(
        self, op: Op, rows: Value, cell: Value, anchor: Value, head: Head, spec: ModelSpec
    ) -> Value:
        centre = op.Mul(op.Add(cell, 0.5), strides(head, spec))
        distances = edge_distances(op, rows, head.bins)
        left_top, right_bottom = (
            op.Mul(slice_last_axis(op, distances, start, start + 2), anchor) for start in (0, 2)
        )
        return op.Concat(op.Sub(centre, left_top), op.Add(centre, right_bottom), axis=-1)


def edge_distances(op: Op, rows: Value, bins: int) -> Value:
    """Return the distances to the left, top, right and bottom, in cells."""
    if bins == 1:
        return slice_last_axis(op, rows, 0, 4)
    lengths = constant(op, np.arange(bins)[:, None])
    edges = (slice_last_axis(op, rows, edge * bins, (edge + 1) * bins) for edge in range(4))
    return op.Concat(*(op.MatMul(op.Softmax(edge, axis=-1), lengths) for edge in edges), axis=-1)


DECODER = Distances()
