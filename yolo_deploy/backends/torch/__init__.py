"""The PyTorch back end, which runs the original, unexported model and then our decode and NMS."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from yolo_deploy.backends.base import Backend, Check, Runner, RunOptions
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.extras import require

if TYPE_CHECKING:
    from yolo_deploy.backends.common.diagnostics import SampleModel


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
        """Load an unexported model. A Source that is already loaded is modified in place."""
        from yolo_deploy.backends.torch.runners import TorchCpuRunner, TorchCudaRunner
        from yolo_deploy.importers.loading import load_source
        from yolo_deploy.importers.source import Source, TorchSource

        source = model if isinstance(model, Source) else load_source(model, options.source)
        if not isinstance(source, TorchSource):
            raise UnavailableError(f"{source.files[0]} holds no PyTorch model.")
        spec = replace(source.spec, precision=options.precision).with_capacity(options.max_det)
        runner = TorchCpuRunner if options.gpu is None else TorchCudaRunner
        return runner(source.module, spec, options)

    def benchmark_devices(self, has_gpu: bool) -> Sequence[str]:
        """Return only the fastest device, because PyTorch is only the baseline."""
        return ["cuda" if has_gpu else "cpu"]

    def checks(self, device: str, sample: "SampleModel") -> Mapping[str, Check]:
        from yolo_deploy.backends.common.diagnostics import package_versions

        if device != "cpu":
            return super().checks(device, sample)
        versions = partial(package_versions, "export", "torch", "pooch", "safetensors")
        return {"torch on the CPU, and export": versions}

    def check(self, device: str, sample: "SampleModel") -> str:
        torch = require("torch", "export")
        # This comes before the search for a GPU, so that its advice is given even with none.
        if device == "cuda" and not torch.version.cuda:
            raise UnavailableError(
                f"PyTorch {torch.__version__} is built without CUDA. Run `pip install "
                "--force-reinstall torch` with the index that pytorch.org gives for your CUDA."
            )
        return super().check(device, sample)


BACKEND = TorchBackend()
