"""The calibration images as the network sees them, kept on disk so that memory stays flat."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from yolo_deploy.graph.topology import Array
from yolo_deploy.media.fitting import network_input
from yolo_deploy.media.images import read_image
from yolo_deploy.progress import Advance
from yolo_deploy.spec import ModelSpec


def spread(total: int, count: int) -> list[int]:
    """At most `count` positions, evenly apart: a sorted folder often starts with one scene."""
    return [index * total // min(count, total) for index in range(min(count, total))]


class Inputs:
    def __init__(self, images: Sequence[Path], spec: ModelSpec, folder: Path) -> None:
        self.folder, self._count = folder, len(images)
        for index, path in enumerate(images):
            np.save(folder / f"input{index}.npy", network_input([read_image(path)], spec))

    def __len__(self) -> int:
        return self._count

    def one(self, index: int) -> Array:
        pixels: Array = np.load(self.folder / f"input{index}.npy")
        return pixels

    def read(self, advance: Advance) -> Iterator[Array]:
        for index in range(len(self)):
            yield self.one(index)
            advance(1)
