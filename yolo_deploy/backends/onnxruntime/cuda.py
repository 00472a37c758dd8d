"""Run the network on ONNX Runtime's CUDA provider, with our kernels for resize, decode and NMS."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from yolo_deploy.backends.base import Probes, RunOptions
from yolo_deploy.backends.cuda.device import open_device
from yolo_deploy.backends.cuda.raw_heads import RawHeadPipeline
from yolo_deploy.backends.cuda.stream import Graph, Stream
from yolo_deploy.backends.onnxruntime.cpu import fp32_probes
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.extras import install_command
from yolo_deploy.core.spec import INPUT
from yolo_deploy.graph.artifact import load_artifact, remove_postprocess
from yolo_deploy.graph.passes.gpu import tune_for_gpu
from yolo_deploy.graph.sessions import onnxruntime, open_session

CUDA_PROVIDER = "CUDAExecutionProvider"


def _remedy() -> str:
    return f"Uninstall onnxruntime, then run {install_command('gpu')}."


def require_cuda_provider() -> None:
    if CUDA_PROVIDER not in onnxruntime("gpu").get_available_providers():
        raise UnavailableError(f"this ONNX Runtime has no CUDA support. {_remedy()}")


def open_cuda_session(model: Any, ordinal: int, **options: int) -> Any:
    """Open a session on one GPU, with more `options` for the CUDA provider."""
    with redirect_stdout(sys.stderr):  # It prints load failures, but stdout is for results.
        onnxruntime().preload_dlls()
    settings = {"device_id": ordinal, "use_tf32": 0, **options}
    session = open_session(model, (CUDA_PROVIDER, {k: str(v) for k, v in settings.items()}))
    # When CUDA or cuDNN does not load, ONNX Runtime falls back to the CPU.
    if CUDA_PROVIDER not in session.get_providers():
        raise UnavailableError(f"ONNX Runtime could not start CUDA. {_remedy()}")
    return session


class OnnxCudaRunner(RawHeadPipeline):
    name = "onnxruntime"

    def __init__(self, path: Path, options: RunOptions) -> None:
        stream, batch = Stream(open_device(options.gpu or 0)), options.batch or 1
        self.version = f"ONNX Runtime {onnxruntime().__version__}"
        self._path = path
        model, spec = load_artifact(path)
        super().__init__(stream, spec.with_capacity(options.max_det), batch)
        remove_postprocess(model, spec)
        tune_for_gpu(model, spec)
        with stream.current():
            self._session = open_cuda_session(
                model, stream.device.ordinal, user_compute_stream=stream.handle
            )
            self._shapes = [output.shape[1:] for output in self._session.get_outputs()]
        self.warm_up()

    def enqueue_network(self, batch: int) -> None:
        binding, spec = self._session.io_binding(), self.spec
        location = ("cuda", self.stream.device.ordinal)
        shape = (batch, spec.channels, spec.height, spec.width)
        binding.bind_input(INPUT, *location, np.float32, shape, self.addresses[INPUT])
        for name, sides in zip(spec.network_outputs, self._shapes, strict=True):
            dtype = np.float16 if self.is_fp16(name) else np.float32
            binding.bind_output(name, *location, dtype, (batch, *sides), self.addresses[name])
        self._session.run_with_iobinding(binding)

    def probes(self, onnx: Path | None) -> Probes:
        return fp32_probes(self._path, self.spec)

    def capture(self, batch: int, enqueue: Callable[[], None]) -> Graph | None:
        """Capture nothing, because ONNX Runtime allocates and synchronises as it runs."""
        return None

    def release_network(self) -> None:
        self._session = None
