"""Hold our decode to a model's own: its table of every box, before any threshold or NMS."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph.postprocess.standalone import decode_every_box


def as_rows(table: Array, spec: ModelSpec) -> Array:
    """The first image's, with a row for each box."""
    rows: Array = table[0]
    return rows if len(rows) == spec.predictions else rows.T


def with_anchors_of(rows: Array, heads: Sequence[Array], spec: ModelSpec) -> ModelSpec:
    """Exporters fold anchors into other constants, so they are measured: their boxes' sizes over
    those of anchors of one pixel, which the spec has so far."""
    boxes, _ = decode_every_box(heads, spec)
    with np.errstate(all="ignore"):
        ratios = rows[:, 2:4] / (boxes[0, :, 2:] - boxes[0, :, :2])
    by_head = np.split(ratios, np.cumsum([head.predictions for head in spec.heads])[:-1])
    measured = []
    for head, own in zip(spec.heads, by_head, strict=True):
        sides = np.median(own.reshape(len(head.anchors), -1, 2), axis=1).astype(float).round(2)
        measured.append(replace(head, anchors=tuple((w, h) for w, h in sides.tolist())))
    return replace(spec, heads=tuple(measured))


def best_score_is_among(values: Array, rows: Array, spec: ModelSpec) -> bool:
    """Return whether the table's best score is among the values, whole or as its two factors."""
    if spec.heads[0].kind == "distances":
        factors = rows[:, 4:].max(1, keepdims=True)
    else:
        factors = np.column_stack([rows[:, 4], rows[:, 5:].max(1)])
    best = factors[factors.prod(1).argmax()]
    whole, *parts = (np.isclose(values, x, rtol=1e-5, atol=0).any() for x in (best.prod(), *best))
    return bool(whole or all(parts))


def decode_agrees(rows: Array, heads: Sequence[Array], spec: ModelSpec) -> bool:
    (boxes,), (scores,) = decode_every_box(heads, spec)
    kind = spec.heads[0].kind
    theirs = rows[:, 4:] if kind == "distances" else rows[:, 4:5] * rows[:, 5:]
    # Exporters give corners or centres and sizes. YOLOX's leaves them raw by default.
    forms = [boxes, np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])]
    if kind == "yolox":
        forms.append(np.hstack([head[0, :4].reshape(4, -1) for head in heads]).T)
    same_boxes = any(np.allclose(form, rows[:, :4], rtol=2e-3, atol=0.02) for form in forms)
    return same_boxes and np.allclose(scores, theirs, rtol=2e-3, atol=1e-6)
