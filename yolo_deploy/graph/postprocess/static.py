"""Decode and NMS in standard operators with static shapes, for engines without plugins."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from yolo_deploy.core.spec import MORE_CANDIDATES, Head, ModelSpec
from yolo_deploy.graph.builder import FLOAT, INT32, loop
from yolo_deploy.graph.ops import NmsResult, Op, Value, constant, slice_last_axis, take_rows
from yolo_deploy.graph.postprocess import decode, probiou
from yolo_deploy.graph.postprocess.iou import nms_groups, suppresses

MIN_NMS_CANDIDATES = 1024  # Every pair of them is compared on every image.
_LARGEST_TOP_K = 3840  # This is TensorRT's limit.


def candidate_rows(spec: ModelSpec) -> int:
    """Return how many of an image's best scores reach NMS."""
    return min(max(MIN_NMS_CANDIDATES, spec.rows), _LARGEST_TOP_K)


def select_boxes(
    op: Op,
    heads: Sequence[Value],
    spec: ModelSpec,
    with_indices: bool,
    *,
    thresholds: Mapping[str, Value],
) -> NmsResult:
    """Add decode and NMS. Each threshold is a value of shape [batch, 1]."""
    boxes, scores = _decode_heads(op, heads, spec, op.Unsqueeze(thresholds["confidence"], [2]))
    total = spec.predictions * len(spec.labels)
    count = min(candidate_rows(spec), total)
    boxes, scores, *integers = _best_candidates(op, boxes, scores, count, spec, with_indices)
    alive = op.Cast(op.Greater(scores, 0.0), to=FLOAT)
    if spec.nms:
        suppression = _suppression_matrix(op, boxes, integers[0], thresholds, count, spec)
        if spec.is_rotated:  # A rotated box suppresses others even if it is suppressed.
            alive = op.Mul(alive, op.Sub(1.0, op.ReduceMax(suppression, [1], keepdims=0)))
        else:
            alive = _greedy_nms(op, alive, suppression, count)

    # This sort moves the survivors to the front, and keeps their order.
    output_rows, width = min(spec.rows, count), decode.box_width(spec)
    priority = op.Mul(alive, constant(op, count - np.arange(count)))
    priority, order = op.TopK(priority, [output_rows], _outputs=2)
    present = op.Greater(priority, 0.0)
    results = [
        op.Where(op.Unsqueeze(present, [2]), take_rows(op, boxes, order, width), 0.0),
        op.Where(present, op.GatherElements(scores, order, axis=1), 0.0),
        *(op.Where(present, op.GatherElements(x, order, axis=1), 0) for x in integers),
    ]
    if missing := spec.rows - output_rows:
        results = [op.Pad(result, [0, missing], None, [1]) for result in results]
    kept = NmsResult(op.ReduceSum(op.Cast(present, to=INT32), [1]), *results)
    if count == total:
        return kept
    is_full = op.Greater(slice_last_axis(op, scores, count - 1, count), 0.0)
    is_flagged = op.Cast(op.And(is_full, op.Less(kept.counts, spec.rows)), to=INT32)
    flag_row = constant(op, np.eye(1, spec.rows, spec.rows - 1) * MORE_CANDIDATES, np.int32)
    return kept._replace(classes=op.Add(kept.classes, op.Mul(is_flagged, flag_row)))


def decode_predictions(op: Op, heads: Sequence[Value], spec: ModelSpec) -> list[Value]:
    """Return every box as [batch, n, 4 or 5] and every score as [batch, n, class]."""
    return _decode_heads(op, heads, replace(spec, best_class=False), constant(op, 0))


def _decode_heads(
    op: Op, heads: Sequence[Value], spec: ModelSpec, confidence: Value
) -> list[Value]:
    pairs = zip(heads, spec.heads, strict=True)
    decoded = [_decode_head(op, raw, head, spec, confidence) for raw, head in pairs]
    return [op.Concat(*parts, axis=1) for parts in zip(*decoded, strict=True)]


def _decode_head(
    op: Op, raw: Value, head: Head, spec: ModelSpec, confidence: Value
) -> tuple[Value, Value]:
    """Return every box and every score, with zero for a score that is not a candidate."""
    classes = len(spec.labels)
    planes = decode.as_planes(op, raw, head, classes)
    shape = [0, head.predictions, head.values_per_box(classes)]
    rows = op.Reshape(op.Transpose(planes, perm=[0, 1, 3, 2]), shape)
    boxes = decode.decode_boxes(op, rows, decode.priors(op, head), head, spec)
    scores = decode.decode_scores(op, rows, head, spec)
    valid = decode.is_finite_box(op, boxes, spec)
    if (bound := head.decoder.score_bound(op, planes, head, classes)) is not None:
        valid = op.And(valid, op.Greater(op.Reshape(bound, [0, head.predictions, 1]), confidence))
    return boxes, op.Where(op.And(valid, op.Greater(scores, confidence)), scores, 0.0)


def _best_candidates(
    op: Op, boxes: Value, scores: Value, count: int, spec: ModelSpec, with_indices: bool
) -> list[Value]:
    """Return the box, score, class and perhaps index of the best scores, best first.

    The top scores all belong to the predictions whose best class scores highest, so two small
    TopK nodes find them.
    """
    classes, width, shortlist = len(spec.labels), decode.box_width(spec), None
    if spec.predictions > count:
        _, shortlist = op.TopK(op.ReduceMax(scores, [2], keepdims=0), [count], _outputs=2)
        boxes = take_rows(op, boxes, shortlist, width)
        scores = take_rows(op, scores, shortlist, classes)
    scores, best = op.TopK(op.Flatten(scores), [count], _outputs=2)
    row = op.Div(best, classes)
    class_ids = op.Cast(op.Sub(best, op.Mul(row, classes)), to=INT32)
    candidates = [take_rows(op, boxes, row, width), scores, class_ids]
    if with_indices:
        indices = row if shortlist is None else op.GatherElements(shortlist, row, axis=1)
        candidates.append(op.Cast(indices, to=INT32))
    return candidates


def _suppression_matrix(
    op: Op,
    boxes: Value,
    classes: Value,
    thresholds: Mapping[str, Value],
    count: int,
    spec: ModelSpec,
) -> Value:
    """Return [batch, count, count], with 1 where the row's box would suppress the column's."""
    groups = nms_groups(op, classes, thresholds["agnostic"])
    same_group = op.Equal(op.Unsqueeze(groups, [2]), op.Unsqueeze(groups, [1]))
    iou = op.Unsqueeze(thresholds["iou"], [2])
    rows, columns = op.Unsqueeze(boxes, [2]), op.Unsqueeze(boxes, [1])
    if spec.is_rotated:
        first, second = (probiou.Gaussians.of(op, side) for side in (rows, columns))
        overlaps = probiou.suppresses(op, first, second, iou)
    else:
        overlaps = suppresses(op, rows, columns, iou, spec)
    rank = np.arange(count)
    scores_higher = op.Less(constant(op, rank[:, None]), constant(op, rank))
    return op.Cast(op.And(op.And(same_group, overlaps), scores_higher), to=FLOAT)


def _greedy_nms(op: Op, candidates: Value, suppression: Value, count: int) -> Value:
    """Iterate alive = not(alive @ suppression), whose fixed point is greedy NMS's result."""

    def update(op: Op, _: Value, alive: Value) -> list[Value]:
        hits = op.Reshape(op.MatMul(op.Unsqueeze(alive, [1]), suppression), [-1, count])
        updated = op.Mul(candidates, op.Cast(op.Less(hits, 0.5), to=FLOAT))
        return [op.Greater(op.ReduceMax(op.Abs(op.Sub(updated, alive)), keepdims=0), 0.0), updated]

    return loop(op, "nms", update, carried=[candidates])
