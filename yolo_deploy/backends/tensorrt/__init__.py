"""The TensorRT back end. It runs an engine, or builds and caches one for an ONNX file."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from yolo_deploy.backends.base import Backend, Check, Runner, RunOptions
from yolo_deploy.backends.registry import is_engine
from yolo_deploy.io.files import write_atomically

if TYPE_CHECKING:
    from yolo_deploy.backends.common.diagnostics import SampleModel


class TensorRtBackend(Backend):
    name = "tensorrt"
    devices = ("cuda",)
    formats = ("onnx", "engine")
    priority = 30

    def require(self, options: RunOptions) -> None:
        from yolo_deploy.backends.cuda.device import open_device
        from yolo_deploy.backends.tensorrt.library import installed_tensorrts

        open_device(options.gpu or 0)
        installed_tensorrts()

    def open(self, model: Path, options: RunOptions) -> Runner:
        from yolo_deploy.backends.tensorrt.runner import TensorRtRunner

        if is_engine(model):
            return TensorRtRunner(model.read_bytes(), model, options)
        from yolo_deploy.backends.tensorrt.engine_cache import cached_engine

        return TensorRtRunner(cached_engine(model, options), model, options)

    def compile(self, onnx: Path, folder: Path, options: RunOptions) -> Path:
        from yolo_deploy.backends.tensorrt.engine_cache import cached_engine

        engine = folder / f"{onnx.stem}-batch{options.batch or 1}.engine"
        if not engine.exists():
            write_atomically(engine, cached_engine(onnx, options))
        return engine

    def checks(self, device: str, sample: "SampleModel") -> Mapping[str, Check]:
        from yolo_deploy.backends.tensorrt.engine_check import check_installation

        return {
            "tensorrt, classic": partial(check_installation, "classic", sample),
            "tensorrt, RTX": partial(check_installation, "rtx", sample),
        }


BACKEND = TensorRtBackend()
