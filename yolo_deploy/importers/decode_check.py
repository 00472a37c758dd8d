"""Check that our decode gives the same boxes and scores as a third-party model's own decode.

Here `rows` is the model's decoded output for one image, before any threshold or NMS. Each row is a
prediction: four box values, the objectness if the head has one, the class scores, and then any
mask coefficients, keypoints or angle.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec, task_of
from yolo_deploy.graph.postprocess.standalone import decode_every_box, decode_every_prediction


def row_length(spec: ModelSpec) -> int:
    return 4 + spec.heads[0].decoder.has_objectness + len(spec.labels) + extra_columns(spec)


def extra_columns(spec: ModelSpec) -> int:
    """Return the number of values that follow the class scores in a row."""
    extra = task_of(spec).extra_channels(spec)
    return prod(extra.shape) if extra else int(spec.is_rotated)


def as_rows(decoded: Array, spec: ModelSpec) -> Array:
    """Return the first image's decoded output with one row per box, transposing it if needed."""
    rows: Array = decoded[0]
    return rows if len(rows) == spec.predictions else rows.T


def with_measured_anchors(rows: Array, heads: Sequence[Array], spec: ModelSpec) -> ModelSpec:
    """Return the spec with the model's anchors in place of its placeholder anchors of one pixel.

    Exporters fold the anchors into other constants, so they cannot be read from the graph. Each is
    the size of the model's boxes, divided by the size of the boxes that the placeholders give.
    """
    boxes, _ = decode_every_box(heads, spec)
    with np.errstate(all="ignore"):
        ratios = rows[:, 2:4] / (boxes[0, :, 2:] - boxes[0, :, :2])
    by_head = np.split(ratios, np.cumsum([head.predictions for head in spec.heads])[:-1])
    measured = []
    for head, head_ratios in zip(spec.heads, by_head, strict=True):
        anchor_sizes = (
            np.median(head_ratios.reshape(len(head.anchors), -1, 2), axis=1).astype(float).round(2)
        )
        measured.append(replace(head, anchors=tuple((w, h) for w, h in anchor_sizes.tolist())))
    return replace(spec, heads=tuple(measured))


def best_score_is_among(values: Array, rows: Array, spec: ModelSpec) -> bool:
    """Return whether `values` contains the highest score in the rows.

    The score may appear as one number, or as its objectness and its class score separately.
    """
    objectness, class_scores = _score_columns(rows, spec)
    factors = np.column_stack([objectness, class_scores.max(1)])
    best = factors[factors.prod(1).argmax()]
    whole, *parts = (np.isclose(values, x, rtol=1e-5, atol=0).any() for x in (best.prod(), *best))
    return bool(whole or all(parts))


def decode_agrees(
    rows: Array, heads: Sequence[Array], spec: ModelSpec, allow_raw_boxes: bool = False
) -> bool:
    """Return whether decoding the raw heads gives all that the rows hold.

    The rows may hold corners, or centres and sizes. With `allow_raw_boxes` they may also hold the
    heads' box values, not decoded.
    """
    boxes, scores, *others = (values[0] for values in decode_every_prediction(heads, spec))
    extras = others[0].reshape(len(boxes), -1) if others else boxes[:, :0]
    box_formats = [
        boxes,
        np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]),
    ]
    if spec.is_rotated:
        box_formats, extras = [extras[:, :4]], extras[:, 4:]
    if not np.allclose(extras, rows[:, rows.shape[1] - extras.shape[1] :], rtol=2e-3, atol=0.02):
        return False
    if allow_raw_boxes:
        box_formats.append(np.hstack([head[0, :4].reshape(4, -1) for head in heads]).T)
    same_boxes = any(
        np.allclose(candidate, rows[:, :4], rtol=2e-3, atol=0.02) for candidate in box_formats
    )
    objectness, class_scores = _score_columns(rows, spec)
    model_scores = objectness.prod(1, keepdims=True) * class_scores
    return same_boxes and np.allclose(scores, model_scores, rtol=2e-3, atol=1e-6)


def _score_columns(rows: Array, spec: ModelSpec) -> tuple[Array, Array]:
    """Return the objectness, which has no column if the head lacks it, and the class scores."""
    first_class = 4 + spec.heads[0].decoder.has_objectness
    return rows[:, 4:first_class], rows[:, first_class : first_class + len(spec.labels)]
