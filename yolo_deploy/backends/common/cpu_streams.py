"""Run the images of a batch in parallel on a CPU, each in a thread of its own.

That uses the cores better than dividing every image's work among all of them. As in OpenVINO, each
of these parallel inferences is called a stream.
"""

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
    """A thread pool, and a model that is configured for one parallel call per thread.

    `open_model` takes a number of streams, and returns a model that shares the cores among them.
    """

    def __init__(self, batch: int, threads: int | None, open_model: Callable[[int], Any]) -> None:
        self.count = min(batch, threads or allowed_cores())
        self.model = open_model(self.count)
        self._pool, self._lock = ThreadPoolExecutor(self.count, "yolo-deploy"), threading.Lock()
        self._single_stream = self.model if self.count == 1 else None
        self._open_model = None if self._single_stream else open_model

    def run(self, infer: Callable[[Any, Image], Outputs], images: Sequence[Image]) -> Outputs:
        """Call `infer(model, image)` for each image, and return the outputs as one batch.

        If there are fewer images than streams, they run one after another on all the cores.
        """
        if len(images) >= self.count > 1:
            results: list[Outputs] = self._map(partial(infer, self.model), images)
        else:
            results = [*map(partial(infer, self._single_stream_model()), images)]
        if len(results) == 1:
            return results[0]
        return {
            name: stack_padded([outputs[name][0] for outputs in results]) for name in results[0]
        }

    def stages(
        self, images: Sequence[Image], prepare: Step, network: Step, postprocess: Step | None
    ) -> Stages:
        """Return the stages for timing, given a function that runs each on a single image."""
        pixels = [*map(prepare, images)]
        heads = [[head.copy() for head in network(tensor)] for tensor in pixels]
        return Stages(
            partial(self._map, prepare, images),
            partial(self._map, network, pixels),
            partial(self._map, postprocess, heads) if postprocess else None,
        )

    def close(self) -> None:
        self._pool.shutdown(wait=False)

    def _single_stream_model(self) -> Any:
        """Return a model that gives all the cores to one image. It is opened on first use."""
        with self._lock:
            if self._open_model:
                self._single_stream, self._open_model = self._open_model(1), None
        return self._single_stream

    def _map(self, work: Step, inputs: Sequence[Any]) -> list[Any]:
        try:
            results = (self._pool.map if self.count > 1 else map)(work, inputs)
        except RuntimeError:  # Pools take no work once the main thread has ended, or after close().
            results = map(work, inputs)
        return list(results)
