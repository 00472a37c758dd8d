"""Exact NMS for rotated boxes in ONNX operators, whose cost scales with the number of candidates.

As in Ultralytics, it is not greedy: a box goes if any better box of its group overlaps it, even one
that was itself suppressed. Candidates are taken in chunks, best first, so that the work can stop at
a limit, and only boxes that lie near each other are compared.
"""

from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph.builder import loop
from yolo_deploy.graph.ops import Op, Value, is_finite, nonzero_indices
from yolo_deploy.graph.postprocess import probiou
from yolo_deploy.graph.postprocess.neighbours import Pairs, touching_pairs
from yolo_deploy.graph.postprocess.probiou import Gaussians

SMALLEST_CHUNK = 1024


def rotated_nms(
    op: Op, by_score: Value, boxes: Value, groups: Value, iou: Value, limit: Value, spec: ModelSpec
) -> Value:
    """Return the indices of the candidates that survive, best first, and at most `limit`."""
    total = op.Shape(by_score)

    def one_round(op: Op, _: Value, start: Value, kept: Value) -> list[Value]:
        # Each round goes over all the earlier candidates again, so the chunks must grow with them.
        stop = op.Add(start, op.Max(start, [SMALLEST_CHUNK]))
        active = op.Slice(by_score, [0], stop, [0])
        gaussians = Gaussians.of(op, op.Gather(boxes, active))
        better, worse = _neighbours(op, gaussians, op.Gather(groups, active), start, iou, spec)
        first, second = (
            Gaussians(*(op.GatherElements(values, rows) for values in gaussians))
            for rows in (better, worse)
        )
        spared = op.Where(probiou.suppresses(op, first, second, iou), 0.0, 1.0)
        # OpenVINO scatters in place, so each round needs a fresh tensor of ones.
        ones = op.Clip(gaussians.cos, 1.0, 1.0)
        alive = op.Greater(op.ScatterElements(ones, worse, spared, reduction="min"), 0.0)
        survivors = op.Add(nonzero_indices(op, op.Slice(alive, start, stop, [0])), start)
        kept = op.Slice(op.Concat(kept, op.Gather(active, survivors), axis=0), [0], limit, [0])
        should_continue = op.And(op.Less(stop, total), op.Less(op.Shape(kept), limit))
        return [op.Squeeze(should_continue), stop, kept]

    state = op.Constant(value_ints=[0]), op.Slice(by_score, [0], [0])
    has_candidates = op.Greater(op.Size(by_score), 0)
    _, kept = loop(op, "rotated", one_round, initial_condition=has_candidates, carried=state)
    return kept


def _neighbours(
    op: Op, boxes: Gaussians, groups: Value, first_new: Value, iou: Value, spec: ModelSpec
) -> Pairs:
    """Pair each box of the chunk with the better boxes of its group that are within reach."""
    centre, reach = (
        op.Concat(*(op.Unsqueeze(values, [1]) for values in pair), axis=1)
        for pair in ((boxes.x, boxes.y), probiou.reach(op, boxes, iou))
    )
    # A box so large that its variance overflows overlaps nothing, and its reach may be NaN.
    reach = op.Where(is_finite(op, reach), reach, 0.0)
    return touching_pairs(op, op.Sub(centre, reach), op.Add(centre, reach), groups, first_new, spec)
