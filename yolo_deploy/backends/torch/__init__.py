"""The PyTorch back end, which runs the source model itself, with our decode and NMS behind it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from yolo_deploy.backends.base import Backend, Runner, RunOptions
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.extras import require


class TorchBackend(Backend):
    name = "torch"
    devices = ("cpu", "cuda")
    precisions = ("fp32", "fp16")
    formats = ("source",)
    priority = 0

    def require(self, options: RunOptions) -> None:
        torch = require("torch", "export")
        if options.gpu is not None:
            from yolo_deploy.backends.cuda.device import open_device

            open_device(options.gpu)
            if not torch.cuda.is_available():
                raise UnavailableError(
                    f"PyTorch {torch.__version__} cannot use CUDA. Install a CUDA build."
                )

    def open(self, model: Any, options: RunOptions) -> Runner:
        """A Source that is already loaded is converted in place, and serves nothing else after."""
        from yolo_deploy.backends.torch.runners import TorchCpuRunner, TorchCudaRunner
        from yolo_deploy.importers.loading import load_source
        from yolo_deploy.importers.source import Source, TorchSource

        source = model if isinstance(model, Source) else load_source(model, options.source)
        if not isinstance(source, TorchSource):
            raise UnavailableError(f"{source.files[0]} holds no PyTorch model.")
        spec = replace(source.spec, precision=options.precision).with_room_for(options.max_det)
        runner = TorchCpuRunner if options.gpu is None else TorchCudaRunner
        return runner(source.module, spec, options)

    def benchmark_devices(self, has_gpu: bool) -> Sequence[str]:
        """It is only the baseline, so one row is enough."""
        return ["cuda" if has_gpu else "cpu"]


BACKEND = TorchBackend()
