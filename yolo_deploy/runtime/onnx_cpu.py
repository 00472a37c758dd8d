"""The artifact on ONNX Runtime's CPU kernels: the back end that works everywhere."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from yolo_deploy.graph.artifact import load_artifact, remove_tail
from yolo_deploy.graph.building import heads_alone
from yolo_deploy.graph.cpu import tune_for_cpu
from yolo_deploy.graph.fixed_tail import append_decode_alone
from yolo_deploy.graph.sparse_tail import tail_alone
from yolo_deploy.graph.topology import Array
from yolo_deploy.media.fitting import network_input
from yolo_deploy.media.images import Image
from yolo_deploy.runtime.backend import Backend, Stages, Tables
from yolo_deploy.runtime.sessions import onnxruntime, open_session, threshold_feeds
from yolo_deploy.spec import INPUT, ModelSpec, Thresholds


class OnnxCpu(Backend):
    name, device = "onnxruntime", "cpu"

    def __init__(self, path: Path, batch: int, threads: int | None = None) -> None:
        self.version = f"ONNX Runtime {onnxruntime().__version__}"
        self._path, self.batch = path, batch
        model, self.spec = load_artifact(path)
        tune_for_cpu(model)
        self._session = open_session(model, threads=threads)

    def infer(self, images: Sequence[Image], thresholds: Thresholds) -> Tables:
        feeds = {INPUT: network_input(images, self.spec)}
        feeds |= threshold_feeds(thresholds) if self.spec.heads else {}
        tables: Tables = self._session.run(self.spec.outputs, feeds)
        return tables

    def stages(self, images: Sequence[Image]) -> Stages:
        model, spec = load_artifact(self._path)
        remove_tail(model, spec)
        tune_for_cpu(model)
        prepare = partial(network_input, images, spec)
        network = partial(open_session(model).run, None, {INPUT: prepare()})
        tail = partial(CpuTail(spec), network(), spec.thresholds) if spec.heads else None
        return Stages(prepare, network, tail)


class HeadsCpu(Backend):
    """Any function from pixels to raw heads, between our fitting and our decode and NMS."""

    name = version = "source"
    device = "cpu"

    def __init__(self, heads: Callable[[Array], list[Array]], spec: ModelSpec, batch: int) -> None:
        self._heads, self.spec, self.batch = heads, spec, batch
        self._tail = CpuTail(spec) if spec.heads else None

    def infer(self, images: Sequence[Image], thresholds: Thresholds) -> Tables:
        heads = self._heads(network_input(images, self.spec))
        return self._tail(heads, thresholds) if self._tail else heads

    def stages(self, images: Sequence[Image]) -> Stages:
        prepare = partial(network_input, images, self.spec)
        network = partial(self._heads, prepare())
        tail = partial(self._tail, network(), self.spec.thresholds) if self._tail else None
        return Stages(prepare, network, tail)


class CpuTail:
    """Decode and NMS for FP32 heads that were computed elsewhere."""

    def __init__(self, spec: ModelSpec) -> None:
        self._names, self._session = spec.head_names, open_session(tail_alone(spec), threads=1)

    def __call__(self, heads: Iterable[object], thresholds: Thresholds) -> Tables:
        feeds = dict(zip(self._names, heads, strict=True)) | threshold_feeds(thresholds)
        tables: Tables = self._session.run(None, feeds)
        return tables


def decode_every_box(heads: Iterable[Array], spec: ModelSpec) -> tuple[Array, Array]:
    """Corners as [batch, box, 4] and scores as [batch, box, class], with no threshold or NMS."""
    append_decode_alone(model := heads_alone(spec), spec)
    feeds = dict(zip(spec.head_names, heads, strict=True))
    boxes, scores = open_session(model, threads=1).run(None, feeds)
    return boxes, scores
