"""The mini-batches of a run. Each depends on the seed and its number alone, so a run can resume."""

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
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.io.images.preprocessing import network_input
from yolo_deploy.training.augment import Picture, compose
from yolo_deploy.training.examples import IGNORED, Example
from yolo_deploy.training.recipe import Recipe

# Each purpose has its own random stream.
_ORDER, _SIZE, _PICTURE = range(3)


@dataclass(frozen=True)
class Objects:
    images: Array
    """Each one's picture, by its place in the batch."""
    classes: Array
    boxes: Array

    def without_ignored(self) -> "Objects":
        kept = self.classes != IGNORED
        return Objects(self.images[kept], self.classes[kept], self.boxes[kept])


class Batch(NamedTuple):
    images: Tensor
    objects: Objects
    classes: Tensor
    """For a classifier: each picture's."""


@dataclass(frozen=True, eq=False)
class Batches:
    examples: Sequence[Example]
    spec: ModelSpec
    recipe: Recipe
    epochs: int
    seed: int
    stride: int
    """Sizes that differ by this suit the network. 0 if it takes one size alone."""

    @property
    def steps(self) -> int:
        """In an epoch. The last is filled from the start of the order."""
        return math.ceil(len(self.examples) / self.recipe.batch)

    def entries(self, epoch: int) -> Array:
        """For an epoch counted from 0: each picture's number in the run, and its main example."""
        order = self._random(_ORDER, epoch).permutation(len(self.examples))
        places = np.arange(self.steps * self.recipe.batch)
        return np.stack([places + epoch * len(places), np.resize(order, len(places))], 1)

    def of_epoch(self, epoch: int, rank: int, processes: int, workers: int) -> Iterator[Batch]:
        """One process's mini-batches."""
        shape = (self.steps * self.recipe.accumulate, processes, -1, 2)
        own = self.entries(epoch).reshape(shape)[:, rank]
        if not workers:
            yield from map(self.batch, own)
            return
        # Threads, since processes would need shared memory, and their own copies of the images.
        with ThreadPoolExecutor(workers) as pool:
            ahead = deque[Future[Batch]]()
            for entries in own:
                ahead.append(pool.submit(self.batch, entries))
                if len(ahead) > workers:
                    yield ahead.popleft().result()
            yield from (future.result() for future in ahead)

    def batch(self, entries: Array) -> Batch:
        pictures = [self.picture(number, index) for number, index in entries.tolist()]
        height, width = pictures[0].image.shape[:2]
        spec = replace(self.spec, width=width, height=height)
        objects = Objects(
            np.repeat(np.arange(len(pictures)), [len(picture.boxes) for picture in pictures]),
            np.concatenate([picture.classes for picture in pictures]),
            np.concatenate([picture.boxes for picture in pictures], dtype=np.float32),
        )
        classes = [] if spec.heads else [self.examples[i].classes[:1] for i in entries[:, 1]]
        pixels = network_input([picture.image for picture in pictures], spec)
        return Batch(torch.from_numpy(pixels), objects, torch.tensor(np.ravel(classes)))

    def picture(self, number: int, index: int) -> Picture:
        recipe, random = self.recipe, self._random(_PICTURE, number)
        step, chosen = number // recipe.batch, [index]
        is_finishing = step >= (1 - recipe.plain_finish) * self.epochs * self.steps
        if self.spec.heads and not is_finishing and random.random() < recipe.mosaic:
            chosen = random.permutation([index, *random.choice(len(self.examples), 3)]).tolist()
        spec = self.spec if is_finishing else self._resized(step)
        zoom = math.sqrt(spec.width * spec.height / (self.spec.width * self.spec.height))
        return compose([self.examples[i] for i in chosen], zoom, spec, recipe, random)

    def _resized(self, step: int) -> ModelSpec:
        if not (self.stride and self.recipe.multi_scale):
            return self.spec
        change = self.recipe.multi_scale * self._random(_SIZE, step).uniform(-1, 1)
        width, height = (
            side + round(side * change / self.stride) * self.stride
            for side in (self.spec.width, self.spec.height)
        )
        return replace(self.spec, width=width, height=height)

    def _random(self, purpose: int, number: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose, number])
