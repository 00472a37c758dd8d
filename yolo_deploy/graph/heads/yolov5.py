"""The head of YOLOv5 and YOLOv7, in which a box's size is (2 * sigmoid)² times its anchor."""

from yolo_deploy.graph.heads.base import HeadDecoder
from yolo_deploy.graph.ops import Op, Value, slice_last_axis


class Yolov5(HeadDecoder):
    name, kernel_id = "yolov5", 5
    has_bounded_size = True
    default_scale_xy = 2.0

    def size(self, op: Op, rows: Value) -> Value:
        size = self.probability(op, slice_last_axis(op, rows, 2, 4))
        return op.Mul(op.Mul(size, size), 4.0)


DECODER = Yolov5()
