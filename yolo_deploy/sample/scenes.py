"""Generate labelled scenes of overlapping geometric shapes on a cluttered background."""

import io
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from yolo_deploy.core.results import Array, pairwise_iou
from yolo_deploy.io.files import write_all_atomically, write_atomically
from yolo_deploy.io.images.reading import Image

TRAINING_SEEDS, VALIDATION_SEEDS = range(6000), range(6000, 6200)
IMAGE_SIZE = 384
_RADIUS_RANGE = (12, 70)
_MAX_OCCLUSION, _MAX_IOU = 0.4, 0.4
_SUBPIXEL_BITS = 4


def _outline(*radii: float, repeats: int) -> Array:
    """Return a polygon as complex points, evenly spaced in angle and cycling through the radii."""
    angles = np.linspace(0, 2 * np.pi, len(radii) * repeats, endpoint=False)
    points: Array = np.tile(radii, repeats) * np.exp(1j * angles)
    return points


# The points of an outline are complex numbers, so a multiplication rotates them.
_CROSS_ARM = np.array([1 - 0.3j, 1 + 0.3j, 0.3 + 0.3j])
SHAPES = {
    "disc": [_outline(0.85, repeats=40)],
    "ring": [_outline(0.9, repeats=40), _outline(0.5, repeats=40)],
    "square": [_outline(1, repeats=4)],
    "triangle": [_outline(1.1, repeats=3)],
    "star": [_outline(1.1, 0.48, repeats=5)],
    "cross": [np.concatenate([_CROSS_ARM * 1j**turn for turn in range(4)])],
}


def labelled_scene(seed: int) -> tuple[Image, Array, list[int]]:
    """Return a scene's image, its objects' xyxy boxes (with occluded parts) and their classes."""
    random = np.random.default_rng(seed)
    scene, instance_map = _background(random), np.zeros((IMAGE_SIZE, IMAGE_SIZE), np.uint8)
    boxes, classes, areas = np.zeros((0, 4)), list[int](), list[int]()
    for _ in range(random.integers(6, 16)):
        class_id = int(random.integers(len(SHAPES)))
        outlines = _random_pose([*SHAPES.values()][class_id], boxes, random)
        box = np.concatenate([outlines[0].min(0), outlines[0].max(0)])
        # OpenCV's coordinates start at a pixel's centre, and box coordinates at its corner.
        points = [((o - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32) for o in outlines]
        new_map = instance_map.copy()
        cv2.fillPoly(new_map, points, [len(areas) + 1], shift=_SUBPIXEL_BITS)
        *visible, area = np.bincount(new_map.ravel(), minlength=len(areas) + 2)[1:]
        occludes = (np.array(visible) < (1 - _MAX_OCCLUSION) * np.array(areas)).any()
        if occludes or (pairwise_iou(boxes, box[None]) > _MAX_IOU).any():
            continue
        colour = random.integers(40, 256, 3)
        cv2.fillPoly(scene, points, colour.tolist(), cv2.LINE_AA, _SUBPIXEL_BITS)
        cv2.polylines(scene, points, True, (colour // 3).tolist(), 1, cv2.LINE_AA, _SUBPIXEL_BITS)
        instance_map, boxes = new_map, np.vstack([boxes, box])
        classes.append(class_id)
        areas.append(area)
    noise = random.standard_normal(scene.shape, np.float32) * random.uniform(0, 8)
    return (scene + noise).clip(0, 255).astype(np.uint8), boxes, classes


def unseen_seeds(series: int, count: int) -> range:
    """Return seeds that the sample model was neither trained nor validated on.

    Each `series` gives another range of `count` seeds.
    """
    start = VALIDATION_SEEDS.stop + series * count
    return range(start, start + count)


def write_dataset(folder: Path, training: Iterable[int], validation: Iterable[int]) -> Path:
    """Write a scene with YOLO text labels for each seed, and return the path of data.yaml."""
    for split, seeds in (("train", training), ("val", validation)):
        (folder / split).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            image, boxes, classes = labelled_scene(seed)
            rows = np.column_stack([boxes[:, :2] + boxes[:, 2:], 2 * (boxes[:, 2:] - boxes[:, :2])])
            path = folder / split / f"{number:04}.jpg"
            np.savetxt(
                labels := io.BytesIO(), np.column_stack([classes, rows / 2 / IMAGE_SIZE]), "%.5g"
            )
            jpeg = cv2.imencode(".jpg", image)[1].tobytes()
            write_all_atomically({path: jpeg, path.with_suffix(".txt"): labels.getvalue()})
    path = folder / "data.yaml"
    write_atomically(path, f"train: train\nval: val\nnames: {[*SHAPES]}\n".encode())
    return path


def _background(random: Generator) -> Image:
    coarse = random.integers(50, 210, (*random.integers(3, 12, 2), 3), np.uint8)
    scene = np.asarray(
        cv2.resize(coarse, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_CUBIC), np.uint8
    )
    for _ in range(random.integers(4, 14)):
        (start, end), colour = random.integers(0, IMAGE_SIZE, (2, 2)), random.integers(0, 256, 3)
        width = int(random.integers(1, 4))
        cv2.line(scene, start.tolist(), end.tolist(), colour.tolist(), width, cv2.LINE_AA)
    return scene


def _random_pose(shape: list[Array], others: Array, random: Generator) -> list[Array]:
    """Return a shape's outlines in pixels, after a random scale, rotation, stretch and shift.

    Half of the time the shape lands next to one of the boxes in `others`.
    """
    radius = np.exp(random.uniform(*np.log(_RADIUS_RANGE)))
    turn, aspect = np.exp(2j * np.pi * random.random()), random.uniform(0.85, 1.18)
    outlines = [
        np.column_stack([(z * turn).real * aspect, (z * turn).imag / aspect]) for z in shape
    ]
    centre = random.uniform(0, IMAGE_SIZE, 2)
    if len(others) and random.random() < 0.5:
        neighbour = random.choice(others)
        centre = random.uniform(neighbour[:2] - radius / 2, neighbour[2:] + radius / 2)
    centre = centre.clip(-radius * outlines[0].min(0), IMAGE_SIZE - radius * outlines[0].max(0))
    return [centre + radius * outline for outline in outlines]
