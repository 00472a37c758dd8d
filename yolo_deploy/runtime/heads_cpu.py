"""Our fitting, decode and NMS on the CPU, around a network that runs elsewhere."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from yolo_deploy.graph.artifact import load_fp32_network
from yolo_deploy.graph.building import heads_alone
from yolo_deploy.graph.fixed_tail import append_decode_alone
from yolo_deploy.graph.mish import algebraic_mish
from yolo_deploy.graph.sparse_tail import tail_alone
from yolo_deploy.graph.topology import Array
from yolo_deploy.media.fitting import network_input
from yolo_deploy.media.images import Image
from yolo_deploy.runtime.backend import Backend, Stages, Tables
from yolo_deploy.runtime.sessions import open_session, threshold_feeds
from yolo_deploy.spec import INPUT, ModelSpec, Thresholds


class HeadsCpu(Backend):
    """Any function from pixels to raw heads, between our fitting and our decode and NMS."""

    name = version = "source"
    device = "cpu"

    def __init__(self, heads: Callable[[Array], list[Array]], spec: ModelSpec, batch: int) -> None:
        self.heads, self.spec, self.batch = heads, spec, batch
        self._tail = CpuTail(spec) if spec.heads else None

    def infer(self, images: Sequence[Image], thresholds: Thresholds) -> Tables:
        heads = self.heads(network_input(images, self.spec))
        return self._tail(heads, thresholds) if self._tail else heads

    def stages(self, images: Sequence[Image]) -> Stages:
        prepare = partial(network_input, images, self.spec)
        network = partial(self.heads, prepare())
        tail = partial(self._tail, network(), self.spec.thresholds) if self._tail else None
        return Stages(prepare, network, tail)


class CpuTail:
    """Decode and NMS for FP32 heads that were computed elsewhere."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self._session = spec, open_session(tail_alone(spec), threads=1)

    def __call__(self, heads: Iterable[object], thresholds: Thresholds) -> Tables:
        feeds = dict(zip(self._spec.head_names, heads, strict=True))
        feeds |= threshold_feeds(thresholds, self._spec)
        tables: Tables = self._session.run(None, feeds)
        return tables


def decode_every_box(heads: Iterable[Array], spec: ModelSpec) -> tuple[Array, Array]:
    """Corners as [batch, box, 4] and scores as [batch, box, class], with no threshold or NMS."""
    append_decode_alone(model := heads_alone(spec), spec)
    feeds = dict(zip(spec.head_names, heads, strict=True))
    boxes, scores = open_session(model, threads=1).run(None, feeds)
    return boxes, scores


def as_written(artifact: Path) -> HeadsCpu:
    """An INT8 file's own Q/DQ nodes, simulated in FP32: the arithmetic that TensorRT is given."""
    model, spec = load_fp32_network(artifact)
    algebraic_mish(model)
    session = open_session(model)
    return HeadsCpu(lambda pixels: session.run(None, {INPUT: pixels}), spec, 1)
