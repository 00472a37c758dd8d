"""Decide in ONNX operators whether one box suppresses another, by IoU or by DIoU."""

from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph.ops import Op, Value


def corners(op: Op, boxes: Value) -> tuple[Value, ...]:
    """Split boxes of shape [..., 4] into their left, top, right and bottom."""
    return tuple(op.Gather(boxes, index, axis=-1) for index in range(4))


def suppresses(op: Op, first: Value, second: Value, threshold: Value, spec: ModelSpec) -> Value:
    """Return whether the boxes overlap by more than the threshold.

    Their leading axes broadcast. Empty boxes give NaN, which suppresses nothing.
    """
    a, b = corners(op, first), corners(op, second)

    def area(box: tuple[Value, ...]) -> Value:
        return op.Mul(op.Sub(box[2], box[0]), op.Sub(box[3], box[1]))

    def overlap(axis: int) -> Value:
        return op.Relu(op.Sub(op.Min(a[axis + 2], b[axis + 2]), op.Max(a[axis], b[axis])))

    def enclosing(axis: int) -> Value:
        return op.Sub(op.Max(a[axis + 2], b[axis + 2]), op.Min(a[axis], b[axis]))

    def centre_offset(axis: int) -> Value:
        return op.Mul(op.Sub(op.Add(a[axis], a[axis + 2]), op.Add(b[axis], b[axis + 2])), 0.5)

    def squared_length(x: Value, y: Value) -> Value:
        # Darknet measures in fractions of the input, and the ratio depends on the axes' scales.
        x, y = op.Mul(x, 1 / spec.width), op.Mul(y, 1 / spec.height)
        return op.Add(op.Mul(x, x), op.Mul(y, y))

    intersection = op.Mul(overlap(0), overlap(1))
    measure = op.Div(intersection, op.Sub(op.Add(area(a), area(b)), intersection))
    if spec.distance_exponent is not None:
        distance = squared_length(centre_offset(0), centre_offset(1))
        diagonal = squared_length(enclosing(0), enclosing(1))
        measure = op.Sub(measure, op.Pow(op.Div(distance, diagonal), spec.distance_exponent))
    return op.Greater(measure, threshold)


def nms_groups(op: Op, classes: Value, agnostic: Value) -> Value:
    """Return each box's group, within which boxes compete: its class, or 0 for agnostic NMS."""
    return op.Where(op.Equal(agnostic, 0.0), classes, 0)
