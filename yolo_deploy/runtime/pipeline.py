"""Upload, resize, network, decode, NMS and download as one CUDA graph, whoever runs the network."""

import ctypes
import gc
import math
import threading
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate

import numpy as np

from yolo_deploy.errors import YoloDeployError
from yolo_deploy.gpu import kernels
from yolo_deploy.gpu.parameters import CANDIDATES, Frame
from yolo_deploy.gpu.stream import Graph, Stream
from yolo_deploy.media.device_images import DeviceImage
from yolo_deploy.media.fitting import Placement, visible_part
from yolo_deploy.media.images import Image
from yolo_deploy.runtime.backend import Backend, Stages, Tables
from yolo_deploy.spec import (
    CLASSIFIER_OUTPUT,
    DETECTION_OUTPUTS,
    INPUT,
    THRESHOLD_INPUTS,
    ModelSpec,
    Thresholds,
    detection_layouts,
)

Addresses = dict[str, int]
"""Device memory by the name of the artifact's input or output."""

ALIGNMENT = 256  # TensorRT's requirement for every tensor.
MAX_GRAPHS = 64
_capturing = threading.Lock()


def _aligned_offsets(sizes: Sequence[int]) -> list[int]:
    """Where each part starts, and lastly where they all end."""
    return [0, *accumulate(size + -size % ALIGNMENT for size in sizes)]


def _upload_size(size: int) -> int:
    """A graph's copy has a fixed size. Rounding up by 1/8 at most lets near sizes share one."""
    return size + -size % (1 << max(size.bit_length() - 4, 0))


def describe_frame(place: Placement, address: int, strides: Sequence[int]) -> Frame:
    # OpenCV inverts the scale that it is given, which can differ in the last bit.
    steps = 1 / (place.fitted_width / place.width), 1 / (place.fitted_height / place.height)
    return Frame(address, None, *strides, *place, *steps)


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


class Pipeline(Backend):
    """The upload holds thresholds, frame geometry and pixels, so no graph depends on them."""

    def __init__(self, stream: Stream, spec: ModelSpec, batch: int) -> None:
        self.stream, self.spec, self.batch = stream, spec, batch
        self.device, self.gpu = f"cuda:{stream.ordinal}", stream.device_name
        *self._thresholds_at, self._frames_at, self._pixels_at = _aligned_offsets(
            [4 * batch] * len(THRESHOLD_INPUTS) + [ctypes.sizeof(Frame) * batch]
        )
        probabilities = [("float32", (len(spec.labels),))]
        self._tables = detection_layouts(spec.max_detections) if spec.heads else probabilities
        *self._tables_at, table_bytes = _aligned_offsets(
            [4 * batch * math.prod(sides) for _, sides in self._tables]
        )
        with stream.current():
            self._staging = stream.mirror(self._pixels_at)
            self._results = stream.mirror(table_bytes)
            self.images = stream.allocate(4 * batch * spec.channels * spec.height * spec.width)
        self._graphs: dict[Hashable, Graph] = {}
        self._lock = threading.Lock()
        self._closed = False

    @abstractmethod
    def enqueue_model(self, batch: int, addresses: Addresses) -> None:
        """From the network's input to the artifact's outputs."""

    def enqueue_network(self, batch: int, addresses: Addresses) -> None:
        """As little more than the network as this back end can run."""
        self.enqueue_model(batch, addresses)

    def capture(self, batch: int, enqueue: Callable[[], None]) -> Graph:
        return self.stream.capture(enqueue)

    def release_network(self) -> None:
        """Drop whatever uses the stream or its memory."""

    def infer(self, images: Sequence[Image | DeviceImage], thresholds: Thresholds) -> Tables:
        batch = len(images)
        with self._turn():
            size = self._stage(images, thresholds)
            self._run(self._graph(batch, size, lambda: self._enqueue(batch, size)))
            return self._read_tables(batch)

    infer_from_device = infer

    def stages(self, images: Sequence[Image]) -> Stages:
        batch = len(images)
        self.infer(images, self.spec.thresholds)

        def prepare() -> None:
            with self._turn():
                size = self._stage(images, self.spec.thresholds)
                enqueue = partial(self._enqueue_resize, batch, size)
                self._run(self._graph(batch, ("prepare", size), enqueue))

        return Stages(prepare, self.alone(batch, self.enqueue_network), None)

    def alone(self, batch: int, enqueue: Callable[[int, Addresses], None]) -> Callable[[], None]:
        def run() -> None:
            with self._turn():
                part = enqueue.__name__
                self._run(self._graph(batch, part, lambda: enqueue(batch, self._addresses())))

        return run

    def close(self) -> None:
        with self._lock, self.stream.current():
            self._closed = True
            self.drop_graphs()
            self.release_network()
            self.stream.close()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock, self.stream.current():
            if self._closed:
                raise YoloDeployError("this model is closed.")
            yield

    def _stage(self, images: Sequence[Image | DeviceImage], thresholds: Thresholds) -> int:
        """Fill the pinned buffer, and return how much of it to upload."""
        images = [visible_part(image, self.spec) for image in images]
        sizes = (0 if isinstance(image, DeviceImage) else image.size for image in images)
        *starts, end = accumulate(sizes, initial=self._pixels_at)
        size = _upload_size(end)
        if size > len(self._staging.host):
            # Allocated first, so that a frame too large for memory leaves a working pipeline.
            old, self._staging = self._staging, self.stream.mirror(size)
            self.drop_graphs()
            self.stream.free(old)
        host = self._staging.host
        for at, value in zip(self._thresholds_at, thresholds.as_inputs().values(), strict=True):
            host[at : at + 4 * len(images)].view(np.float32).fill(value)
        frames = (Frame * len(images)).from_address(host.ctypes.data + self._frames_at)
        for index, (image, start) in enumerate(zip(images, starts, strict=True)):
            if isinstance(image, DeviceImage):
                address, strides = image.address, image.strides
                self.stream.require_readable(address)
                self.stream.wait_for(image.stream)
            else:
                address, strides = self._staging.device + start, (3 * image.shape[1], 3, 1)
                host[start : start + image.size].reshape(image.shape)[...] = image
            frames[index] = describe_frame(Placement.of(image, self.spec), address, strides)
        return size

    def _addresses(self) -> Addresses:
        thresholds = (self._staging.device + at for at in self._thresholds_at)
        tables = (self._results.device + at for at in self._tables_at)
        names = (INPUT, *THRESHOLD_INPUTS, *self.spec.outputs)
        return dict(zip(names, (self.images, *thresholds, *tables), strict=True))

    def _enqueue(self, batch: int, upload_size: int) -> None:
        self._enqueue_resize(batch, upload_size)
        self.enqueue_model(batch, self._addresses())
        self.stream.download(self._results, len(self._results.host))

    def _enqueue_resize(self, batch: int, upload_size: int) -> None:
        stream, staged = self.stream, self._staging.device
        stream.upload(self._staging, upload_size)
        frames = staged + self._frames_at
        kernels.enqueue_resize(stream.launch, self.spec, batch, frames, self.images)

    def _graph(self, batch: int, part: Hashable, enqueue: Callable[[], None]) -> Graph:
        if (graph := self._graphs.pop((batch, part), None)) is None:
            # A plain run first: compiling, tuning and allocating cannot happen during a capture.
            self._run(Graph(enqueue))
            with _undisturbed():
                graph = self.capture(batch, enqueue)
        self._graphs[batch, part] = graph
        if len(self._graphs) > MAX_GRAPHS:
            self._graphs.pop(next(iter(self._graphs))).destroy()
        return graph

    def _run(self, graph: Graph) -> None:
        graph.replay()
        self.stream.synchronize()

    def drop_graphs(self) -> None:
        while self._graphs:
            self._graphs.popitem()[1].destroy()

    def _read_tables(self, batch: int) -> Tables:
        return [
            np.ndarray((batch, *sides), dtype, self._results.host, at).copy()
            for (dtype, sides), at in zip(self._tables, self._tables_at, strict=True)
        ]


class RawHeadPipeline(Pipeline):
    """For a network that ends at its heads: our kernels follow it, as the plugins would."""

    heads: list[int]
    """The addresses where `enqueue_network` leaves the heads, as FP16 unless the model is FP32.
    A classifier's is its output, and always FP32."""

    def __init__(self, stream: Stream, spec: ModelSpec, batch: int) -> None:
        super().__init__(stream, spec, batch)
        self._decode, self._nms = kernels.DecodeSettings.of(spec), kernels.NmsSettings.of(spec)
        self.heads_are_half = bool(spec.heads) and spec.precision != "fp32"
        if not spec.heads:
            self.heads = [self._addresses()[CLASSIFIER_OUTPUT]]
            return
        with stream.current():
            self._workspace = stream.allocate(kernels.decode_workspace_bytes(batch))
            self._candidates = [*map(stream.allocate, kernels.box_table_bytes(batch, CANDIDATES))]

    @abstractmethod
    def enqueue_network(self, batch: int, addresses: Addresses) -> None: ...

    def enqueue_model(self, batch: int, addresses: Addresses) -> None:
        self.enqueue_network(batch, addresses)
        if self.spec.heads:
            self.enqueue_tail(batch, addresses)

    def stages(self, images: Sequence[Image]) -> Stages:
        tail = self.alone(len(images), self.enqueue_tail) if self.spec.heads else None
        return super().stages(images)._replace(decode_nms=tail)

    def enqueue_tail(self, batch: int, addresses: Addresses) -> None:
        confidence, iou, agnostic = (addresses[name] for name in THRESHOLD_INPUTS)
        launch, heads = self.stream.launch, [(at, self.heads_are_half) for at in self.heads]
        kernels.enqueue_decode(
            launch, self._decode, batch, heads, confidence, self._workspace, self._candidates
        )
        tables = [addresses[name] for name in DETECTION_OUTPUTS]
        kernels.enqueue_nms(launch, self._nms, batch, [*self._candidates, iou, agnostic], tables)
