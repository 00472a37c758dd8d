"""The anchor-free head of YOLOX. A box's centre is a raw offset from its cell's corner."""

from yolo_deploy.graph.heads.base import HeadDecoder
from yolo_deploy.graph.ops import Op, Value, slice_last_axis


class Yolox(HeadDecoder):
    name, kernel_id = "yolox", 6
    has_anchors = False

    def offset(self, op: Op, rows: Value) -> Value:
        return slice_last_axis(op, rows, 0, 2)


DECODER = Yolox()
