"""The head of a DETR, such as RT-DETR, D-FINE and DEIM.

Its grid is one row with a cell for each query. A query predicts a box's centre and size as
fractions of the input, and a logit for each class. The head's one anchor is the input's size.
"""

from yolo_deploy.core.spec import Head, ModelSpec
from yolo_deploy.graph.heads.distances import Distances
from yolo_deploy.graph.ops import Op, Value, slice_last_axis


class Queries(Distances):
    name, kernel_id = "queries", 10
    has_bins = False
    has_queries = True

    def boxes(
        self, op: Op, rows: Value, cell: Value, anchor: Value, head: Head, spec: ModelSpec
    ) -> Value:
        centre, half = slice_last_axis(op, rows, 0, 2), op.Mul(slice_last_axis(op, rows, 2, 4), 0.5)
        corners = (op.Sub(centre, half), op.Add(centre, half))
        return op.Concat(*(op.Mul(corner, anchor) for corner in corners), axis=-1)


DECODER = Queries()
