from functools import cache

import pytest

import yolo_deploy as yd
from tests.support.gpu_backends import (
    DETECTOR,
    NO_PLUGINS,
    ONNXRUNTIME,
    PLUGINS,
    TORCH,
    task_source,
)
from yolo_deploy.backends.base import RunOptions
from yolo_deploy.backends.registry import open_runner
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.graph.artifact import load_artifact
from yolo_deploy.importers.loading import load_source


@pytest.fixture(params=[TORCH, ONNXRUNTIME, PLUGINS, NO_PLUGINS])
def start(request, tmp_path_factory):
    """start(onnx, batch) opens an exported file on each of the GPU back ends in turn."""

    @cache
    def engine(onnx, batch):
        options = {"plugins": request.param == "plugins", "fixed_thresholds": False}
        output = tmp_path_factory.mktemp("engine") / "a.engine"
        return yd.build(onnx, batch=batch, output=output, **options)

    def model(onnx, batch):
        if request.param == "torch":
            spec, cfg = load_artifact(onnx)[1], onnx.with_suffix(".cfg")
            source = load_source(cfg) if cfg.exists() else task_source(spec.name)
            source.spec = spec
            return open_runner(source, RunOptions("torch", "cuda", batch, precision=spec.precision))
        return onnx if request.param == "onnxruntime" else engine(onnx, batch)

    def start(onnx, batch=1, predictor=DETECTOR):
        try:
            return predictor(model(onnx, batch), device="cuda", batch=batch)
        except UnavailableError as error:
            pytest.skip(str(error))

    return start
