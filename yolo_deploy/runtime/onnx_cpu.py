"""The artifact on ONNX Runtime's CPU kernels: the back end that works everywhere."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from yolo_deploy.graph.artifact import load_artifact, remove_tail
from yolo_deploy.graph.cpu import tune_for_cpu
from yolo_deploy.graph.sparse_tail import tail_alone
from yolo_deploy.media.fitting import network_input
from yolo_deploy.media.images import Image
from yolo_deploy.runtime.backend import Backend, BoxTables, Stages
from yolo_deploy.runtime.sessions import onnxruntime, open_session, threshold_feeds
from yolo_deploy.spec import DETECTION_OUTPUTS, INPUT, ModelSpec, Thresholds


class OnnxCpu(Backend):
    name, device = "onnxruntime", "cpu"

    def __init__(self, path: Path, batch: int) -> None:
        self.version = f"ONNX Runtime {onnxruntime().__version__}"
        self._path, self.batch = path, batch
        model, self.spec = load_artifact(path)
        tune_for_cpu(model)
        self._session = open_session(model)

    def detect(self, images: Sequence[Image], thresholds: Thresholds) -> BoxTables:
        feeds = {INPUT: network_input(images, self.spec), **threshold_feeds(thresholds)}
        tables: BoxTables = self._session.run(DETECTION_OUTPUTS, feeds)
        return tables

    def stages(self, images: Sequence[Image]) -> Stages:
        model, spec = load_artifact(self._path)
        remove_tail(model, spec)
        tune_for_cpu(model)
        prepare = partial(network_input, images, spec)
        network = partial(open_session(model).run, None, {INPUT: prepare()})
        return Stages(prepare, network, partial(CpuTail(spec), network(), spec.thresholds))


class CpuTail:
    """Decode and NMS for FP32 heads that were computed elsewhere."""

    def __init__(self, spec: ModelSpec) -> None:
        self._names, self._session = spec.head_names, open_session(tail_alone(spec), threads=1)

    def __call__(self, heads: Iterable[object], thresholds: Thresholds) -> BoxTables:
        feeds = dict(zip(self._names, heads, strict=True)) | threshold_feeds(thresholds)
        tables: BoxTables = self._session.run(None, feeds)
        return tables
