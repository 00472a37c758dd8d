"""Specs and raw heads made up for the tests of decode and NMS."""

from dataclasses import replace

import numpy as np

from tests.support import reference
from yolo_deploy.core.spec import DECODERS, Head, ModelSpec, index_labels

HEAD_KINDS = DECODERS.names()
ANCHORS = ((30.0, 50.0), (60.0, 40.0), (20.0, 24.0), (90.0, 70.0))


def make_spec(kind="yolo", classes=3, grids=((5, 3), (10, 6)), size=(160, 96), bins=1, **changes):
    heads = tuple(
        Head(kind, *grid, ANCHORS[: 4 - 2 * index], 1.05 + index / 10)
        for index, grid in enumerate(grids)
    )
    if kind in ("yolox", "distances", *reference.ROTATED_KINDS):
        units = [((size[0] / columns, size[1] / rows),) for columns, rows in grids]
        heads = tuple(Head(kind, *g, u, bins=bins) for g, u in zip(grids, units, strict=True))
    if kind == "queries":
        heads = (Head(kind, sum(columns * rows for columns, rows in grids), 1, (size,)),)
    task = "obb" if kind in reference.ROTATED_KINDS else "detect"
    return replace(ModelSpec("test", *size, index_labels(classes), heads, task), **changes)


def random_heads(spec, batch=2, seed=0, dtype=np.float32):
    random = np.random.default_rng(seed)
    heads = []
    for head in spec.heads:
        shape = (batch, *reference.head_shape(head, len(spec.labels)))
        if head.kind in ("new_coords", "detection"):
            values = random.uniform(-0.2 if head.kind == "detection" else 0, 1.1, shape)
        else:
            values = random.normal(0, 1.2, shape)
        if head.kind == "queries":
            values[:, :4] = reference.sigmoid(values[:, :4])
        heads.append(values.astype(dtype))
    return heads


def planes(head, spec):
    """A view as [batch, anchor, value, row, column]."""
    return head.reshape(len(head), -1, 5 + len(spec.labels), *head.shape[2:])


def blank_head(spec):
    head = np.zeros((1, *reference.head_shape(spec.heads[0], len(spec.labels))), np.float32)
    planes(head, spec)[:, :, 4:] = -20
    return head
