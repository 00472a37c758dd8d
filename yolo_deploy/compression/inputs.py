"""Keep preprocessed calibration images on disk, so that memory does not grow with their number."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import numpy as np

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.progress import Advance
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.reading import read_image

MAX_IMAGES = 128


def evenly_spaced(total: int, count: int) -> list[int]:
    """Return at most `count` evenly spaced indices below `total`."""
    return [index * total // min(count, total) for index in range(min(count, total))]


def even_sample(images: Sequence[Path]) -> tuple[Path, ...]:
    """Return at most MAX_IMAGES from the whole list, since its start often shows one scene."""
    return tuple(images[index] for index in evenly_spaced(len(images), MAX_IMAGES))


@contextmanager
def inputs_on_disk(images: Sequence[Path], spec: ModelSpec) -> Iterator["CalibrationInputs"]:
    """Preprocess the images into a temporary folder, which lasts for the `with` block."""
    try:
        with TemporaryDirectory() as folder:
            yield CalibrationInputs(images, spec, Path(folder))
    except OSError as error:
        if error.filename and not Path(error.filename).is_relative_to(gettempdir()):
            raise
        raise YoloDeployError(
            f"cannot keep the calibration images in {gettempdir()} ({error}). Make room there, or "
            "set TMPDIR to another folder."
        ) from error


class CalibrationInputs:
    """Preprocesses each image into a file in `folder`, and loads it when it is needed."""

    def __init__(self, images: Sequence[Path], spec: ModelSpec, folder: Path) -> None:
        self.folder, self._count = folder, len(images)
        for index, path in enumerate(images):
            np.save(folder / f"input{index}.npy", preprocess([read_image(path)], spec))

    def __len__(self) -> int:
        return self._count

    def load(self, index: int) -> Array:
        """Return one image as the network's input, with a batch of 1."""
        pixels: Array = np.load(self.folder / f"input{index}.npy")
        return pixels

    def read(self, advance: Advance) -> Iterator[Array]:
        for index in range(len(self)):
            yield self.load(index)
            advance(1)
