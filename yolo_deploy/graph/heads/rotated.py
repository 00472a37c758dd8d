"""The oriented-box head of YOLOv8 and YOLO11.

It is the anchor-free head with an angle between the distances and the classes. The distances are
measured along the turned box's own sides.
"""

import math

from yolo_deploy.core.spec import Head, ModelSpec
from yolo_deploy.graph.heads.base import strides
from yolo_deploy.graph.heads.distances import Distances, edge_distances
from yolo_deploy.graph.ops import Op, Value, slice_last_axis


class Rotated(Distances):
    name, kernel_id = "rotated", 8
    is_rotated = True

    def box_values(self, bins: int = 1) -> int:
        return 4 * bins + 1

    def angle(self, op: Op, raw: Value) -> Value:
        """Return the angle in radians, clockwise in the image."""
        return op.Mul(op.Sub(op.Sigmoid(raw), 0.25), math.pi)

    def boxes(
        self, op: Op, rows: Value, cell: Value, anchor: Value, head: Head, spec: ModelSpec
    ) -> Value:
        angle = self.angle(op, slice_last_axis(op, rows, 4 * head.bins, 4 * head.bins + 1))
        distances = edge_distances(op, rows, head.bins)
        before, after = (slice_last_axis(op, distances, start, start + 2) for start in (0, 2))
        shift = op.Mul(op.Sub(after, before), 0.5)
        along, across = (slice_last_axis(op, shift, axis, axis + 1) for axis in (0, 1))
        cos, sin = op.Cos(angle), op.Sin(angle)
        x = op.Sub(op.Mul(along, cos), op.Mul(across, sin))
        y = op.Add(op.Mul(along, sin), op.Mul(across, cos))
        cell_centre = op.Mul(op.Add(cell, 0.5), strides(head, spec))
        centre = op.Add(cell_centre, op.Mul(op.Concat(x, y, axis=-1), anchor))
        return op.Concat(centre, op.Mul(op.Add(before, after), anchor), angle, axis=-1)


DECODER = Rotated()
