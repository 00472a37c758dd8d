"""How precisely each keypoint can be labelled, which scales its error in OKS."""

import numpy as np

from yolo_deploy.core.results import Array

AREA_OF_BOX = 0.53
"""The share of its box that a person covers in COCO, for labels that give OKS no area."""

_COCO_SIGMAS = (26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89)


def keypoint_sigmas(count: int) -> Array:
    """Return COCO's sigmas for its 17 keypoints. Any other number share 1, as in Ultralytics."""
    return np.array(_COCO_SIGMAS) / 1000 if count == 17 else np.full(count, 1 / count)
