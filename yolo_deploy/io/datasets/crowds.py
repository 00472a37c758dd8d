"""Splitting a crowded image into parts that can be scored one by one.

COCO's evaluator compares every detection in an image with every object of its class, which takes
quadratic time and memory. Boxes that barely overlap cannot affect each other's match, so putting
them in separate images gives the same AP.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

OBJECTS_IN_A_PART = 100
_LEAST_OVERLAP = 0.49  # COCO's lowest IoU threshold is 0.5, and this leaves room for rounding.


def split_crowd(
    objects: NDArray[Any], are_crowds: NDArray[Any], detections: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return a part's number for each object and each detection.

    Boxes are rows of left, top, width and height. A detection shares its part with every object
    that it could match.
    """
    group = [*range(len(objects) + len(detections))]

    def root(box: int) -> int:
        while group[box] != box:
            group[box] = group[group[box]]
            box = group[box]
        return box

    # An object holds the centre of any detection that matches it, so a sort finds the candidates.
    centres = detections[:, :2] + detections[:, 2:] / 2
    orders = np.argsort(centres, axis=0).T
    ranked = [centres[order, axis] for axis, order in enumerate(orders)]
    for index, (box, is_crowd) in enumerate(zip(objects, are_crowds, strict=True)):
        start, end = box[:2], box[:2] + box[2:]
        strips = (
            order[np.searchsorted(line, low) : np.searchsorted(line, high, "right")]
            for order, line, low, high in zip(orders, ranked, start, end, strict=True)
        )
        near = min(strips, key=len)
        corner, size = detections[near, :2], detections[near, 2:]
        shared = (np.minimum(end, corner + size) - np.maximum(start, corner)).clip(0).prod(1)
        union = size.prod(1) + (0 if is_crowd else box[2:].prod() - shared)
        for detection in near[shared > _LEAST_OVERLAP * union].tolist():
            group[root(len(objects) + detection)] = root(index)
    # Groups are dealt out in turn, so that the parts are of about the same size.
    groups = np.unique([*map(root, range(len(group)))], return_inverse=True)[1]
    parts = groups % (len(objects) // OBJECTS_IN_A_PART + 1)
    return parts[: len(objects)], parts[len(objects) :]
