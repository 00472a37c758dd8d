"""Make crowded test images of bright cells, and a one-layer network that detects each exactly."""

import json
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

CELL = 8


def write_cell_finder(folder: Path, cells: int) -> Path:
    """Write a Darknet model whose input is `cells` cells wide and high, and return its cfg."""
    cfg = folder / "cells.cfg"
    cfg.write_text(
        f"[net]\nwidth={CELL * cells}\nheight={CELL * cells}\nchannels=3\n\n"
        f"[convolutional]\nfilters=6\nsize={CELL}\nstride={CELL}\nactivation=linear\n\n"
        f"[yolo]\nmask=0\nanchors={CELL},{CELL}\nclasses=1\nnum=1\n"
    )
    kernel = np.zeros((6, 3, CELL, CELL), np.float32)
    kernel[4] = 24 / kernel[4].size  # The objectness follows the cell's mean brightness.
    header, bias = np.array([0, 2, 5, 0, 0], np.int32), np.array([0, 0, 0, 0, -12, 9], np.float32)
    cfg.with_suffix(".weights").write_bytes(header.tobytes() + bias.tobytes() + kernel.tobytes())
    cfg.with_suffix(".names").write_text("cell\n")
    return cfg


def crowd(cells: int, count: int) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return an image with `count` bright cells, and their corners in order of position."""
    random = np.random.default_rng(count)
    rows, columns = np.divmod(np.sort(random.choice(cells * cells, count, replace=False)), cells)
    grid = np.zeros((cells, cells, 3), np.uint8)
    grid[rows, columns] = random.integers(160, 200, (count, 1))
    image = grid.repeat(CELL, 0).repeat(CELL, 1)
    return image, CELL * np.column_stack([columns, rows, columns + 1, rows + 1])


def write_crowd(folder: Path, cells: int, count: int) -> Path:
    """Write a crowded image as crowd.png, and return the path of its COCO labels."""
    image, corners = crowd(cells, count)
    cv2.imwrite(str(folder / "crowd.png"), image)
    labels = {
        "images": [{"id": 1, "file_name": "crowd.png", "width": len(image), "height": len(image)}],
        "categories": [{"id": 1, "name": "cell"}],
        "annotations": [
            {"id": number, "image_id": 1, "category_id": 1, "bbox": [left, top, CELL, CELL]}
            for number, (left, top, _, _) in enumerate(corners.tolist(), 1)
        ],
    }
    (path := folder / "crowd.json").write_text(json.dumps(labels))
    return path
