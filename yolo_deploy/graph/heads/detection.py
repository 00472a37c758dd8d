"""The head of YOLOv1: Darknet's [detection] layer.

Its output is one vector in three blocks: the classes as [cell, class], the confidences as
[cell, box] and the boxes as [cell, box, 4]. A box's size is the square root of its fraction of the
input's size.
"""

import numpy as np

from yolo_deploy.core.spec import Head
from yolo_deploy.graph.heads.base import HeadDecoder
from yolo_deploy.graph.ops import Op, Value, constant, slice_last_axis


class Yolov1(HeadDecoder):
    name, kernel_id = "detection", 4
    has_anchors = False
    is_activated = True
    is_flat = True

    def output_size(self, head: Head, classes: int) -> int:
        return head.cells * classes + 5 * head.predictions

    def to_planes(self, op: Op, raw: Value, head: Head, classes: int) -> Value:
        boxes, cells = len(head.anchors), head.cells
        by_class, confidences, coordinates = np.split(
            np.arange(self.output_size(head, classes)), [cells * classes, cells * (classes + boxes)]
        )
        shared = np.tile(by_class.reshape(cells, 1, classes), (1, boxes, 1))
        per_box = [block.reshape(cells, boxes, -1) for block in (coordinates, confidences)]
        order = np.concatenate([*per_box, shared], 2).transpose(1, 2, 0)
        return op.Gather(op.Flatten(raw), constant(op, order, np.int32), axis=1)

    def score_bound(self, op: Op, planes: Value, head: Head, classes: int) -> None:
        """Its class values can exceed 1, so its confidence is not an upper bound on scores."""

    def size(self, op: Op, rows: Value) -> Value:
        root = slice_last_axis(op, rows, 2, 4)
        return op.Mul(root, root)


DECODER = Yolov1()
