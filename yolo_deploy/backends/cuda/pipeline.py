"""The GPU inference pipeline: upload, resize, network, decode, NMS and download.

Each GPU back end subclasses it, and supplies the step that runs the network.

The network with its decode, NMS and masks is one CUDA graph, which reads and writes fixed
addresses. The steps around it are double-buffered, so that a batch can be staged and uploaded while
the one before it runs.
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
from yolo_deploy.backends.cuda.masks import MaskBuffer, MaskCropper
from yolo_deploy.backends.cuda.staging import Staging
from yolo_deploy.backends.cuda.stream import Graph, HostDeviceBuffer, Stream
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import (
    INPUT,
    THRESHOLD_INPUTS,
    ModelSpec,
    Output,
    Thresholds,
    task_of,
)
from yolo_deploy.io.images.device import DeviceImage
from yolo_deploy.io.images.reading import Image

Images = Sequence[Image | DeviceImage]

ALIGNMENT = 256  # TensorRT's requirement for every tensor.
CUDA_GRAPH_BATCH_LIMIT = 8
"""A CUDA graph is captured for each batch size up to this, and for the maximum batch size. At the
sizes between, the GPU's compute time hides the overhead of launching the kernels one by one."""
CAPTURE_ATTEMPTS = 3
_capture_lock = threading.Lock()


@dataclass
class _PendingBatch:
    """A submitted batch. It holds its images, because the GPU reads device images in place."""

    images: Images
    has_outputs: bool
    outputs: Outputs = field(default_factory=dict)


@dataclass
class _Buffers:
    """One of the two sets of buffers, and the batch that is using it."""

    staging: Staging
    outputs: HostDeviceBuffer
    masks: MaskBuffer | None
    done: int
    """A CUDA event that is recorded after the outputs are downloaded."""
    pending: _PendingBatch | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Pipeline(Runner):
    """A runner on a GPU. A subclass runs the network, and ends its constructor with `warm_up`."""

    def __init__(
        self, stream: Stream, spec: ModelSpec, batch: int, outputs: Sequence[Output] | None = None
    ) -> None:
        """Allocate the buffers. `outputs` overrides `spec.outputs` for a spec with no labels."""
        self.stream, self.spec, self.batch = stream, spec.with_fixed_rows(), batch
        self.device, self.gpu = f"cuda:{stream.device.ordinal}", stream.device.name
        stream.device.load_kernels()
        self._outputs = [*(outputs or spec.outputs)]
        """The outputs that are downloaded, which share one buffer."""
        self._upload_stream = Stream(stream.device)
        with stream.current():
            values = batch * spec.channels * spec.height * spec.width
            self.addresses = {INPUT: stream.allocate(4 * values)}
            """The device address of each of the model's inputs and outputs, by name."""
            stream.fill(self.addresses[INPUT], 0, values)
            self.addresses |= {name: stream.allocate(4 * batch) for name in THRESHOLD_INPUTS}
            self.masks = None
            if prototypes := task_of(spec).prototypes(spec):
                self.masks = MaskCropper(stream, spec, batch, prototypes)
                self.addresses[prototypes.name] = stream.allocate(_size_of(prototypes, batch))
                self._outputs = [o for o in self._outputs if o.name != prototypes.name]
                self._outputs += self.masks.outputs
            sizes = (_size_of(output, batch) for output in self._outputs)
            *self._output_offsets, size = accumulate(sizes, initial=0)
            first_output = stream.allocate(size)
            addresses = (first_output + offset for offset in self._output_offsets)
            self.addresses |= zip((o.name for o in self._outputs), addresses, strict=True)
            self._buffers = [
                _Buffers(
                    Staging(stream, spec, batch),
                    stream.allocate_host_device(size, first_output),
                    MaskBuffer(self.masks) if self.masks else None,
                    event,
                )
                for event in (stream.create_event(), stream.create_event())
            ]
        self._next_buffers = cycle(self._buffers)
        self._thresholds: Thresholds | None = None
        self.graphs: dict[tuple[str, int], Graph] = {}
        """The CUDA graphs, by the name of the method that was captured and the batch size."""
        self._enqueue_lock = threading.Lock()
        self._closed = False

    @abstractmethod
    def enqueue_model(self, batch: int) -> None:
        """Queue the work from the network's input to the model's outputs."""

    def enqueue_network(self, batch: int) -> None:
        """Queue the network alone, or the whole model if this back end cannot separate them."""
        self.enqueue_model(batch)

    def capture(self, batch: int, enqueue: Callable[[], None]) -> Graph | None:
        """Capture the work as a CUDA graph, or return None if it can never be captured.

        After a YoloDeployError the capture is tried again.
        """
        return self.stream.capture(enqueue)

    def release_network(self) -> None:
        """Release the back end's objects that use the stream or its memory."""

    def warm_up(self) -> None:
        """Capture every graph now.

        During a capture, CUDA refuses to let any other thread of the application synchronise the
        device, so no capture may happen once inference has started.
        """
        try:
            with self.stream.current():
                self._set_thresholds(self.spec.thresholds)
                for batch in sorted(
                    {*range(1, min(self.batch, CUDA_GRAPH_BATCH_LIMIT) + 1), self.batch}
                ):
                    if not self._ensure_graph(self._whole_run, batch):
                        break
        except BaseException:
            with suppress(YoloDeployError):  # It would only hide the cause.
                self.close()
            raise

    def infer(self, images: Images, thresholds: Thresholds) -> Outputs:
        return self.submit(images, thresholds)()

    def submit(self, images: Images, thresholds: Thresholds) -> Callable[[], Outputs]:
        return self._submit(images, thresholds, self._whole_run)

    @property
    def _whole_run(self) -> Callable[[int], None]:
        """The method that queues all the work between the resize and the download."""
        return self._enqueue_model_and_masks if self.masks else self.enqueue_model

    def _enqueue_model_and_masks(self, batch: int) -> None:
        assert self.masks is not None
        self.enqueue_model(batch)
        self.masks.enqueue(batch, self.addresses)

    def stages(self, images: Sequence[Image]) -> Stages:
        self.infer(images, self.spec.thresholds)
        return Stages(
            lambda: self._submit(images, self.spec.thresholds, None)(),
            self._isolated_stage(self.enqueue_network, len(images)),
            None,
        )

    def _isolated_stage(self, enqueue: Callable[[int], None], batch: int) -> Callable[[], None]:
        """Return a function that runs one stage on the last batch's data, and waits for it."""
        with self._enqueue_lock, self.stream.current():
            self._ensure_graph(enqueue, batch)

        def run() -> None:
            with self._enqueue_lock, self.stream.current():
                self._require_open()
                self._run(enqueue, batch)
                self.stream.synchronize()

        return run

    def close(self) -> None:
        with ExitStack() as stack:
            for lock in (*(buffers.lock for buffers in self._buffers), self._enqueue_lock):
                stack.enter_context(lock)
            if self._closed:
                return
            stack.enter_context(self.stream.current())
            # Nothing is freed until the GPU is idle. After a CUDA error it is idle too, so the
            # error is ignored.
            with suppress(YoloDeployError):
                self.stream.synchronize()
                for buffers in self._buffers:
                    self._collect(buffers)
            self._closed = True
            # These run in the reverse order, even if one of them fails.
            stack.callback(self.stream.close)
            stack.callback(self._upload_stream.close)
            stack.callback(self.release_network)
            while self.graphs:
                stack.callback(self.graphs.popitem()[1].destroy)

    def _submit(
        self, images: Images, thresholds: Thresholds, enqueue: Callable[[int], None] | None
    ) -> Callable[[], Outputs]:
        """Queue a batch. With no `enqueue`, it is only uploaded and resized."""
        buffers, pending = next(self._next_buffers), _PendingBatch(images, enqueue is not None)
        with buffers.lock, self.stream.current():
            self._require_open()
            self._collect(buffers)
            size = buffers.staging.fill(images)
            with self._enqueue_lock:
                try:
                    self._set_thresholds(thresholds)
                    self._upload_and_resize(images, buffers.staging.buffer, size)
                    if enqueue:
                        if buffers.masks:
                            buffers.masks.select(images, thresholds.max_det)
                        self._run(enqueue, len(images))
                        self.stream.download(buffers.outputs, len(buffers.outputs.host))
                    self.stream.record(buffers.done)
                    buffers.pending = pending
                except BaseException:
                    # What was queued still reads the buffers, which the next batch will rewrite.
                    self._upload_stream.synchronize()
                    self.stream.synchronize()
                    raise

        def wait() -> Outputs:
            with buffers.lock:
                if buffers.pending is pending:
                    self._require_open()
                    with self.stream.current():
                        self._collect(buffers)
            return pending.outputs

        return wait

    def _collect(self, buffers: _Buffers) -> None:
        """Wait for the batch that is using these buffers, if any, and copy out its outputs."""
        if pending := buffers.pending:
            call("cuEventSynchronize", buffers.done)
            if pending.has_outputs:
                pending.outputs = self._copy_outputs(buffers, len(pending.images))
            buffers.pending = None

    def _copy_outputs(self, buffers: _Buffers, batch: int) -> Outputs:
        host = buffers.outputs.host
        outputs = {
            output.name: np.ndarray((batch, *output.shape), output.dtype, host, offset).copy()
            for output, offset in zip(self._outputs, self._output_offsets, strict=True)
        }
        if buffers.masks:
            buffers.masks.add_logits(outputs)
        return outputs

    def _set_thresholds(self, thresholds: Thresholds) -> None:
        if thresholds != self._thresholds:
            self._thresholds = None  # If the loop is interrupted, the next call starts again.
            for name, value in thresholds.as_inputs().items():
                self.stream.fill(self.addresses[name], value, self.batch)
            self._thresholds = thresholds

    def _upload_and_resize(self, images: Images, staged: HostDeviceBuffer, size: int) -> None:
        stream = self.stream
        self._upload_stream.upload(staged, size)
        for image in images:
            if isinstance(image, DeviceImage):
                stream.require_readable(image.address)
                stream.wait_for(image.stream)
        stream.wait_for(self._upload_stream.handle)
        network_input = self.addresses[INPUT]
        kernels.enqueue_resize(stream.launch, self.spec, len(images), staged.device, network_input)

    def _run(self, enqueue: Callable[[int], None], batch: int) -> None:
        """Replay the graph of this work if there is one, and otherwise queue it directly."""
        if graph := self.graphs.get((enqueue.__name__, batch)):
            graph.replay()
        else:
            enqueue(batch)

    def _ensure_graph(self, enqueue: Callable[[int], None], batch: int) -> bool:
        """Capture the work unless that has been done, and return whether it has a graph."""
        if (key := (enqueue.__name__, batch)) in self.graphs:
            return True
        # An uncaptured run comes first: compiling, tuning and allocating cannot happen in a
        # capture.
        enqueue(batch)
        self.stream.synchronize()
        for _ in range(CAPTURE_ATTEMPTS):  # Another thread can spoil a capture by chance.
            try:
                with _exclusive_capture():
                    if graph := self.capture(batch, partial(enqueue, batch)):
                        self.graphs[key] = graph
                return graph is not None
            except YoloDeployError as error:
                reason = str(error)
        warn_no_cuda_graph(reason)
        return False

    def _require_open(self) -> None:
        if self._closed:
            raise YoloDeployError("this model is closed.")


def _size_of(output: Output, batch: int) -> int:
    """Return the bytes that an output takes, with the padding that aligns the next."""
    size = batch * math.prod(output.shape) * np.dtype(output.dtype).itemsize
    return size + -size % ALIGNMENT


def warn_no_cuda_graph(reason: object) -> None:
    logging.getLogger("yolo_deploy").warning("Running with no CUDA graph: %s", reason)


@contextmanager
def _exclusive_capture() -> Iterator[None]:
    """Hold off garbage collection and other captures, either of which can invalidate a capture.

    Garbage collection may free GPU memory, and PyTorch synchronises the device as it starts a
    capture.
    """
    with _capture_lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()
