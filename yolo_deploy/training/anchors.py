"""Anchors that suit a dataset: k-means on its boxes' sizes, with 1 - IoU as the distance."""

from dataclasses import replace

import numpy as np

from yolo_deploy.core.results import Array
from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.model import describe

_MOST_BOXES, _STARTS, _ROUNDS = 10_000, 5, 40


def shape_iou(sizes: Array, anchors: Array) -> Array:
    """[size, anchor], as though they shared a centre."""
    shared = np.minimum(sizes[:, None], anchors).prod(2)
    iou: Array = shared / (sizes.prod(1)[:, None] + anchors.prod(1) - shared)
    return iou


def coverage(sizes: Array, anchors: Array) -> float:
    return float(shape_iou(sizes, anchors).max(1).mean())


def cluster_sizes(sizes: Array, count: int) -> Array:
    """Smallest first."""
    random = np.random.default_rng(0)
    sizes = random.permutation(sizes)[:_MOST_BOXES]

    def attempt() -> Array:
        anchors = random.choice(sizes, count, replace=len(sizes) < count)
        for _ in range(_ROUNDS):
            nearest = shape_iou(sizes, anchors).argmax(1)
            for index in np.unique(nearest):
                anchors[index] = np.exp(np.log(sizes[nearest == index]).mean(0))
        return anchors

    best: Array = max((attempt() for _ in range(_STARTS)), key=lambda found: coverage(sizes, found))
    return np.array(sorted(best, key=np.prod))


def with_fitted_anchors(architecture: dn.Architecture, sizes: Array) -> dn.Architecture:
    """`sizes` are in input pixels. The finest grid takes the smallest anchors."""
    spec, layers = describe(architecture), list(architecture.layers)
    anchors = cluster_sizes(sizes, sum(len(head.anchors) for head in spec.heads))
    heads = zip(architecture.heads.items(), spec.heads, strict=True)
    for (index, layer), head in sorted(heads, key=lambda pair: -pair[1].cells):
        own, anchors = np.split(anchors, [len(head.anchors)])
        if head.kind == "region":
            own = (own * (head.grid_width / spec.width, head.grid_height / spec.height)).round(3)
        else:
            own = np.maximum(own.round(), 1)  # Some readers of cfgs take whole numbers alone.
        layers[index] = replace(layer, anchors=tuple((w, h) for w, h in own.tolist()))
    return replace(architecture, layers=tuple(layers))
