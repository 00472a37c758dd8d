"""Exact greedy NMS in ONNX operators, whose cost scales with the number of candidates.

Candidates are taken in chunks, best first, so that the work can stop at a limit. Each round lists
the pairs that lie near each other, among the chunk and the boxes kept so far, and measures the
overlap of those alone. A crowded image therefore takes time linear in its number of boxes.
"""

from collections.abc import Callable
from functools import partial

from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph.builder import loop
from yolo_deploy.graph.ops import Op, Value, nonzero_indices, slice_last_axis
from yolo_deploy.graph.postprocess.iou import suppresses
from yolo_deploy.graph.postprocess.neighbours import Pairs, all_pairs, touching_pairs

MAX_ALL_PAIRS = 96
"""Up to this many candidates, trying every pair is faster than searching for neighbours."""
SMALLEST_CHUNK = 384
_ROUNDING_MARGIN = 0.001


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
    return all_pairs(op, groups)


def _neighbours(
    op: Op, boxes: Value, groups: Value, kept: Value, iou: Value, spec: ModelSpec
) -> Pairs:
    """Pair each box of the chunk with the better boxes of its group that lie near it.

    Two boxes can have an IoU above t only if they still touch after each is shrunk to 1 - t of its
    size, about its top left corner.
    """
    top_left = slice_last_axis(op, boxes, 0, 2)
    sizes = op.Relu(op.Sub(slice_last_axis(op, boxes, 2, 4), top_left))
    shrunk_bottom_right = op.Add(top_left, op.Mul(sizes, op.Sub(1 + _ROUNDING_MARGIN, iou)))
    return touching_pairs(op, top_left, shrunk_bottom_right, groups, kept, spec)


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
