"""A batch on a CPU: its images run side by side, which uses cores better than sharing each one."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import numpy as np

from yolo_deploy.media.images import Image
from yolo_deploy.runtime.backend import Stages, Tables

Result = TypeVar("Result")
Step = Callable[[Any], Any]


def allowed_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class CpuStreams:
    def __init__(self, batch: int, threads: int | None) -> None:
        self.count = min(batch, threads or allowed_cores())
        self._pool = ThreadPoolExecutor(self.count, "yolo-deploy")

    def map(self, work: Callable[[Any], Result], inputs: Sequence[Any]) -> list[Result]:
        is_serial = min(self.count, len(inputs)) == 1
        return list(map(work, inputs) if is_serial else self._pool.map(work, inputs))

    def run(self, one: Callable[[Image], Tables], images: Sequence[Image]) -> Tables:
        first, *others = self.map(one, images)
        return [*map(np.concatenate, zip(first, *others, strict=True))] if others else first

    def stages(
        self, images: Sequence[Image], prepare: Step, network: Step, tail: Step | None
    ) -> Stages:
        pixels = [*map(prepare, images)]
        heads = [[head.copy() for head in network(one)] for one in pixels]
        return Stages(
            partial(self.map, prepare, images),
            partial(self.map, network, pixels),
            partial(self.map, tail, heads) if tail else None,
        )

    def close(self) -> None:
        self._pool.shutdown(wait=False)
