"""Upload, resize, network, decode, NMS and download on a GPU, whoever runs the network.

The network with its decode and NMS is one CUDA graph, which reads and writes fixed addresses. The
steps around it use one of two sets of buffers in turn, so that a batch can be staged and uploaded
while the one before it runs.
"""

import gc
import logging
import math
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, cycle

import numpy as np

from yolo_deploy.backends.base import Outputs, Runner, Stages
from yolo_deploy.backends.cuda import kernels
from yolo_deploy.backends.cuda.device import call
from yolo_deploy.backends.cuda.staging import Staging
from yolo_deploy.backends.cuda.stream import Graph, Mirror, Stream
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import (
    BOX_OUTPUTS,
    INPUT,
    THRESHOLD_INPUTS,
    ModelSpec,
    Output,
    Thresholds,
)
from yolo_deploy.io.images.device import DeviceImage
from yolo_deploy.io.images.reading import Image

Images = Sequence[Image | DeviceImage]

ALIGNMENT = 256  # TensorRT's requirement for every tensor.
SMALL_BATCH = 8
"""Each batch size up to this has a graph, and so does the largest. At the sizes between, the GPU's
own work hides the cost of launching its kernels one by one."""
CAPTURE_ATTEMPTS = 3
_capturing = threading.Lock()


@dataclass
class _Job:
    """A batch in flight. It holds its images, since the GPU reads a device image where it lies."""

    images: Images
    tables: Outputs = field(default_factory=dict)


@dataclass
class _Buffers:
    staging: Staging
    results: Mirror
    done: int
    """An event that follows the download."""
    job: _Job | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Pipeline(Runner):
    """A subclass runs the network, and ends its constructor with `warm_up`."""

    def __init__(
        self, stream: Stream, spec: ModelSpec, batch: int, outputs: Sequence[Output] | None = None
    ) -> None:
        """`outputs` take the place of the spec's, for an engine whose spec lacks its labels."""
        self.stream, self.spec, self.batch = stream, spec.with_fixed_rows(), batch
        self.device, self.gpu = f"cuda:{stream.device.ordinal}", stream.device.name
        stream.device.load_kernels()
        self._outputs = outputs or spec.outputs
        sizes = (batch * math.prod(o.shape) * np.dtype(o.dtype).itemsize for o in self._outputs)
        *self._tables_at, size = accumulate((n + -n % ALIGNMENT for n in sizes), initial=0)
        self._uploads = Stream(stream.device)
        with stream.current():
            values = batch * spec.channels * spec.height * spec.width
            self.addresses = {INPUT: stream.allocate(4 * values)}
            """Device memory by the name of the artifact's input or output."""
            stream.fill(self.addresses[INPUT], 0, values)
            self.addresses |= {name: stream.allocate(4 * batch) for name in THRESHOLD_INPUTS}
            results = stream.allocate(size)
            tables = (results + at for at in self._tables_at)
            self.addresses |= zip(spec.output_names, tables, strict=True)
            self._buffers = [
                _Buffers(Staging(stream, spec, batch), stream.mirror(size, results), event)
                for event in (stream.create_event(), stream.create_event())
            ]
        self._turns = cycle(self._buffers)
        self._thresholds: Thresholds | None = None
        self.graphs: dict[tuple[str, int], Graph] = {}
        """By the name of the method that was recorded, and the batch size."""
        self._queueing = threading.Lock()
        self._closed = False

    @abstractmethod
    def enqueue_model(self, batch: int) -> None:
        """Queue the work from the network's input to the artifact's outputs."""

    def enqueue_network(self, batch: int) -> None:
        """Queue as little more than the network as this back end can run."""
        self.enqueue_model(batch)

    def capture(self, batch: int, enqueue: Callable[[], None]) -> Graph | None:
        """Return None if the work can never be recorded, and raise an error to be asked again."""
        return self.stream.capture(enqueue)

    def release_network(self) -> None:
        """Drop whatever uses the stream or its memory."""

    def warm_up(self) -> None:
        """Record every graph now. During a capture, CUDA refuses to let any other thread of the
        application synchronise the device, so none may happen once frames are flowing."""
        try:
            with self.stream.current():
                self._set_thresholds(self.spec.thresholds)
                for batch in sorted({*range(1, min(self.batch, SMALL_BATCH) + 1), self.batch}):
                    if not self._record(self.enqueue_model, batch):
                        break
        except BaseException:
            with suppress(YoloDeployError):  # It would only hide the cause.
                self.close()
            raise

    def infer(self, images: Images, thresholds: Thresholds) -> Outputs:
        return self.submit(images, thresholds)()

    def submit(self, images: Images, thresholds: Thresholds) -> Callable[[], Outputs]:
        return self._submit(images, thresholds, self.enqueue_model)

    def stages(self, images: Sequence[Image]) -> Stages:
        self.infer(images, self.spec.thresholds)
        return Stages(
            lambda: self._submit(images, self.spec.thresholds, None)(),
            self.alone(self.enqueue_network, len(images)),
            None,
        )

    def alone(self, enqueue: Callable[[int], None], batch: int) -> Callable[[], None]:
        """Return a function that runs one part on the last batch's data, and waits for it."""
        with self._queueing, self.stream.current():
            self._record(enqueue, batch)

        def run() -> None:
            with self._queueing, self.stream.current():
                self._require_open()
                self._run(enqueue, batch)
                self.stream.synchronize()

        return run

    def close(self) -> None:
        with ExitStack() as stack:
            for lock in (*(buffers.lock for buffers in self._buffers), self._queueing):
                stack.enter_context(lock)
            if self._closed:
                return
            stack.enter_context(self.stream.current())
            # Nothing is freed until the GPU is idle, which it also is once CUDA has failed.
            with suppress(YoloDeployError):
                self.stream.synchronize()
                for buffers in self._buffers:
                    self._collect(buffers)
            self._closed = True
            # These run in the reverse order, even if one of them fails.
            stack.callback(self.stream.close)
            stack.callback(self._uploads.close)
            stack.callback(self.release_network)
            while self.graphs:
                stack.callback(self.graphs.popitem()[1].destroy)

    def _submit(
        self, images: Images, thresholds: Thresholds, enqueue: Callable[[int], None] | None
    ) -> Callable[[], Outputs]:
        buffers, job = next(self._turns), _Job(images)
        with buffers.lock, self.stream.current():
            self._require_open()
            self._collect(buffers)
            size = buffers.staging.fill(images)
            with self._queueing:
                try:
                    self._set_thresholds(thresholds)
                    self._upload_and_resize(images, buffers.staging.mirror, size)
                    if enqueue:
                        self._run(enqueue, len(images))
                        self.stream.download(buffers.results, len(buffers.results.host))
                    self.stream.record(buffers.done)
                    buffers.job = job
                except BaseException:
                    # What was queued still reads the buffers, which the next batch will rewrite.
                    self._uploads.synchronize()
                    self.stream.synchronize()
                    raise

        def wait() -> Outputs:
            with buffers.lock:
                if buffers.job is job:
                    self._require_open()
                    with self.stream.current():
                        self._collect(buffers)
            return job.tables

        return wait

    def _collect(self, buffers: _Buffers) -> None:
        """Wait for the job that is using these buffers, if any, and give it its own results."""
        if job := buffers.job:
            call("cuEventSynchronize", buffers.done)
            batch, host = len(job.images), buffers.results.host
            job.tables = {
                output.name: np.ndarray((batch, *output.shape), output.dtype, host, at).copy()
                for output, at in zip(self._outputs, self._tables_at, strict=True)
            }
            buffers.job = None

    def _set_thresholds(self, thresholds: Thresholds) -> None:
        if thresholds != self._thresholds:
            self._thresholds = None  # An interruption below must not pass for the old values.
            for name, value in thresholds.as_inputs().items():
                self.stream.fill(self.addresses[name], value, self.batch)
            self._thresholds = thresholds

    def _upload_and_resize(self, images: Images, staged: Mirror, size: int) -> None:
        stream = self.stream
        self._uploads.upload(staged, size)
        for image in images:
            if isinstance(image, DeviceImage):
                stream.require_readable(image.address)
                stream.wait_for(image.stream)
        stream.wait_for(self._uploads.handle)
        network_input = self.addresses[INPUT]
        kernels.enqueue_resize(stream.launch, self.spec, len(images), staged.device, network_input)

    def _run(self, enqueue: Callable[[int], None], batch: int) -> None:
        if graph := self.graphs.get((enqueue.__name__, batch)):
            graph.replay()
        else:
            enqueue(batch)

    def _record(self, enqueue: Callable[[int], None], batch: int) -> bool:
        """Return whether there is a graph."""
        if (key := (enqueue.__name__, batch)) in self.graphs:
            return True
        # A plain run comes first: compiling, tuning and allocating cannot happen in a capture.
        enqueue(batch)
        self.stream.synchronize()
        for _ in range(CAPTURE_ATTEMPTS):  # Another thread can spoil a capture by chance.
            try:
                with _undisturbed():
                    if graph := self.capture(batch, partial(enqueue, batch)):
                        self.graphs[key] = graph
                return graph is not None
            except YoloDeployError as error:
                reason = str(error)
        warn_of_no_graph(reason)
        return False

    def _require_open(self) -> None:
        if self._closed:
            raise YoloDeployError("this model is closed.")


def warn_of_no_graph(reason: object) -> None:
    logging.getLogger("yolo_deploy").warning("Running with no CUDA graph: %s", reason)


@contextmanager
def _undisturbed() -> Iterator[None]:
    """A capture is spoilt by a garbage collection that frees GPU memory, and by another capture's
    start in PyTorch, which synchronises the whole device."""
    with _capturing:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


class RawHeadPipeline(Pipeline):
    """For a network that ends at its heads: our kernels follow it, as the plugins would."""

    heads: list[int]
    """The addresses where `enqueue_network` leaves the heads, as FP16 unless the model is FP32.
    A classifier's is its output, and always FP32."""

    def __init__(self, stream: Stream, spec: ModelSpec, batch: int) -> None:
        super().__init__(stream, spec, batch)
        self._decode, self._nms = kernels.DecodeSettings.of(spec), kernels.NmsSettings.of(spec)
        self.heads_are_half = spec.has_postprocess and spec.precision != "fp32"
        if not spec.has_postprocess:
            self.heads = [self.addresses[name] for name in spec.network_outputs]
            return
        with stream.current():
            self._workspace = stream.allocate(kernels.decode_workspace_bytes(batch))
            sizes = kernels.box_table_bytes(batch, self._decode.candidates[0])
            self._candidates = [*map(stream.allocate, sizes)]

    @abstractmethod
    def enqueue_network(self, batch: int) -> None: ...

    def enqueue_model(self, batch: int) -> None:
        self.enqueue_network(batch)
        if self.spec.has_postprocess:
            self.enqueue_postprocess(batch)

    def stages(self, images: Sequence[Image]) -> Stages:
        stages = super().stages(images)
        tail = (
            self.alone(self.enqueue_postprocess, len(images)) if self.spec.has_postprocess else None
        )
        return stages._replace(decode_nms=tail)

    def enqueue_postprocess(self, batch: int) -> None:
        confidence, iou, agnostic = (self.addresses[name] for name in THRESHOLD_INPUTS)
        launch, heads = self.stream.launch, [(at, self.heads_are_half) for at in self.heads]
        kernels.enqueue_decode(
            launch, self._decode, batch, heads, confidence, self._workspace, self._candidates
        )
        tables = [self.addresses[name] for name in BOX_OUTPUTS]
        inputs, (rows,) = [*self._candidates, iou, agnostic], self._decode.candidates
        kernels.enqueue_nms(launch, self._nms, batch, rows, inputs, tables)
