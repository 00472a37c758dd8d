"""The training images, each checked once before training and kept small in memory if it fits."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, listed_problems, some_of
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.io.datasets.dataset import Sample
from yolo_deploy.io.images.preprocessing import LetterboxTransform
from yolo_deploy.io.images.reading import Image

IGNORED = -1
"""The class of a region where finding an object and missing it are both right."""

CACHE_BYTES = 2**30
_SPARE_DETAIL = 1.5  # For drawing an image larger than it fits.


@dataclass(frozen=True)
class Example:
    sample: Sample
    size: tuple[int, int]
    """As the network's own fitting would show it."""
    boxes: Array
    """Corners, in fractions of the image."""
    classes: Array
    kept: Image | None

    def image(self) -> Image:
        return _shrunk(self.sample.read(), self.size) if self.kept is None else self.kept


def load_examples(
    samples: Sequence[Sample],
    classes: Mapping[int, int],
    spec: ModelSpec,
    scored: Sequence[Sample],
) -> list[Example]:
    """`classes` maps the dataset's to the model's. Objects of other classes are background.

    The images that will be `scored` are only checked."""
    room = CACHE_BYTES // int(3 * spec.width * spec.height * _SPARE_DETAIL**2)
    examples, problems = [], []
    with (
        progress.step("checking images", len(samples) + len(scored)) as advance,
        ThreadPoolExecutor() as pool,
    ):
        jobs = [
            pool.submit(_example, sample, classes, spec, keep=index < room)
            for index, sample in enumerate(samples)
        ]
        jobs += [pool.submit(_example, sample, {}, spec, keep=False) for sample in scored]
        try:
            for job in jobs:
                try:
                    examples.append(job.result())
                except YoloDeployError as error:
                    problems.append(str(error))
                advance(1)
        finally:
            pool.shutdown(cancel_futures=True)
    if problems:
        raise YoloDeployError(listed_problems([*dict.fromkeys(problems)]))
    del examples[len(samples) :]
    empty: list[str] = []
    for example in examples:
        wanted = sum(truth.class_id in classes for truth in example.sample.objects)
        empty += [example.sample.path.name] * (wanted - len(example.boxes))
    if empty:
        progress.note(f"{len(empty)} boxes have no area and are left out, in {some_of(empty)}.")
    return examples


def box_sizes(examples: Sequence[Example]) -> Array:
    """In input pixels."""
    sizes = [((e.boxes[:, 2:] - e.boxes[:, :2]) * e.size)[e.classes != IGNORED] for e in examples]
    return np.concatenate(sizes)


def _example(sample: Sample, classes: Mapping[int, int], spec: ModelSpec, keep: bool) -> Example:
    height, width = (image := sample.read()).shape[:2]
    truths = [truth for truth in sample.objects_in_pixels(image) if truth.class_id in classes]
    boxes = np.array([truth.xywh for truth in truths]).reshape(-1, 4) / np.tile([width, height], 2)
    boxes[:, 2:] += boxes[:, :2]
    if (outside := ((boxes[:, :2] > 1) | (boxes[:, 2:] < 0)).any(1)).any():
        left, top, *_ = truths[outside.argmax()].xywh
        raise YoloDeployError(
            f"{sample.path} is {width}x{height}, and its box at ({left:g}, {top:g}) is outside it."
        )
    boxes = boxes.clip(0, 1)
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
    ids = np.array([IGNORED if t.is_crowd else classes[t.class_id] for t in truths], np.int64)
    size = _fitted_size(image, spec)
    kept = _shrunk(image, size) if keep else None
    return Example(sample, size, boxes[has_area], ids[has_area], kept)


def _fitted_size(image: Image, spec: ModelSpec) -> tuple[int, int]:
    place = LetterboxTransform.of(image, spec)
    if spec.fit != "crop":
        return place.fitted_width, place.fitted_height
    scale = max(spec.width / place.width, spec.height / place.height)
    return round(place.width * scale), round(place.height * scale)


def _shrunk(image: Image, size: tuple[int, int]) -> Image:
    most = (np.array(size) * _SPARE_DETAIL).astype(int)
    return np.asarray(cv2.resize(image, np.minimum(most, image.shape[1::-1]).tolist()), np.uint8)
