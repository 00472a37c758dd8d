"""The ONNX Runtime back end, on a CPU or on an NVIDIA GPU."""

from pathlib import Path

from yolo_deploy.backends.base import Backend, Runner, RunOptions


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


BACKEND = OnnxRuntimeBackend()
