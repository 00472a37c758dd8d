"""Our fitting, decode and NMS on the CPU, around a network that runs elsewhere."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from yolo_deploy.backends.base import Outputs, Runner, Stages
from yolo_deploy.core.spec import INPUT, ModelSpec, Thresholds
from yolo_deploy.graph.artifact import load_fp32_network
from yolo_deploy.graph.builder import model_of_heads
from yolo_deploy.graph.passes.mish import algebraic_mish
from yolo_deploy.graph.postprocess.dynamic import postprocess_model
from yolo_deploy.graph.postprocess.static import append_decode
from yolo_deploy.graph.sessions import open_session, threshold_feeds
from yolo_deploy.graph.topology import Array
from yolo_deploy.io.images.preprocessing import network_input
from yolo_deploy.io.images.reading import Image


class ReferenceRunner(Runner):
    """Any function from pixels to raw heads, between our fitting and our decode and NMS."""

    name = version = "source"
    device = "cpu"

    def __init__(self, heads: Callable[[Array], list[Array]], spec: ModelSpec, batch: int) -> None:
        self.heads, self.spec, self.batch = heads, spec, batch
        self._tail = CpuPostprocessor(spec) if spec.heads else None

    def infer(self, images: Sequence[Image], thresholds: Thresholds) -> Outputs:
        heads = self.heads(network_input(images, self.spec))
        return self._tail(heads, thresholds) if self._tail else heads

    def stages(self, images: Sequence[Image]) -> Stages:
        prepare = partial(network_input, images, self.spec)
        network = partial(self.heads, prepare())
        tail = partial(self._tail, network(), self.spec.thresholds) if self._tail else None
        return Stages(prepare, network, tail)


class CpuPostprocessor:
    """Decode and NMS for FP32 heads that were computed elsewhere."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self._session = spec, open_session(postprocess_model(spec), threads=1)

    def __call__(self, heads: Iterable[object], thresholds: Thresholds) -> Outputs:
        feeds = dict(zip(self._spec.head_names, heads, strict=True))
        feeds |= threshold_feeds(thresholds, self._spec)
        tables: Outputs = self._session.run(None, feeds)
        return tables


def decode_every_box(heads: Iterable[Array], spec: ModelSpec) -> tuple[Array, Array]:
    """Corners as [batch, box, 4] and scores as [batch, box, class], with no threshold or NMS."""
    append_decode(model := model_of_heads(spec), spec)
    feeds = dict(zip(spec.head_names, heads, strict=True))
    boxes, scores = open_session(model, threads=1).run(None, feeds)
    return boxes, scores


def as_written(artifact: Path) -> ReferenceRunner:
    """An INT8 file's own Q/DQ nodes, simulated in FP32: the arithmetic that TensorRT is given."""
    model, spec = load_fp32_network(artifact)
    algebraic_mish(model)
    session = open_session(model)
    return ReferenceRunner(lambda pixels: session.run(None, {INPUT: pixels}), spec, 1)
