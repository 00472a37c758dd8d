"""Shuffle, augment and batch the training images.

Every random choice depends only on the seed and on a position in the run, so a resumed run sees the
same batches as an unbroken one.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec, task_of
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.training.augmentation import AugmentedImage, augment
from yolo_deploy.training.recipe import Recipe
from yolo_deploy.training.samples import IGNORED, TrainingSample

# Each purpose has its own random stream.
_ORDER, _SIZE, _IMAGE = range(3)


@dataclass(frozen=True)
class Targets:
    """The labelled objects in a batch, with their corners in input pixels."""

    image_indices: Array
    """The image that each object is in, as an index into the batch."""
    classes: Array
    boxes: Array

    def without_ignored(self) -> "Targets":
        kept = self.classes != IGNORED
        return Targets(self.image_indices[kept], self.classes[kept], self.boxes[kept])


class TrainingBatch(NamedTuple):
    images: Tensor
    targets: Targets
    classes: Tensor
    """The class of each image. It is empty unless the model is a classifier."""


@dataclass(frozen=True, eq=False)
class BatchLoader:
    """Produces the mini-batches of every epoch of a run."""

    samples: Sequence[TrainingSample]
    spec: ModelSpec
    recipe: Recipe
    epochs: int
    seed: int
    size_step: int
    """The input's size can change by multiples of this. It is 0 if the size is fixed."""

    @property
    def steps_per_epoch(self) -> int:
        """The optimiser steps in an epoch. The last batch is filled from the epoch's start."""
        return math.ceil(len(self.samples) / self.recipe.batch)

    def entries(self, epoch: int) -> Array:
        """Return a (number, sample index) row for each image of an epoch.

        The number is the image's position in the whole run, and seeds its augmentation. Epochs are
        counted from 0.
        """
        order = self._random(_ORDER, epoch).permutation(len(self.samples))
        positions = np.arange(self.steps_per_epoch * self.recipe.batch)
        return np.stack([positions + epoch * len(positions), np.resize(order, len(positions))], 1)

    def batches(
        self, epoch: int, rank: int, world_size: int, workers: int
    ) -> Iterator[TrainingBatch]:
        """Yield one process's mini-batches for an epoch, prepared by `workers` threads."""
        shape = (self.steps_per_epoch * self.recipe.accumulate, world_size, -1, 2)
        mini_batches = self.entries(epoch).reshape(shape)[:, rank]
        if not workers:
            yield from map(self.batch, mini_batches)
            return
        # Worker processes would need shared memory and their own image caches, so use threads.
        with ThreadPoolExecutor(workers) as pool:
            pending = deque[Future[TrainingBatch]]()
            for entries in mini_batches:
                pending.append(pool.submit(self.batch, entries))
                if len(pending) > workers:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def batch(self, entries: Array) -> TrainingBatch:
        """Return the batch for some rows of `entries`."""
        augmented = [self.augmented_image(number, index) for number, index in entries.tolist()]
        height, width = augmented[0].image.shape[:2]
        spec = replace(self.spec, width=width, height=height)
        targets = Targets(
            np.repeat(np.arange(len(augmented)), [len(item.boxes) for item in augmented]),
            np.concatenate([item.classes for item in augmented]),
            np.concatenate([item.boxes for item in augmented], dtype=np.float32),
        )
        has_boxes = task_of(spec).has_boxes
        classes = [] if has_boxes else [self.samples[i].classes[:1] for i in entries[:, 1]]
        pixels = preprocess([item.image for item in augmented], spec)
        return TrainingBatch(torch.from_numpy(pixels), targets, torch.tensor(np.ravel(classes)))

    def augmented_image(self, number: int, index: int) -> AugmentedImage:
        """Return the image with this number in the run, made from the sample at `index`."""
        recipe, random = self.recipe, self._random(_IMAGE, number)
        step, indices = number // recipe.batch, [index]
        # The last steps of a run use neither Mosaic nor multi-scale training.
        is_plain_finish = step >= (1 - recipe.plain_finish) * self.epochs * self.steps_per_epoch
        if task_of(self.spec).has_boxes and not is_plain_finish and random.random() < recipe.mosaic:
            indices = random.permutation([index, *random.choice(len(self.samples), 3)]).tolist()
        spec = self.spec if is_plain_finish else self._spec_for_step(step)
        zoom = math.sqrt(spec.width * spec.height / (self.spec.width * self.spec.height))
        return augment([self.samples[i] for i in indices], zoom, spec, recipe, random)

    def _spec_for_step(self, step: int) -> ModelSpec:
        """Return the spec at the input size that multi-scale training chooses for a step."""
        if not (self.size_step and self.recipe.multi_scale):
            return self.spec
        change = self.recipe.multi_scale * self._random(_SIZE, step).uniform(-1, 1)
        width, height = (
            side + round(side * change / self.size_step) * self.size_step
            for side in (self.spec.width, self.spec.height)
        )
        return replace(self.spec, width=width, height=height)

    def _random(self, purpose: int, number: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose, number])
