"""A network that boxes every bright cell of an image exactly, and images that are full of them."""

from pathlib import Path

import numpy as np

CELL = 8


def write_cell_finder(folder, cells):
    """Return the cfg of a network whose input is `cells` cells wide and high."""
    cfg = Path(folder, f"cells{cells}.cfg")
    cfg.write_text(
        f"[net]\nwidth={CELL * cells}\nheight={CELL * cells}\nchannels=3\n\n"
        f"[convolutional]\nfilters=6\nsize={CELL}\nstride={CELL}\nactivation=linear\n\n"
        f"[yolo]\nmask=0\nanchors={CELL},{CELL}\nclasses=1\nnum=1\n"
    )
    kernel = np.zeros((6, 3, CELL, CELL), np.float32)
    kernel[4] = 24 / kernel[4].size
    header, bias = np.int32([0, 2, 5, 0, 0]), np.float32([0, 0, 0, 0, -12, 9])
    cfg.with_suffix(".weights").write_bytes(b"".join(x.tobytes() for x in (header, bias, kernel)))
    cfg.with_suffix(".names").write_text("cell\n")
    return cfg


def crowd(cells, count):
    """Return an image with that many bright cells, and their corners in order of position."""
    random = np.random.default_rng(count)
    rows, columns = np.divmod(np.sort(random.choice(cells * cells, count, replace=False)), cells)
    grid = np.zeros((cells, cells, 3), np.uint8)
    grid[rows, columns] = random.integers(160, 200, (count, 1))
    image = grid.repeat(CELL, 0).repeat(CELL, 1)
    return image, CELL * np.column_stack([columns, rows, columns + 1, rows + 1])


def by_position(xyxy):
    corners = np.round(xyxy)
    return corners[np.lexsort(corners.T[:2])]
