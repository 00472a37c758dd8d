"""Run an exported file, with its post-processing, on ONNX Runtime's CPU kernels."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from yolo_deploy.backends.base import Outputs, Probes, Runner, RunOptions, Stages
from yolo_deploy.backends.common.cpu_streams import CpuStreams
from yolo_deploy.core.cpu import allowed_cores
from yolo_deploy.core.spec import INPUT, ModelSpec, Thresholds
from yolo_deploy.graph.metadata import OnnxMetadata
from yolo_deploy.graph.sessions import (
    onnxruntime,
    open_serialized,
    open_session,
    runtime_errors,
    threshold_feeds,
)
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.reading import Image


class OnnxCpuRunner(Runner):
    name = "onnxruntime"

    def __init__(self, path: Path, options: RunOptions) -> None:
        batch, threads, max_det = options.batch or 1, options.threads, options.max_det
        self.version = f"ONNX Runtime {onnxruntime().__version__}"
        self._path, self.batch, self._threads = path, batch, threads
        self.spec = (metadata := OnnxMetadata(path)).spec
        if needs_more_rows := (max_det or 0) > self.spec.max_boxes:
            self.spec = self.spec.with_capacity(max_det)
        content = (not needs_more_rows and metadata.cpu_form()) or _optimized_graph(path, self.spec)
        del metadata  # The runtime is about to make two more copies of the weights.

        self._output_names = self.spec.output_names
        is_int8 = self.spec.precision == "int8"

        def open_model(streams: int) -> Any:
            with runtime_errors():
                return open_serialized(content, is_int8, _session_threads(streams, threads))

        self._streams = CpuStreams(batch, threads, open_model)

    def infer(self, images: Sequence[Image], thresholds: Thresholds) -> Outputs:
        feeds, names = threshold_feeds(thresholds, self.spec), self._output_names

        def infer_one(session: Any, image: Image) -> Outputs:
            pixels = {INPUT: preprocess([image], self.spec)}
            return dict(zip(names, session.run(names, feeds | pixels), strict=True))

        return self._streams.run(infer_one, images)

    def stages(self, images: Sequence[Image]) -> Stages:
        # The graph libraries take longer to import than loading a model and running its first
        # detection.
        from yolo_deploy.graph.artifact import load_artifact, remove_postprocess
        from yolo_deploy.graph.passes.cpu import tune_for_cpu
        from yolo_deploy.graph.postprocess.standalone import CpuPostprocessor

        model, spec = load_artifact(self._path)
        remove_postprocess(model, spec)
        tune_for_cpu(model)
        session = open_session(model, threads=_session_threads(self._streams.count, self._threads))
        postprocess = spec.has_postprocess and CpuPostprocessor(spec)
        return self._streams.stages(
            images,
            lambda image: preprocess([image], spec),
            lambda pixels: session.run(None, {INPUT: pixels}),
            partial(postprocess, thresholds=spec.thresholds) if postprocess else None,
        )

    def probes(self, onnx: Path | None) -> Probes:
        return fp32_probes(self._path, self.spec)

    def close(self) -> None:
        self._streams.close()


def fp32_probes(path: Path, spec: ModelSpec) -> Probes:
    """Return probes that run an exported file's network on the CPU, with FP32 arithmetic."""
    from yolo_deploy.importers.source import ArtifactSource

    source = ArtifactSource(path, spec)
    return Probes(source.heads, source.layers)


def _session_threads(streams: int, threads: int | None) -> int | None:
    """Return the session's thread count, less one for each extra stream's calling thread."""
    return (threads or allowed_cores()) - (streams - 1) if streams > 1 else threads


def _optimized_graph(path: Path, spec: ModelSpec) -> bytes:
    """Return the file's graph, optimized for a CPU and with the outputs that `spec` asks for."""
    from yolo_deploy.graph.artifact import load_artifact, remove_postprocess, serialize
    from yolo_deploy.graph.passes.cpu import tune_for_cpu
    from yolo_deploy.graph.postprocess.dynamic import append_dynamic_postprocess

    model, stored_spec = load_artifact(path)
    if spec != stored_spec:
        remove_postprocess(model, stored_spec)
        append_dynamic_postprocess(model, spec)
    tune_for_cpu(model)
    return serialize(model)
