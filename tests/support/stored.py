"""The files of each released format, and the data that their small model knows."""

from pathlib import Path

import cv2
import numpy as np

from tests.support.training import COLOURS

STORED = Path(__file__).parents[1] / "stored"


def blocks(number):
    """An image with two coloured blocks, and their rows of class and top left corner."""
    image, rows = np.zeros((64, 96, 3), np.uint8), []
    for half in (0, 1):
        class_id, x, y = (
            (number + half) % 3,
            48 * half + 5 * number % 24,
            (7 * number + 19 * half) % 40,
        )
        image[y : y + 24, x : x + 24] = [*COLOURS.values()][class_id]
        rows.append((class_id, x, y))
    return image, rows


SCENE = blocks(1)[0]


def write_data(folder):
    """As bitmaps, since a run knows its images by their size on disk."""
    (folder / "images").mkdir()
    for number in range(12):
        image, rows = blocks(number)
        cv2.imwrite(str(folder / f"images/{number}.bmp"), image)
        lines = (f"{c} {(x + 12) / 96} {(y + 12) / 64} 0.25 0.375\n" for c, x, y in rows)
        (folder / f"images/{number}.txt").write_text("".join(lines))
    (folder / "data.yaml").write_text(
        "train: images\nval: images\nnames: [red, green, 青]", "utf-8"
    )
