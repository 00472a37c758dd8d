"""Decide in ONNX operators whether one rotated box suppresses another, by ProbIoU.

ProbIoU takes each box for a Gaussian with the variances w²/12 and h²/12 along its own sides. It is
1 - sqrt(1 - exp(-B) + 1e-7), where B is the Bhattacharyya distance between the two Gaussians.
"""

from typing import NamedTuple

from yolo_deploy.graph.ops import Op, Value

_EPSILON = 1e-7
_ROUNDING_MARGIN = 0.001


class Gaussians(NamedTuple):
    """Rotated boxes, with what every comparison needs computed once for each box."""

    x: Value
    y: Value
    along: Value
    """The variance in the direction of the box's angle."""
    across: Value
    cos: Value
    sin: Value

    @classmethod
    def of(cls, op: Op, xywhr: Value) -> "Gaussians":
        x, y, width, height, angle = (op.Gather(xywhr, index, axis=-1) for index in range(5))
        along, across = (op.Mul(op.Mul(side, side), 1 / 12) for side in (width, height))
        return cls(x, y, along, across, op.Cos(angle), op.Sin(angle))


def suppresses(op: Op, a: Gaussians, b: Gaussians, threshold: Value) -> Value:
    """Return whether the ProbIoU is above the threshold.

    The axes of `a` and `b` broadcast. Empty boxes suppress nothing. The usual formula subtracts
    nearly equal products for a long, thin box, so this one works along the boxes' own sides, where
    all terms are positive.
    """
    dx, dy = op.Sub(a.x, b.x), op.Sub(a.y, b.y)

    def squares_in_axes_of(box: Gaussians, x: Value, y: Value) -> tuple[Value, Value]:
        along = op.Add(op.Mul(x, box.cos), op.Mul(y, box.sin))
        across = op.Sub(op.Mul(y, box.cos), op.Mul(x, box.sin))
        return op.Mul(along, along), op.Mul(across, across)

    def weighted_offset(box: Gaussians) -> Value:
        along, across = squares_in_axes_of(box, dx, dy)
        return op.Add(op.Mul(along, box.across), op.Mul(across, box.along))

    cos_squared, sin_squared = squares_in_axes_of(a, b.cos, b.sin)
    determinant = op.Add(
        op.Mul(op.Mul(op.Add(a.along, b.along), op.Add(a.across, b.across)), cos_squared),
        op.Mul(op.Mul(op.Add(a.along, b.across), op.Add(a.across, b.along)), sin_squared),
    )
    offset = op.Div(op.Add(weighted_offset(a), weighted_offset(b)), determinant)
    areas = op.Mul(*(op.Mul(op.Sqrt(op.Mul(box.along, box.across)), 2.0) for box in (a, b)))
    coefficient = op.Mul(op.Exp(op.Mul(offset, -0.25)), op.Sqrt(op.Div(areas, determinant)))
    least = _least_coefficient(op, threshold)
    # Rounding can take the coefficient of two equal boxes past 1.
    return op.And(op.Greater(coefficient, least), op.Less(least, 1.0))


def reach(op: Op, boxes: Gaussians, threshold: Value) -> tuple[Value, Value]:
    """Return a distance in x and one in y for each box.

    If two boxes have a ProbIoU above the threshold, their centres are no further apart on either
    axis than the sum of their distances. Projecting two Gaussians onto an axis cannot increase B,
    so with the deviations s and t on that axis, and q = 2st / (s² + t²),

        offset² / (s + t)² <= (4B + 2 ln q) / (1 + q) <= max(2B, 4B - 2).
    """
    largest = op.Sub(_ROUNDING_MARGIN, op.Log(_least_coefficient(op, threshold)))
    factor = op.Relu(op.Max(op.Mul(largest, 2.0), op.Sub(op.Mul(largest, 4.0), 2.0)))
    cos, sin = op.Mul(boxes.cos, boxes.cos), op.Mul(boxes.sin, boxes.sin)
    x, y = (
        op.Sqrt(op.Mul(op.Add(op.Mul(boxes.along, one), op.Mul(boxes.across, other)), factor))
        for one, other in ((cos, sin), (sin, cos))
    )
    return x, y


def _least_coefficient(op: Op, threshold: Value) -> Value:
    """Return the value of exp(-B) at which ProbIoU equals the threshold."""
    return op.Add(op.Mul(threshold, op.Sub(2.0, threshold)), _EPSILON)
