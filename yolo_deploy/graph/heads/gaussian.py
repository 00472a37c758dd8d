"""The head of Gaussian YOLOv3: Darknet's [Gaussian_yolo] layer.

Each of a box's four values is followed by its uncertainty, which lowers the box's scores.
"""

from yolo_deploy.graph.heads.base import HeadDecoder
from yolo_deploy.graph.ops import Op, Value, mean_of_four, slice_last_axis


class Gaussian(HeadDecoder):
    name, kernel_id = "gaussian", 2
    has_uncertainty = True

    def box_values(self, bins: int = 1) -> int:
        return 8

    def offset(self, op: Op, rows: Value) -> Value:
        return op.Sigmoid(slice_last_axis(op, rows, 0, 4, 2))

    def size(self, op: Op, rows: Value) -> Value:
        return op.Exp(slice_last_axis(op, rows, 4, 8, 2))

    def objectness(self, op: Op, rows: Value) -> Value:
        uncertainty = mean_of_four(op, op.Sigmoid(slice_last_axis(op, rows, 1, 8, 2)))
        return op.Mul(super().objectness(op, rows), op.Sub(1.0, uncertainty))


DECODER = Gaussian()
