"""List in ONNX operators the pairs of boxes that NMS must compare. Boxes come best first."""

from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph.builder import INT64
from yolo_deploy.graph.ops import Op, Value, nonzero_indices

# With 10,000 classes, the sort keys still fit the 32 bits in which OpenVINO holds integers.
_BANDS, _COLUMNS = 192, 512

Pairs = tuple[Value, Value]
"""The indices of each pair's higher-scoring ("better") box, and of its lower-scoring one."""


def all_pairs(op: Op, groups: Value) -> Pairs:
    """Pair each box with every better box of its group."""
    same_group = op.Equal(op.Unsqueeze(groups, [1]), groups)
    found = op.NonZero(op.Trilu(same_group, 1))
    return op.Gather(found, 0), op.Gather(found, 1)


def touching_pairs(
    op: Op, top_left: Value, bottom_right: Value, groups: Value, first_new: Value, spec: ModelSpec
) -> Pairs:
    """Pair each rectangle from `first_new` on with the better ones of its group that touch it.

    The image is cut into horizontal bands as high as the average rectangle, and a sweep along each
    band finds those that touch. A pair may be listed twice, and so may one that nearly touches.
    """
    (left, top), (right, bottom) = (
        [
            op.Clip(op.Div(op.Gather(corner, axis, axis=1), float(length)), 0.0, 1.0)
            for axis, length in enumerate((spec.width, spec.height))
        ]
        for corner in (top_left, bottom_right)
    )
    band_height = op.Max(op.ReduceMean(op.Sub(bottom, top)), 1 / (_BANDS - 1))
    first, last = (op.Cast(op.Floor(op.Div(y, band_height)), to=INT64) for y in (top, bottom))
    box, band = _ranges(op, first, op.Add(op.Sub(last, first), 1))
    # Each band of each group gets its own range of x coordinates, so one sweep covers them all.
    origin = op.Mul(
        op.Add(op.Mul(op.Cast(op.Gather(groups, box), to=INT64), _BANDS), band), _COLUMNS
    )
    starts, ends = (
        op.Add(origin, op.Cast(op.Floor(op.Mul(op.Gather(x, box), _COLUMNS - 1.0)), to=INT64))
        for x in (left, right)
    )
    one, other = (
        op.Gather(box, intervals) for intervals in _overlapping_intervals(op, starts, ends)
    )
    better, worse = op.Min(one, other), op.Max(one, other)
    is_new = nonzero_indices(op, op.GreaterOrEqual(worse, first_new))
    return op.Gather(better, is_new), op.Gather(worse, is_new)


def _overlapping_intervals(op: Op, starts: Value, ends: Value) -> tuple[Value, Value]:
    """List the pairs of closed integer intervals that share a point."""
    count = op.Shape(starts)
    # An end sorts after a start at the same place.
    points = op.Concat(op.Mul(starts, 2), op.Add(op.Mul(ends, 2), 1), axis=0)
    _, order = op.TopK(points, op.Shape(points), largest=0, _outputs=2)
    is_start = op.Less(order, count)
    starts_so_far = op.ScatterElements(points, order, op.CumSum(op.Cast(is_start, to=INT64), 0))
    # An interval touches each one that starts between its own start and its end.
    first = op.Slice(starts_so_far, [0], count)
    stop = op.Slice(starts_so_far, count, op.Shape(points))
    interval, rank = _ranges(op, first, op.Sub(stop, first))
    return interval, op.Gather(op.Gather(order, nonzero_indices(op, is_start)), rank)


def _ranges(op: Op, firsts: Value, lengths: Value) -> tuple[Value, Value]:
    """Concatenate range(first, first + length) for each pair of `firsts` and `lengths`.

    Returns the index of the range that each value came from, and the values.
    """
    ends = op.CumSum(lengths, 0)
    total = op.Gather(ends, -1)
    zeros = op.Mul(op.Range(0, op.Add(total, 1), 1), 0)
    ending_here = op.ScatterElements(zeros, ends, op.Add(op.Mul(ends, 0), 1), reduction="add")
    owner = op.Slice(op.CumSum(ending_here, 0), [0], [-1])
    shift = op.Sub(op.Add(firsts, lengths), ends)
    return owner, op.Add(op.Range(0, total, 1), op.Gather(shift, owner))
