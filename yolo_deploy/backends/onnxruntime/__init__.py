"""The ONNX Runtime back end, on a CPU or on an NVIDIA GPU."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from yolo_deploy.backends.base import Backend, Runner, RunOptions

if TYPE_CHECKING:
    from yolo_deploy.backends.common.diagnostics import SampleModel


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"
    devices = ("cpu", "cuda")
    priority = 10

    def require(self, options: RunOptions) -> None:
        if options.gpu is not None:
            from yolo_deploy.backends.cuda.device import open_device
            from yolo_deploy.backends.onnxruntime.cuda import require_cuda_provider

            open_device(options.gpu)
            require_cuda_provider()

    def open(self, model: Path, options: RunOptions) -> Runner:
        if options.gpu is None:
            from yolo_deploy.backends.onnxruntime.cpu import OnnxCpuRunner

            return OnnxCpuRunner(model, options)
        from yolo_deploy.backends.onnxruntime.cuda import OnnxCudaRunner

        return OnnxCudaRunner(model, options)

    def check(self, device: str, sample: "SampleModel") -> str:
        if device == "cpu":
            # The other checks compare their results with these, so this one only has to run.
            with closing(self.open(sample.onnx, RunOptions(self.name, device))) as runner:
                runner.infer(sample.images[:1], runner.spec.thresholds)
            return runner.version
        from yolo_deploy.backends.onnxruntime.cuda import require_cuda_provider

        require_cuda_provider()  # This comes first, to give installation advice even with no GPU.
        return super().check(device, sample)


BACKEND = OnnxRuntimeBackend()
