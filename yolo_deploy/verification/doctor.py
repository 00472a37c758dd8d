"""`doctor`: find out which back ends and optional packages work on this machine, by trying them."""

import platform
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import metadata

from yolo_deploy.backends.base import Check
from yolo_deploy.backends.common.diagnostics import SampleModel, package_versions
from yolo_deploy.backends.cuda.compiler import compile_kernels
from yolo_deploy.backends.cuda.device import call, first_device, open_device
from yolo_deploy.backends.registry import all_backends
from yolo_deploy.core.errors import UnavailableError, WrongResultError
from yolo_deploy.sample import ARTIFACT, CHECKPOINT
from yolo_deploy.sample.scenes import labelled_scene

_ARCHITECTURE_WITHOUT_A_GPU = 86
_TEST_IMAGES = 2


@dataclass(frozen=True)
class Finding:
    """One row of `yd.doctor()`.

    Attributes:
        part: What was tried, such as "openvino on the CPU".
        works: Whether it works here.
        detail: Its version, or why it does not work and the command that installs it.
        gives_wrong_results: Whether it runs, but disagrees with ONNX Runtime on the CPU.
        runs_exports: Whether the part is a back end for exported files or engines.
    """

    part: str
    works: bool
    detail: str
    gives_wrong_results: bool = False
    runs_exports: bool = False


def doctor() -> list[Finding]:
    """Try each back end, the CUDA kernels and the optional packages on this machine.

    Each back end runs a small sample model, and its boxes are compared with the CPU's.

    Returns:
        A finding for each part. A part that is missing or broken raises no error.

    Example:
        >>> [finding.part for finding in yd.doctor() if finding.works][:2]
        ['yolo-deploy', 'onnxruntime on the CPU']
    """
    return list(run_checks())


def run_checks() -> Iterator[Finding]:
    """Yield each finding as soon as it is known, because some checks build an engine."""
    images = [labelled_scene(seed)[0] for seed in range(_TEST_IMAGES)]
    sample = SampleModel(CHECKPOINT, ARTIFACT, images)
    yield from _run({"yolo-deploy": _installation})
    yield from _backend_findings("cpu", sample)
    yield from _run(
        {
            "bench: AP and reports": partial(
                package_versions, "bench", "hotcoco", "matplotlib", "jinja2"
            ),
            "video files and streams": partial(package_versions, "video", "av"),
            "Ultralytics' other layers": _ultralytics,
            "NVIDIA GPU": _gpu,
            "our CUDA kernels": _kernels,
        }
    )
    yield from _backend_findings("cuda", sample)


def _backend_findings(device: str, sample: SampleModel) -> Iterator[Finding]:
    backends = [backend for backend in all_backends() if device in backend.devices]
    # Back ends that default to this device come first, and those that run unexported models come
    # last.
    backends.sort(key=lambda backend: (backend.devices[0] != device, "source" in backend.formats))
    for backend in backends:
        yield from _run(backend.checks(device, sample), backend.formats != ("source",))


def _run(checks: Mapping[str, Check], runs_exports: bool = False) -> Iterator[Finding]:
    for part, check in checks.items():
        try:
            yield Finding(part, True, check(), runs_exports=runs_exports)
        except Exception as error:  # A broken installation can raise anything.
            is_wrong = isinstance(error, WrongResultError)
            yield Finding(part, False, str(error) or repr(error), is_wrong, runs_exports)


def _installation() -> str:
    installed = next(iter(metadata.distributions(name="yolo-deploy")), None)
    version = installed.version if installed else "a checkout"
    return f"{version}, Python {platform.python_version()}, {platform.platform()}"


def _ultralytics() -> str:
    try:
        return f"ultralytics {metadata.version('ultralytics')}"
    except metadata.PackageNotFoundError:
        raise UnavailableError(
            "ultralytics (AGPL) is not installed. Only .pt files with layers beyond those of "
            "YOLOv8, v10, 11 and 26 need it. Run `pip install ultralytics`."
        ) from None


def _gpu() -> str:
    device = open_device(0)
    major, minor = divmod(call("cuDriverGetVersion") // 10, 100)
    bindings = f"cuda-bindings {metadata.version('cuda-bindings')}"
    return f"{device.name} (SM {device.architecture}), driver for CUDA {major}.{minor}, {bindings}"


def _kernels() -> str:
    device = first_device()
    architecture = device.architecture if device else _ARCHITECTURE_WITHOUT_A_GPU
    compile_kernels(architecture)
    return f"they compile for SM {architecture}{'' if device else ', but running them needs a GPU'}"
