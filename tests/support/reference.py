"""Decode and NMS, written to be obvious. Every other implementation is held to this."""

import math

import numpy as np

ROTATED_KINDS = ("rotated", "rotated_radians")


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    powers = np.exp(x - x.max())
    return powers / powers.sum()


def head_shape(head, classes):
    boxes = len(head.anchors)
    if head.kind == "detection":
        return (head.cells * (classes + 5 * boxes), 1, 1)
    before_classes = {"gaussian": 9, "distances": 4 * head.bins, "queries": 4}
    before_classes |= dict.fromkeys(ROTATED_KINDS, 4 * head.bins + 1)
    fields = classes + before_classes.get(head.kind, 5)
    return (boxes * fields, head.grid_height, head.grid_width)


def edge_distances(t, bins):
    """The distances to the left and top, and those to the right and bottom."""
    sides = t[: 4 * bins].reshape(4, -1)
    return np.reshape([softmax(s) @ np.arange(bins) if bins > 1 else s[0] for s in sides], (2, 2))


def decode_box(raw, head, classes, anchor, row, column):
    """Offset in the cell, size as a multiple of the anchor, objectness and class scores."""
    if head.kind == "detection":
        cells, boxes, cell = head.cells, len(head.anchors), row * head.grid_width + column
        by_class, confidences, coordinates = np.split(
            raw.ravel(), [cells * classes, cells * (classes + boxes)]
        )
        box = coordinates.reshape(cells, boxes, 4)[cell, anchor]
        confidence = confidences.reshape(cells, boxes)[cell, anchor]
        return box[:2], box[2:] ** 2, math.inf, confidence * by_class.reshape(cells, classes)[cell]
    t = raw.reshape(len(head.anchors), -1, *raw.shape[1:])[anchor, :, row, column]
    if head.kind == "new_coords":
        return t[:2], 4 * t[2:4] ** 2, t[4], t[4] * t[5:]
    if head.kind == "gaussian":
        scores = sigmoid(t[8]) * sigmoid(t[9:]) * (1 - sigmoid(t[1:8:2]).mean())
        return sigmoid(t[0:4:2]), np.exp(t[4:8:2]), sigmoid(t[8]), scores
    if head.kind == "distances":
        before, after = edge_distances(t, head.bins)
        return 0.5 + (after - before) / 2, before + after, math.inf, sigmoid(t[4 * head.bins :])
    by_class = softmax(t[5:]) if head.kind == "region" else sigmoid(t[5:])
    offset = t[:2] if head.kind == "yolox" else sigmoid(t[:2])
    size = (2 * sigmoid(t[2:4])) ** 2 if head.kind == "yolov5" else np.exp(t[2:4])
    return offset, size, sigmoid(t[4]), sigmoid(t[4]) * by_class


def rotation(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def decode_prediction(raw, head, spec, anchor, row, column):
    """The box in input pixels (corners, or centre, size and angle), objectness and class scores."""
    unit = np.array(head.anchors[anchor])
    stride = np.divide((spec.width, spec.height), (head.grid_width, head.grid_height))
    if head.kind in ROTATED_KINDS:
        t = raw[:, row, column]
        before, after = edge_distances(t, head.bins)
        angle = t[4 * head.bins]
        if head.kind == "rotated":
            angle = (sigmoid(angle) - 0.25) * math.pi
        shift = rotation(angle) @ (after - before) / 2
        centre = (np.array([column, row]) + 0.5) * stride + shift * unit
        box = np.array([*centre, *(before + after) * unit, angle])
        return box, math.inf, sigmoid(t[4 * head.bins + 1 :])
    if head.kind == "queries":
        t = raw[:, row, column]
        centre, size, objectness, scores = t[:2] * unit, t[2:4], math.inf, sigmoid(t[4:])
    else:
        offset, size, objectness, scores = decode_box(
            raw, head, len(spec.labels), anchor, row, column
        )
        cell = np.array([column, row]) + head.scale_xy * offset - (head.scale_xy - 1) / 2
        centre = cell * stride
    half = size * unit / 2
    return np.concatenate([centre - half, centre + half]), objectness, scores


@np.errstate(all="ignore")
def candidates(heads, spec, confidence):
    """(box, score, class), best first; equal scores by head, anchor, row, column and class."""
    found = []
    for raw, head in zip(heads, spec.heads, strict=True):
        raw = raw.astype(np.float64)
        for anchor, row, column in np.ndindex(len(head.anchors), head.grid_height, head.grid_width):
            box, objectness, scores = decode_prediction(raw, head, spec, anchor, row, column)
            if objectness > confidence and np.isfinite(box.astype(np.float32)).all():
                passing = np.flatnonzero((scores > confidence) & np.isfinite(scores))
                if spec.best_class and len(passing):
                    passing = [passing[scores[passing].argmax()]]
                found += [(box.tolist(), scores[c], c) for c in passing]
    return sorted(found, key=lambda candidate: -candidate[1])


def overlap(a, b, spec):
    width = min(a[2], b[2]) - max(a[0], b[0])
    height = min(a[3], b[3]) - max(a[1], b[1])
    if width <= 0 or height <= 0:
        return 0
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - width * height
    if spec.distance_exponent is None:
        return width * height / union
    distance = math.hypot(
        (a[0] + a[2] - b[0] - b[2]) / 2 / spec.width, (a[1] + a[3] - b[1] - b[3]) / 2 / spec.height
    )
    diagonal = math.hypot(
        (max(a[2], b[2]) - min(a[0], b[0])) / spec.width,
        (max(a[3], b[3]) - min(a[1], b[1])) / spec.height,
    )
    return width * height / union - (distance**2 / diagonal**2) ** spec.distance_exponent


@np.errstate(all="ignore")
def probiou(boxes, box):
    """The ProbIoU of each of some rotated boxes with another. An empty box overlaps nothing."""

    def covariance(xywhr):
        turn = np.moveaxis(rotation(xywhr[:, 4]), 2, 0)
        return turn * xywhr[:, None, 2:4] ** 2 / 12 @ turn.swapaxes(1, 2)

    a, b = np.reshape(boxes, (-1, 5)), np.reshape(box, (1, 5))
    (xx, xy), (_, yy) = np.moveaxis((covariance(a) + covariance(b)) / 2, 0, 2)
    (dx, dy), determinant = (a - b)[:, :2].T, xx * yy - xy**2
    spreads = np.abs(a[:, 2:4].prod(1) * b[:, 2:4].prod(1)) / 144
    distance = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / determinant / 8
    distance += np.log(determinant / spreads) / 2
    return np.where(spreads > 0, 1 - np.sqrt(1 - np.exp(-distance.clip(0)) + 1e-7), 0)


def detect_rotated(found, thresholds):
    """A box goes if any better one overlaps it, even one that went itself."""
    rows = np.reshape([[*box, score, class_id] for box, score, class_id in found], (-1, 7))
    is_kept = np.ones(len(rows), bool)
    for rank, row in enumerate(rows):
        rivals = rows[:rank][thresholds.agnostic | (rows[:rank, 6] == row[6])]
        is_kept[rank] = not (probiou(rivals[:, :5], row[:5]) > thresholds.iou).any()
    return rows[is_kept]


def detect(heads, spec, thresholds, candidate_limit=None):
    """One image's rows of a box (four values, or five if it is rotated), its score and class."""
    found = candidates(heads, spec, thresholds.confidence)[:candidate_limit]
    if spec.heads[0].kind in ROTATED_KINDS:
        return detect_rotated(found, thresholds)[: spec.max_boxes]
    kept = []
    for box, score, class_id in found:
        rivals = (row for row in kept if thresholds.agnostic or row[5] == class_id)
        if not any(overlap(rival, box, spec) > thresholds.iou for rival in rivals):
            kept.append([*box, score, class_id])
        if len(kept) == spec.max_boxes:
            break
    return np.array(kept).reshape(-1, 6)
