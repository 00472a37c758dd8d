"""Tiny datasets that a small network can learn by heart."""

import cv2
import numpy as np

from tests.support.datasets import write_every_format
from yolo_deploy.training.recipe import parse_settings, read_recipe

COLOURS = {"red": (30, 30, 230), "green": (30, 220, 30), "blue": (230, 60, 30)}
PLAIN = ("mosaic=0", "flip=0", "scale=0", "shift=0", "hue=0", "saturation=0", "brightness=0")


def settings(*changes):
    return [word for change in changes for word in ("--set", change)]


def recipe_with(*changes, names=()):
    return read_recipe(names, parse_settings(changes))


def write_blocks(root, count=8, width=96, height=64):
    """Each black image has a block in each half, whose colour is its class."""
    (root / "images").mkdir(parents=True)
    random, images, boxes = np.random.default_rng(0), [], []
    for index in range(count):
        image, rows = np.zeros((height, width, 3), np.uint8), []
        for half in (0, 1):
            w, h = random.integers(height // 4, height // 2, 2).tolist()
            x = half * width // 2 + int(random.integers(width // 2 - w))
            y, class_id = int(random.integers(height - h)), (index + half) % 3
            image[y : y + h, x : x + w] = [*COLOURS.values()][class_id]
            rows.append((class_id, x, y, x + w, y + h))
        cv2.imwrite(str(path := root / f"images/{index}.png"), image)
        images.append(path)
        boxes.append(rows)
    return write_every_format(root, images, boxes, list(COLOURS))


def write_class_folders(root, count=2):
    random = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (root / name).mkdir(parents=True)
        for index in range(count):
            image = random.integers(0, 255, (50, 70, 3), np.uint8)
            image[10:40, 15:55] = colour
            cv2.imwrite(str(root / name / f"{index}.png"), image)
    return root
