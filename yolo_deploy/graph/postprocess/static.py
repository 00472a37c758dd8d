"""A tail of standard operators with fixed shapes, for engines without plugins."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from yolo_deploy.core.spec import MORE_CANDIDATES, Head, ModelSpec
from yolo_deploy.graph.builder import (
    FLOAT,
    INT32,
    Op,
    Value,
    columns,
    constant,
    extend,
    loop,
    set_detection_outputs,
)
from yolo_deploy.graph.postprocess import decode
from yolo_deploy.graph.postprocess.iou import rival_groups, suppresses

FEWEST_CANDIDATES = 1024  # Every pair of them is compared on every image.
_LARGEST_TOP_K = 3840  # TensorRT's limit.


def candidate_rows(spec: ModelSpec) -> int:
    return min(max(FEWEST_CANDIDATES, spec.rows), _LARGEST_TOP_K)


def append_static_postprocess(
    op: Op, model: ir.Model, spec: ModelSpec, thresholds: Sequence[Value]
) -> None:
    confidence, iou, agnostic = thresholds
    boxes, scores = _decode_heads(op, model, spec, op.Unsqueeze(confidence, [2]))
    count = min(candidate_rows(spec), spec.slots * len(spec.labels))
    boxes, scores, classes = _best_candidates(op, boxes, scores, count, spec)

    groups = rival_groups(op, classes, agnostic)
    rivals = op.And(
        op.Equal(op.Unsqueeze(groups, [2]), op.Unsqueeze(groups, [1])),
        suppresses(
            op, op.Unsqueeze(boxes, [2]), op.Unsqueeze(boxes, [1]), op.Unsqueeze(iou, [2]), spec
        ),
    )
    rank = np.arange(count)
    ranks_above = op.Less(constant(op, rank[:, None]), constant(op, rank))
    suppression = op.Cast(op.And(rivals, ranks_above), to=FLOAT)
    alive = _settle(op, op.Cast(op.Greater(scores, 0.0), to=FLOAT), suppression, count)

    # Survivors first, in their present order.
    shown = min(spec.rows, count)
    priority, order = op.TopK(op.Mul(alive, constant(op, count - rank)), [shown], _outputs=2)
    present = op.Greater(priority, 0.0)
    results = [
        op.Where(op.Unsqueeze(present, [2]), _take_rows(op, boxes, order, 4), 0.0),
        op.Where(present, op.GatherElements(scores, order, axis=1), 0.0),
        op.Where(present, op.GatherElements(classes, order, axis=1), 0),
    ]
    if missing := spec.rows - shown:
        results = [op.Pad(result, [0, missing], None, [1]) for result in results]
    found = op.ReduceSum(op.Cast(present, to=INT32), [1])
    if count < spec.slots * len(spec.labels):
        is_full = op.Greater(columns(op, scores, count - 1, count), 0.0)
        is_flagged = op.And(is_full, op.Less(found, spec.rows))
        flag_row = constant(op, np.eye(1, spec.rows, spec.rows - 1) * MORE_CANDIDATES, INT32)
        results[2] = op.Add(results[2], op.Mul(op.Cast(is_flagged, to=INT32), flag_row))
    set_detection_outputs(model, spec.with_fixed_rows(), [found, *results])


def append_decode(model: ir.Model, spec: ModelSpec) -> None:
    """Make every box and every class score the outputs, with no threshold and no NMS."""
    op = extend(model)
    decoded = _decode_heads(op, model, replace(spec, best_class=False), constant(op, 0))
    model.graph.outputs.clear()
    model.graph.outputs.extend(decoded)


def _decode_heads(op: Op, model: ir.Model, spec: ModelSpec, confidence: Value) -> list[Value]:
    heads = zip(model.graph.outputs, spec.heads, strict=True)
    decoded = [_decode_all(op, raw, head, spec, confidence) for raw, head in heads]
    return [op.Concat(*parts, axis=1) for parts in zip(*decoded, strict=True)]


def _decode_all(
    op: Op, raw: Value, head: Head, spec: ModelSpec, confidence: Value
) -> tuple[Value, Value]:
    """Every box, and every score, with zero where it is not a candidate."""
    classes = len(spec.labels)
    planes = decode.as_planes(op, raw, head, classes)
    rows = op.Reshape(
        op.Transpose(planes, perm=[0, 1, 3, 2]), [0, head.slots, head.values(classes)]
    )
    boxes = decode.decode_boxes(op, rows, decode.slot_geometry(op, head), head, spec)
    scores = decode.decode_scores(op, rows, head, spec)
    sound = decode.all_finite(op, boxes)
    if (bound := decode.score_bound(op, planes, head, classes)) is not None:
        sound = op.And(sound, op.Greater(op.Reshape(bound, [0, head.slots, 1]), confidence))
    return boxes, op.Where(op.And(sound, op.Greater(scores, confidence)), scores, 0.0)


def _best_candidates(
    op: Op, boxes: Value, scores: Value, count: int, spec: ModelSpec
) -> tuple[Value, Value, Value]:
    """The best scores lie in the boxes with the best maxima, so two small sorts find them."""
    classes = len(spec.labels)
    if spec.slots > count:
        _, slots = op.TopK(op.ReduceMax(scores, [2], keepdims=0), [count], _outputs=2)
        boxes, scores = _take_rows(op, boxes, slots, 4), _take_rows(op, scores, slots, classes)
    scores, best = op.TopK(op.Flatten(scores), [count], _outputs=2)
    row = op.Div(best, classes)
    class_ids = op.Cast(op.Sub(best, op.Mul(row, classes)), to=INT32)
    return _take_rows(op, boxes, row, 4), scores, class_ids


def _take_rows(op: Op, table: Value, rows: Value, width: int) -> Value:
    return op.GatherElements(table, op.Expand(op.Unsqueeze(rows, [2]), [1, 1, width]), axis=1)


def _settle(op: Op, candidates: Value, suppression: Value, count: int) -> Value:
    """Greedy NMS is the fixed point of alive = not(alive @ suppression)."""

    def update(op: Op, _: Value, alive: Value) -> list[Value]:
        hits = op.Reshape(op.MatMul(op.Unsqueeze(alive, [1]), suppression), [-1, count])
        now = op.Mul(candidates, op.Cast(op.Less(hits, 0.5), to=FLOAT))
        return [op.Greater(op.ReduceMax(op.Abs(op.Sub(now, alive)), keepdims=0), 0.0), now]

    return loop(op, "settle", update, carried=[candidates])
