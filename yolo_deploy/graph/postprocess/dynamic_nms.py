"""Exact greedy NMS in ONNX operators, whose cost scales with the number of candidates.

Candidates are taken in chunks, best first, so that the work can stop at a limit. Each round lists
the pairs that lie near each other, among the chunk and the boxes kept so far, and measures the
overlap of those alone. A crowded image therefore takes time linear in its number of boxes.
"""

from collections.abc import Callable
from functools import partial

from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph.builder import INT64, loop
from yolo_deploy.graph.ops import Op, Value, nonzero_indices, slice_last_axis
from yolo_deploy.graph.postprocess.iou import suppresses

MAX_ALL_PAIRS = 96
"""Up to this many candidates, trying every pair is faster than searching for neighbours."""
SMALLEST_CHUNK = 384
# With 10,000 classes, the sort keys still fit the 32 bits in which OpenVINO holds integers.
_BANDS, _COLUMNS = 192, 512
_ROUNDING_MARGIN = 0.001

Pairs = tuple[Value, Value]
"""The indices of each pair's higher-scoring ("better") box, and of its lower-scoring one."""


def greedy_nms(
    op: Op, by_score: Value, boxes: Value, groups: Value, iou: Value, limit: Value, spec: ModelSpec
) -> Value:
    """Return the indices of the candidates that survive, best first, and at most `limit`."""
    total = op.Shape(by_score)

    def one_round(
        list_pairs: Callable[..., Pairs], op: Op, _: Value, start: Value, kept: Value
    ) -> list[Value]:
        # Each round goes over the kept boxes again, so the chunks must grow with them.
        stop = op.Add(start, op.Max(op.Shape(kept), [SMALLEST_CHUNK]))
        # OpenVINO cannot compile these slices unless their axes are stated.
        active = op.Concat(kept, op.Slice(by_score, start, stop, [0]), axis=0)
        active_boxes = op.Gather(boxes, active)
        better, worse = list_pairs(op, active_boxes, op.Gather(groups, active), op.Shape(kept))
        hits = nonzero_indices(
            op,
            suppresses(
                op, op.Gather(active_boxes, better), op.Gather(active_boxes, worse), iou, spec
            ),
        )
        alive = _suppress(op, op.Shape(active), op.Gather(better, hits), op.Gather(worse, hits))
        kept = op.Slice(op.Gather(active, nonzero_indices(op, alive)), [0], limit, [0])
        should_continue = op.And(op.Less(stop, total), op.Less(op.Shape(kept), limit))
        return [op.Squeeze(should_continue), stop, kept]

    # At most one of these loops runs.
    count = op.Size(by_score)
    state = op.Constant(value_ints=[0]), op.Slice(by_score, [0], [0])
    for name, applies, list_pairs in (
        ("few", op.And(op.Greater(count, 0), op.LessOrEqual(count, MAX_ALL_PAIRS)), _all_pairs),
        ("many", op.Greater(count, MAX_ALL_PAIRS), partial(_neighbours, iou=iou, spec=spec)),
    ):
        state = loop(
            op, name, partial(one_round, list_pairs), initial_condition=applies, carried=state
        )
    return state[1]


def _all_pairs(op: Op, _boxes: Value, groups: Value, _kept: Value) -> Pairs:
    same_group = op.Equal(op.Unsqueeze(groups, [1]), groups)
    found = op.NonZero(op.Trilu(same_group, 1))
    return op.Gather(found, 0), op.Gather(found, 1)


def _neighbours(
    op: Op, boxes: Value, groups: Value, kept: Value, iou: Value, spec: ModelSpec
) -> Pairs:
    """Pair each box of the chunk with the better boxes of its group that lie near it.

    Two boxes can have an IoU above t only if they still touch after each is shrunk to 1 - t of its
    size, about its top left corner. The image is cut into horizontal bands as high as the average
    shrunk box, and a sweep along each band finds the boxes that touch. A pair may be listed twice.
    """
    top_left = slice_last_axis(op, boxes, 0, 2)
    sizes = op.Relu(op.Sub(slice_last_axis(op, boxes, 2, 4), top_left))
    shrunk_bottom_right = op.Add(top_left, op.Mul(sizes, op.Sub(1 + _ROUNDING_MARGIN, iou)))
    (left, top), (right, bottom) = (
        [
            op.Clip(op.Div(op.Gather(corner, axis, axis=1), float(length)), 0.0, 1.0)
            for axis, length in enumerate((spec.width, spec.height))
        ]
        for corner in (top_left, shrunk_bottom_right)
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
    is_new = nonzero_indices(op, op.GreaterOrEqual(worse, kept))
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


def _suppress(op: Op, shape: Value, better: Value, worse: Value) -> Value:
    """Return which boxes are kept, by letting kept boxes suppress worse ones until none changes."""

    def update(op: Op, _: Value, alive: Value) -> list[Value]:
        spared = op.Sub(1.0, op.GatherElements(alive, better))
        # OpenVINO scatters in place, so each iteration needs a fresh tensor of ones.
        updated = op.ScatterElements(op.Max(alive, 1.0), worse, spared, reduction="min")
        return [op.Greater(op.ReduceL1(op.Sub(updated, alive), keepdims=0), 0.0), updated]

    all_alive = op.Expand(1.0, shape)
    return loop(
        op, "suppress", update, initial_condition=op.Greater(op.Size(worse), 0), carried=[all_alive]
    )
