"""One training picture, from one image or, as a Mosaic, from four."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.io.images.reading import Image
from yolo_deploy.training.examples import IGNORED, Example
from yolo_deploy.training.recipe import Recipe

_LEAST_VISIBLE = 0.3  # Of an object's area. Less is too little to name, and too much to deny.
_LEAST_SIDE = 2
_MOSAIC_CENTRE = (0.25, 0.75)


class Picture(NamedTuple):
    image: Image
    boxes: Array
    """Corners, in its pixels."""
    classes: Array


def compose(
    examples: Sequence[Example], zoom: float, spec: ModelSpec, recipe: Recipe, random: Generator
) -> Picture:
    """At the spec's size, which is `zoom` times the size that the examples were fitted to."""
    width, height = spec.width, spec.height
    canvas = np.full((height, width, 3), round(spec.pad_value / spec.pixel_scale), np.uint8)
    regions = [(0, 0, width, height)]
    if len(examples) > 1:
        x, y = (random.uniform(*_MOSAIC_CENTRE, 2) * (width, height)).astype(int).tolist()
        regions = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    boxes, classes = [], []
    for example, (left, top, right, bottom) in zip(examples, regions, strict=True):
        part = _draw(example, canvas[top:bottom, left:right], zoom, recipe, random)
        boxes.append(part.boxes + np.tile([left, top], 2))
        classes.append(part.classes)
    return Picture(canvas, np.concatenate(boxes), np.concatenate(classes))


def _draw(
    example: Example, region: Image, zoom: float, recipe: Recipe, random: Generator
) -> Picture:
    room = np.array(region.shape[1::-1])
    scale = zoom * (1 + recipe.scale) ** random.uniform(-1, 1)
    size = np.maximum(np.array(example.size) * scale, 1).round().astype(int)
    image, boxes = cv2.resize(example.image(), size.tolist()), example.boxes
    if random.random() < recipe.flip:
        image, boxes = cv2.flip(image, 1), abs(boxes[:, [2, 1, 0, 3]] - (1, 0, 1, 0))
    # It covers the region or lies within it, give or take the shift.
    slide = recipe.shift * np.minimum(room, size) * random.uniform(-1, 1, 2)
    corner = ((room - size) * random.random(2) + slide).astype(int)
    start, stop = np.maximum(corner, 0), np.minimum(corner + size, room)
    if (stop > start).all():
        (left, top), (right, bottom) = start - corner, stop - corner
        shown = _recoloured(image[top:bottom, left:right], recipe, random)
        region[start[1] : stop[1], start[0] : stop[0]] = shown

    whole = boxes * np.tile(size, 2) + np.tile(corner, 2)
    visible = whole.clip(0, np.tile(room, 2))
    sides, whole_sides = (box[:, 2:] - box[:, :2] for box in (visible, whole))
    is_clear = sides.prod(1) >= _LEAST_VISIBLE * whole_sides.prod(1)
    kept = (sides >= np.minimum(_LEAST_SIDE, whole_sides / 2)).all(1)
    return Picture(region, visible[kept], np.where(is_clear, example.classes, IGNORED)[kept])


def _recoloured(image: Array, recipe: Recipe, random: Generator) -> Array:
    limits = (recipe.hue, recipe.saturation, recipe.brightness)
    if not any(limits):
        return image
    turn, saturation, brightness = random.uniform(-1, 1, 3) * limits
    level = np.arange(256)
    # OpenCV's 8-bit hue goes round in 180.
    tables = [(level + round(180 * turn)) % 180, level * (1 + saturation), level * (1 + brightness)]
    table = np.stack(tables, 1).clip(0, 255).round().astype(np.uint8)[:, None]
    return cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), table), cv2.COLOR_HSV2BGR)
