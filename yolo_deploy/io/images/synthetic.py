"""Generate images for timing and checking a model when there are no real ones."""

import cv2
import numpy as np
from numpy.typing import NDArray

from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.reading import Image


def generated_scene(width: int = 640, height: int = 480, seed: int = 0) -> Image:
    """Return random colored discs on a smooth background. A seed always gives the same image."""
    random = np.random.default_rng(seed)
    background = random.integers(60, 200, (4, 4, 3), np.uint8)
    scene = np.asarray(cv2.resize(background, (width, height)), np.uint8)
    for _ in range(12):
        centre = random.integers(0, (width, height)).tolist()
        radius = int(random.uniform(0.03, 0.15) * min(width, height))
        cv2.circle(scene, centre, radius, random.integers(0, 256, 3).tolist(), cv2.FILLED)
    return scene


def probe_input(spec: ModelSpec, batch: int) -> NDArray[np.float32]:
    """Return a batch of generated scenes, preprocessed as the network's input."""
    return preprocess([generated_scene(seed=seed) for seed in range(batch)], spec)
