"""Augment training images with Mosaic, scaling, shifts, flips and colour jitter."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.io.images.reading import Image
from yolo_deploy.training.recipe import Recipe
from yolo_deploy.training.samples import IGNORED, TrainingSample

# An object with less than this share of its area in view counts as neither object nor background.
_MIN_VISIBLE_AREA = 0.3
_MIN_SIDE = 2
_MOSAIC_CENTRE = (0.25, 0.75)


class AugmentedImage(NamedTuple):
    image: Image
    boxes: Array
    """The corners of each box, in this image's pixels."""
    classes: Array


def augment(
    samples: Sequence[TrainingSample],
    zoom: float,
    spec: ModelSpec,
    recipe: Recipe,
    random: Generator,
) -> AugmentedImage:
    """Return an image of the spec's size, made from one sample or, as a Mosaic, from four.

    `zoom` is the spec's size divided by the input size that the samples were loaded for. It is 1
    except in multi-scale training.
    """
    width, height = spec.width, spec.height
    canvas = np.full((height, width, 3), round(spec.pad_value / spec.pixel_scale), np.uint8)
    regions = [(0, 0, width, height)]
    if len(samples) > 1:
        x, y = (random.uniform(*_MOSAIC_CENTRE, 2) * (width, height)).astype(int).tolist()
        regions = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    boxes, classes = [], []
    for sample, (left, top, right, bottom) in zip(samples, regions, strict=True):
        part = _paste(sample, canvas[top:bottom, left:right], zoom, recipe, random)
        boxes.append(part.boxes + np.tile([left, top], 2))
        classes.append(part.classes)
    return AugmentedImage(canvas, np.concatenate(boxes), np.concatenate(classes))


def _paste(
    sample: TrainingSample, region: Image, zoom: float, recipe: Recipe, random: Generator
) -> AugmentedImage:
    """Draw a sample into a region at a random scale and position, and move its boxes to match."""
    region_size = np.array(region.shape[1::-1])
    scale = zoom * (1 + recipe.scale) ** random.uniform(-1, 1)
    size = np.maximum(np.array(sample.size) * scale, 1).round().astype(int)
    image, boxes = cv2.resize(sample.image(), size.tolist()), sample.boxes
    if random.random() < recipe.flip:
        image, boxes = cv2.flip(image, 1), abs(boxes[:, [2, 1, 0, 3]] - (1, 0, 1, 0))
    # Before the shift, the image either covers the region or lies inside it.
    shift = recipe.shift * np.minimum(region_size, size) * random.uniform(-1, 1, 2)
    corner = ((region_size - size) * random.random(2) + shift).astype(int)
    start, stop = np.maximum(corner, 0), np.minimum(corner + size, region_size)
    if (stop > start).all():
        (left, top), (right, bottom) = start - corner, stop - corner
        crop = _jitter_colours(image[top:bottom, left:right], recipe, random)
        region[start[1] : stop[1], start[0] : stop[0]] = crop

    full_boxes = boxes * np.tile(size, 2) + np.tile(corner, 2)
    visible = full_boxes.clip(0, np.tile(region_size, 2))
    visible_sizes, full_sizes = (box[:, 2:] - box[:, :2] for box in (visible, full_boxes))
    is_mostly_visible = visible_sizes.prod(1) >= _MIN_VISIBLE_AREA * full_sizes.prod(1)
    kept = (visible_sizes >= np.minimum(_MIN_SIDE, full_sizes / 2)).all(1)
    return AugmentedImage(
        region, visible[kept], np.where(is_mostly_visible, sample.classes, IGNORED)[kept]
    )


def _jitter_colours(image: Array, recipe: Recipe, random: Generator) -> Array:
    limits = (recipe.hue, recipe.saturation, recipe.brightness)
    if not any(limits):
        return image
    hue, saturation, brightness = random.uniform(-1, 1, 3) * limits
    level = np.arange(256)
    # OpenCV's 8-bit hue wraps around at 180.
    tables = [(level + round(180 * hue)) % 180, level * (1 + saturation), level * (1 + brightness)]
    table = np.stack(tables, 1).clip(0, 255).round().astype(np.uint8)[:, None]
    return cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), table), cv2.COLOR_HSV2BGR)
