"""What works on this machine, found by trying it."""

import platform
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from importlib import metadata

from yolo_deploy.backends.base import Runner, RunOptions
from yolo_deploy.backends.common.self_check import require_cpu_results
from yolo_deploy.backends.cuda.compiler import compile_kernels
from yolo_deploy.backends.cuda.device import call, first_device, open_device
from yolo_deploy.backends.onnxruntime.cuda import require_cuda_provider
from yolo_deploy.backends.registry import open_runner
from yolo_deploy.backends.tensorrt.builder import BuildOptions, build_engine
from yolo_deploy.backends.tensorrt.library import Flavor, load_tensorrt
from yolo_deploy.backends.tensorrt.postprocess import prepare_for_tensorrt
from yolo_deploy.backends.tensorrt.runner import TensorRtRunner
from yolo_deploy.core.errors import UnavailableError, WrongResultError
from yolo_deploy.core.extras import require
from yolo_deploy.graph.artifact import load_artifact
from yolo_deploy.sample import ARTIFACT, CHECKPOINT
from yolo_deploy.sample.scenes import labelled_scene

_COMMON_ARCHITECTURE = 86
_SCENES = 2


@dataclass(frozen=True)
class Finding:
    part: str
    works: bool
    detail: str
    """Its version, or why it does not work and the command that installs it."""
    gives_wrong_results: bool = False


def examine() -> Iterator[Finding]:
    checks: dict[str, Callable[[], str]] = {
        "yolo-deploy": _installation,
        "onnxruntime on the CPU": _onnxruntime_cpu,
        "openvino on the CPU": _openvino,
        "torch on the CPU, and export": _export,
        "bench: AP and reports": lambda: _packages("bench", "hotcoco", "matplotlib", "jinja2"),
        "video files and streams": lambda: _packages("video", "av"),
        "Ultralytics .pt files": _ultralytics,
        "NVIDIA GPU": _gpu,
        "our CUDA kernels": _kernels,
        "tensorrt, classic": lambda: _tensorrt("classic"),
        "tensorrt, RTX": lambda: _tensorrt("rtx"),
        "onnxruntime on a GPU": _onnxruntime_cuda,
        "torch on a GPU": _torch_cuda,
    }
    for part, check in checks.items():
        try:
            yield Finding(part, True, check())
        except Exception as error:  # A broken install fails in ways of its own, and is the point.
            yield Finding(
                part, False, str(error) or repr(error), isinstance(error, WrongResultError)
            )


def _installation() -> str:
    installed = next(iter(metadata.distributions(name="yolo-deploy")), None)
    version = installed.version if installed else "a checkout"
    return f"{version}, Python {platform.python_version()}, {platform.platform()}"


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


def _onnxruntime_cpu() -> str:
    with closing(open_runner(ARTIFACT, RunOptions("onnxruntime", "cpu", 1))) as backend:
        backend.infer([labelled_scene(0)[0]], backend.spec.thresholds)
    return backend.version


def _onnxruntime_cuda() -> str:
    require_cuda_provider()  # Before the GPU is looked for, so that its advice is always given.
    return _beside_the_cpu(open_runner(ARTIFACT, RunOptions("onnxruntime", "cuda", _SCENES)))


def _beside_the_cpu(backend: Runner) -> str:
    with closing(backend):
        scenes = [labelled_scene(seed)[0] for seed in range(_SCENES)]
        return f"{backend.version}. {require_cpu_results(backend, ARTIFACT, scenes)}"


def _openvino() -> str:
    return _beside_the_cpu(open_runner(ARTIFACT, RunOptions("openvino", "cpu", _SCENES)))


def _gpu() -> str:
    device = open_device(0)
    major, minor = divmod(call("cuDriverGetVersion") // 10, 100)
    bindings = f"cuda-bindings {metadata.version('cuda-bindings')}"
    return f"{device.name} (SM {device.architecture}), driver for CUDA {major}.{minor}, {bindings}"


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
    model, spec = load_artifact(ARTIFACT)
    description = prepare_for_tensorrt(model, spec, use_plugins=True, fixed_thresholds=False)
    options = BuildOptions(_SCENES, trt=flavor)
    plan = build_engine(model, spec, description, options, device, ARTIFACT)
    return _beside_the_cpu(TensorRtRunner(plan.content, ARTIFACT, RunOptions(batch=_SCENES)))


def _torch_cuda() -> str:
    torch = require("torch", "export")
    if not torch.version.cuda:
        raise UnavailableError(
            f"PyTorch {torch.__version__} is built without CUDA. Run `pip install "
            "--force-reinstall torch` with the index that pytorch.org gives for your CUDA."
        )

    return _beside_the_cpu(
        open_runner(CHECKPOINT, RunOptions("torch", "cuda", _SCENES, precision="fp16"))
    )
