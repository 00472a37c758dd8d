"""What works on this machine, found by trying it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata

import numpy as np
import onnx_ir as ir

from yolo_deploy.engine.library import Flavor, load_tensorrt
from yolo_deploy.errors import UnavailableError
from yolo_deploy.extras import require
from yolo_deploy.gpu.compiler import compile_kernels
from yolo_deploy.gpu.device import first_device, open_device
from yolo_deploy.graph import IR_VERSION, OPSET
from yolo_deploy.runtime.onnx_cuda import open_cuda_session, require_cuda_provider
from yolo_deploy.runtime.openvino import openvino
from yolo_deploy.runtime.sessions import onnxruntime, open_session

_COMMON_ARCHITECTURE = 86


@dataclass(frozen=True)
class Finding:
    part: str
    works: bool
    detail: str
    """Its version, or why it does not work and the command that installs it."""


def examine() -> Iterator[Finding]:
    checks: dict[str, Callable[[], str]] = {
        "onnxruntime on the CPU": lambda: _onnxruntime(on_gpu=False),
        "openvino on the CPU": _openvino,
        "torch on the CPU, and export": _export,
        "bench: AP and reports": lambda: _packages("bench", "hotcoco", "matplotlib", "jinja2"),
        "video files and streams": lambda: _packages("video", "av"),
        "Ultralytics .pt files": _ultralytics,
        "NVIDIA GPU": _gpu,
        "our CUDA kernels": _kernels,
        "tensorrt, classic": lambda: _tensorrt("classic"),
        "tensorrt, RTX": lambda: _tensorrt("rtx"),
        "onnxruntime on a GPU": lambda: _onnxruntime(on_gpu=True),
        "torch on a GPU": _torch_cuda,
    }
    for part, check in checks.items():
        try:
            yield Finding(part, True, check())
        except Exception as error:  # A broken install fails in ways of its own, and is the point.
            yield Finding(part, False, str(error) or repr(error))


def _packages(extra: str, *modules: str) -> str:
    for module in modules:
        require(module, extra)
    return ", ".join(f"{module} {metadata.version(module)}" for module in modules)


def _export() -> str:
    return _packages("export", "torch", "pooch", "safetensors")


def _ultralytics() -> str:
    try:
        return f"ultralytics {metadata.version('ultralytics')}"
    except metadata.PackageNotFoundError:
        raise UnavailableError(
            "ultralytics (AGPL) is not installed. Run `pip install ultralytics`. Its ONNX files "
            "need nothing."
        ) from None


def _onnxruntime(on_gpu: bool) -> str:
    x, w, y = (ir.val(name, ir.DataType.FLOAT, [1, 1, 1, 1]) for name in "xwy")
    nodes = [ir.node("Conv", [x, w], outputs=[y])]
    graph = ir.Graph([x, w], [y], nodes=nodes, opset_imports={"": OPSET}, name="doctor")
    model = ir.Model(graph, ir_version=IR_VERSION)
    if on_gpu:
        require_cuda_provider()
    session = open_cuda_session(model, open_device(0).ordinal) if on_gpu else open_session(model)
    session.run(None, dict.fromkeys("xw", np.ones((1, 1, 1, 1), np.float32)))
    return f"ONNX Runtime {onnxruntime().__version__}"


def _openvino() -> str:
    openvino().Core().get_property("CPU", "FULL_DEVICE_NAME")
    return f"OpenVINO {metadata.version('openvino')}"


def _gpu() -> str:
    device = open_device(0)
    return f"{device.name} (SM {device.architecture})"


def _kernels() -> str:
    device = first_device()
    architecture = device.architecture if device else _COMMON_ARCHITECTURE
    compile_kernels(architecture)
    return f"they compile for SM {architecture}{'' if device else ', but running them needs a GPU'}"


def _tensorrt(flavor: Flavor) -> str:
    library, device = load_tensorrt(flavor), first_device()
    if not device:
        if library.is_rtx:
            return f"{library.name} builds engines here, but running them needs a GPU"
        raise UnavailableError(f"{library.name} is installed, but needs a GPU.")
    with device.current():
        library.api.Builder(library.logger)
    return library.name


def _torch_cuda() -> str:
    torch = require("torch", "export")
    if not torch.version.cuda:
        raise UnavailableError(
            f"PyTorch {torch.__version__} is built without CUDA. Run `pip install "
            "--force-reinstall torch` with the index that pytorch.org gives for your CUDA."
        )
    torch.ones(1, device=f"cuda:{open_device(0).ordinal}").item()
    return f"PyTorch {torch.__version__}"
