"""Start the back end for an artifact. What cannot start is an error, never a fallback."""

from pathlib import Path

from yolo_deploy.backends.base import Runner, gpu_ordinal
from yolo_deploy.backends.cuda.device import Device, open_device
from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.backends.onnxruntime.cpu import OnnxCpuRunner
from yolo_deploy.backends.tensorrt import ENGINE_SUFFIXES
from yolo_deploy.backends.tensorrt.library import installed_tensorrts
from yolo_deploy.core.errors import UnavailableError, YoloDeployError, one_of
from yolo_deploy.core.spec import check_batch
from yolo_deploy.graph.metadata import is_exported
from yolo_deploy.io.files import existing_file


def is_engine(path: Path) -> bool:
    return path.suffix.lower() in ENGINE_SUFFIXES


def is_artifact(path: Path) -> bool:
    """Finished, where another exporter's ONNX file is a source."""
    return is_engine(path) or (_is_onnx(path) and is_exported(path))


def is_on_cpu(path: Path, backend: str | None, device: str | None) -> bool:
    """Whether it would run on one of the back ends that give each image of a batch a core."""
    return _is_onnx(path) and backend != "tensorrt" and device in (None, "cpu")


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def require_runnable(path: Path) -> None:
    if not (is_engine(existing_file(path)) or _is_onnx(path)):
        raise YoloDeployError(
            f"{path} is neither an .onnx file nor an engine ({', '.join(ENGINE_SUFFIXES)}). "
            "Make one with `yolo-deploy export`."
        )


def open_backend(
    path: Path,
    backend: str | None,
    device: str | int | None,
    batch: int | None,
    threads: int | None = None,
    trust_engine: bool = False,
    max_det: int | None = None,
) -> Runner:
    require_runnable(path)
    if batch is not None:
        check_batch(batch)
    if threads is not None and not 1 <= threads <= 1024:
        raise YoloDeployError(f"threads must be between 1 and 1,024, not {threads}.")
    usable = ("tensorrt",) if is_engine(path) else ("onnxruntime", "openvino", "tensorrt")
    backend = backend or usable[0]
    if backend not in usable:
        raise YoloDeployError(f"{path} runs on {one_of(usable)}, not on {backend}.")
    if device is None:
        device = "cuda" if backend == "tensorrt" else "cpu"
    plan = None
    if is_engine(path):
        from yolo_deploy.backends.tensorrt.runner import read_plan

        plan = read_plan(path)  # What is wrong with the file can be told without a GPU.
    gpu = require_device(backend, device)
    if backend == "openvino":
        from yolo_deploy.backends.openvino.runner import OpenVinoRunner

        return OpenVinoRunner(path, batch or 1, threads, max_det)
    if gpu is None:
        return OnnxCpuRunner(path, batch or 1, threads, max_det)

    # These need the graph libraries, which are slow to import.
    from yolo_deploy.backends.onnxruntime.cuda import OnnxCudaRunner
    from yolo_deploy.backends.tensorrt.engine_cache import cached_engine
    from yolo_deploy.backends.tensorrt.runner import TensorRtRunner

    if backend == "onnxruntime":
        return OnnxCudaRunner(path, Stream(gpu), batch or 1, max_det)
    if plan is None:
        return cached_engine(path, batch or 1, gpu, max_det)
    return TensorRtRunner(plan, path, Stream(gpu), batch, trust_engine)


def require_device(backend: str, device: str | int) -> Device | None:
    """The GPU, or None for the CPU, once it is known that this back end can use it."""
    if (ordinal := gpu_ordinal(device)) is None:
        if backend == "tensorrt":
            raise UnavailableError("tensorrt needs a GPU. On the CPU, use onnxruntime.")
        if backend == "openvino":
            from yolo_deploy.backends.openvino.runner import openvino

            openvino()
        return None
    if backend == "openvino":
        raise UnavailableError("openvino runs on the CPU. On a GPU, use tensorrt or onnxruntime.")
    gpu = open_device(ordinal)
    if backend == "tensorrt":
        installed_tensorrts()
    else:
        from yolo_deploy.backends.onnxruntime.cuda import require_cuda_provider

        require_cuda_provider()
    return gpu
