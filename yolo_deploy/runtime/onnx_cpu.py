"""The artifact on ONNX Runtime's CPU kernels: the back end that works everywhere."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from yolo_deploy.graph.stored import StoredModel
from yolo_deploy.media.fitting import network_input
from yolo_deploy.media.images import Image
from yolo_deploy.runtime.backend import Backend, Stages, Tables
from yolo_deploy.runtime.cpu_streams import CpuStreams, allowed_cores
from yolo_deploy.runtime.sessions import (
    onnxruntime,
    open_serialized,
    open_session,
    runtime_errors,
    threshold_feeds,
)
from yolo_deploy.spec import INPUT, Thresholds


class OnnxCpu(Backend):
    name, device = "onnxruntime", "cpu"

    def __init__(self, path: Path, batch: int, threads: int | None = None) -> None:
        self.version = f"ONNX Runtime {onnxruntime().__version__}"
        self._path, self.batch, self._streams = path, batch, CpuStreams(batch, threads)
        # Each stream's own thread works too, beside those that the session shares out.
        others = self._streams.count - 1
        self._threads = (threads or allowed_cores()) - others if others else threads
        self.spec = (stored := StoredModel(path)).spec
        content = stored.cpu_form()
        del stored  # The runtime is about to make two more copies of the weights.
        with runtime_errors():
            self._session = open_serialized(content, self.spec.precision == "int8", self._threads)

    def infer(self, images: Sequence[Image], thresholds: Thresholds) -> Tables:
        feeds = threshold_feeds(thresholds) if self.spec.heads else {}

        def one(image: Image) -> Tables:
            pixels = {INPUT: network_input([image], self.spec)}
            tables: Tables = self._session.run(self.spec.outputs, feeds | pixels)
            return tables

        return self._streams.run(one, images)

    def stages(self, images: Sequence[Image]) -> Stages:
        # The graph libraries take longer to import than all the rest of a first detection.
        from yolo_deploy.graph.artifact import load_artifact, remove_tail
        from yolo_deploy.graph.cpu import tune_for_cpu
        from yolo_deploy.runtime.heads_cpu import CpuTail

        model, spec = load_artifact(self._path)
        remove_tail(model, spec)
        tune_for_cpu(model)
        session, tail = open_session(model, threads=self._threads), spec.heads and CpuTail(spec)
        return self._streams.stages(
            images,
            lambda image: network_input([image], spec),
            lambda pixels: session.run(None, {INPUT: pixels}),
            partial(tail, thresholds=spec.thresholds) if tail else None,
        )

    def close(self) -> None:
        self._streams.close()
