"""Read and check every image before training starts, and cache small copies in memory."""

import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, list_some, listed_problems
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import CROPPING_FITS, ModelSpec
from yolo_deploy.io.datasets.dataset import Sample
from yolo_deploy.io.images.preprocessing import LetterboxTransform
from yolo_deploy.io.images.reading import Image

IGNORED = -1
"""The class of a region, such as a crowd, that counts as neither object nor background."""

CACHE_BYTES = 2**30
# Images are kept this much larger than the input needs, because augmentation may zoom in.
_ZOOM_HEADROOM = 1.5


@dataclass(frozen=True)
class TrainingSample:
    """A dataset's sample that has been checked, with its labels in the form that training uses."""

    source: Sample
    size: tuple[int, int]
    """The image's width and height after the model's own resizing, without any padding."""
    boxes: Array
    """The corners of each box, in fractions of the image."""
    classes: Array
    checksum: int
    """The CRC-32 of the image file."""
    cached_image: Image | None

    def image(self) -> Image:
        if self.cached_image is not None:
            return self.cached_image
        return _downscale(self.source.read(), self.size)


def load_samples(
    train: Sequence[Sample], classes: Mapping[int, int], spec: ModelSpec, val: Sequence[Sample]
) -> tuple[list[TrainingSample], list[TrainingSample]]:
    """Read and check every image, and return the training and the validation samples.

    `classes` maps the dataset's classes to the model's, and objects of any other class are
    background. The validation samples get no boxes and are not cached, since scoring reads the
    dataset itself.
    """
    cache_size = CACHE_BYTES // int(3 * spec.width * spec.height * _ZOOM_HEADROOM**2)
    loaded, problems = [], []
    with (
        progress.step("checking images", len(train) + len(val)) as advance,
        ThreadPoolExecutor() as pool,
    ):
        futures = [
            pool.submit(_load_sample, sample, classes, spec, cache=index < cache_size)
            for index, sample in enumerate(train)
        ]
        futures += [pool.submit(_load_sample, sample, {}, spec, cache=False) for sample in val]
        try:
            for future in futures:
                try:
                    loaded.append(future.result())
                except YoloDeployError as error:
                    problems.append(str(error))
                advance(1)
        finally:
            pool.shutdown(cancel_futures=True)
    if problems:
        raise YoloDeployError(listed_problems([*dict.fromkeys(problems)]))
    _note_empty_boxes(loaded[: len(train)], classes)
    return loaded[: len(train)], loaded[len(train) :]


def _note_empty_boxes(samples: Sequence[TrainingSample], classes: Mapping[int, int]) -> None:
    empty: list[str] = []
    for sample in samples:
        labelled = sum(annotation.class_id in classes for annotation in sample.source.objects)
        empty += [sample.source.path.name] * (labelled - len(sample.boxes))
    if empty:
        progress.note(f"{len(empty)} boxes have no area and are left out, in {list_some(empty)}.")


def box_sizes(samples: Sequence[TrainingSample]) -> Array:
    """Return the width and height of every object, in input pixels."""
    sizes = [((s.boxes[:, 2:] - s.boxes[:, :2]) * s.size)[s.classes != IGNORED] for s in samples]
    return np.concatenate(sizes)


def _load_sample(
    sample: Sample, classes: Mapping[int, int], spec: ModelSpec, cache: bool
) -> TrainingSample:
    height, width = (image := sample.read()).shape[:2]
    annotations = [
        annotation
        for annotation in sample.objects_in_pixels(image)
        if annotation.class_id in classes
    ]
    boxes = np.array([annotation.xywh for annotation in annotations]).reshape(-1, 4) / np.tile(
        [width, height], 2
    )
    boxes[:, 2:] += boxes[:, :2]
    if (outside := ((boxes[:, :2] > 1) | (boxes[:, 2:] < 0)).any(1)).any():
        left, top, *_ = annotations[outside.argmax()].xywh
        raise YoloDeployError(
            f"{sample.path} is {width}x{height}, and its box at ({left:g}, {top:g}) is outside it."
        )
    boxes = boxes.clip(0, 1)
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
    ids = np.array([IGNORED if a.is_crowd else classes[a.class_id] for a in annotations], np.int64)
    size = _resized_size(image, spec)
    cached = _downscale(image, size) if cache else None
    checksum = zlib.crc32(sample.path.read_bytes())
    return TrainingSample(sample, size, boxes[has_area], ids[has_area], checksum, cached)


def _resized_size(image: Image, spec: ModelSpec) -> tuple[int, int]:
    transform = LetterboxTransform.of(image, spec)
    if spec.fit not in CROPPING_FITS:
        return transform.resized_width, transform.resized_height
    scale = max(spec.width / transform.width, spec.height / transform.height)
    return round(transform.width * scale), round(transform.height * scale)


def _downscale(image: Image, size: tuple[int, int]) -> Image:
    largest = (np.array(size) * _ZOOM_HEADROOM).astype(int)
    return np.asarray(cv2.resize(image, np.minimum(largest, image.shape[1::-1]).tolist()), np.uint8)
