"""A batch on a CPU: its images run side by side, which uses cores better than sharing each one."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from yolo_deploy.backends.base import Outputs, Stages
from yolo_deploy.core.cpu import allowed_cores
from yolo_deploy.core.results import stack_padded
from yolo_deploy.io.images.reading import Image

Step = Callable[[Any], Any]


class CpuStreams:
    def __init__(self, batch: int, threads: int | None, open_for: Callable[[int], Any]) -> None:
        """`open_for` gives a model that shares the cores among that many streams."""
        self.count = min(batch, threads or allowed_cores())
        self.model = open_for(self.count)
        self._pool, self._lock = ThreadPoolExecutor(self.count, "yolo-deploy"), threading.Lock()
        self._whole = self.model if self.count == 1 else None
        self._open_for = None if self._whole else open_for

    def run(self, one: Callable[[Any, Image], Outputs], images: Sequence[Image]) -> Outputs:
        """Too few images to fill the streams take turns on every core instead."""
        if len(images) >= self.count > 1:
            results: list[Outputs] = self._map(partial(one, self.model), images)
        else:
            results = [*map(partial(one, self._on_every_core()), images)]
        if len(results) == 1:
            return results[0]
        return {name: stack_padded([one[name][0] for one in results]) for name in results[0]}

    def stages(
        self, images: Sequence[Image], prepare: Step, network: Step, tail: Step | None
    ) -> Stages:
        pixels = [*map(prepare, images)]
        heads = [[head.copy() for head in network(one)] for one in pixels]
        return Stages(
            partial(self._map, prepare, images),
            partial(self._map, network, pixels),
            partial(self._map, tail, heads) if tail else None,
        )

    def close(self) -> None:
        self._pool.shutdown(wait=False)

    def _on_every_core(self) -> Any:
        with self._lock:
            if self._open_for:
                self._whole, self._open_for = self._open_for(1), None
        return self._whole

    def _map(self, work: Step, inputs: Sequence[Any]) -> list[Any]:
        try:
            results = (self._pool.map if self.count > 1 else map)(work, inputs)
        except RuntimeError:  # Pools take no work once the main thread has ended, or after close().
            results = map(work, inputs)
        return list(results)
