"""Open a GPU through the CUDA driver, in the primary context that PyTorch and TensorRT also use."""

import ctypes
from functools import cache
from typing import Any

from yolo_deploy.backends.cuda.compiler import compile_kernels
from yolo_deploy.core.errors import UnavailableError, YoloDeployError
from yolo_deploy.core.extras import install_command, require


@cache
def driver() -> Any:
    return require("cuda.bindings.driver", "cuda")


def call(function: str, *arguments: Any) -> Any:
    """Call a function of the CUDA driver, and return its first result or raise its error."""
    status, *results = getattr(driver(), function)(*arguments)
    if status:
        raise YoloDeployError(f"CUDA's {function} failed with {status.name}.")
    return results[0] if results else None


class Context:
    """A CUDA context that is current inside a `with` block. Exiting restores the previous one."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def __enter__(self) -> None:
        call("cuCtxPushCurrent", self._handle)

    def __exit__(self, *_: object) -> None:
        call("cuCtxPopCurrent")


class Device:
    """One GPU. `architecture` is its SM version, such as 89."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        handle = call("cuDeviceGet", ordinal)
        self.name: str = call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode()
        attribute = driver().CUdevice_attribute
        major, minor = (
            call("cuDeviceGetAttribute", which, handle)
            for which in (
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.architecture: int = 10 * major + minor
        self._context = Context(call("cuDevicePrimaryCtxRetain", handle))

    def current(self) -> Context:
        return self._context

    def load_kernels(self) -> None:
        """Compile the kernels now, because TensorRT would hide a compile error inside a plugin."""
        _library(self.architecture)

    def launch(
        self,
        stream: int,
        kernel: str,
        blocks: tuple[int, int],
        threads: int,
        parameters: ctypes.Structure,
    ) -> None:
        """Queue one of our kernels, each of which takes one structure as its only argument."""
        function = _kernel(self.architecture, kernel)
        pointer = ctypes.c_void_p(ctypes.addressof(parameters))
        shape = (*blocks, 1, threads, 1, 1)
        call("cuLaunchKernel", function, *shape, 0, stream, ctypes.addressof(pointer), 0)


@cache
def _library(architecture: int) -> Any:
    """Load our kernels as a CUDA library, which unlike a module works in every context."""
    return call("cuLibraryLoadData", compile_kernels(architecture), None, None, 0, None, None, 0)


@cache
def _kernel(architecture: int, name: str) -> Any:
    kernel = call("cuLibraryGetKernel", _library(architecture), name.encode())
    return driver().CUfunction(int(kernel))


@cache
def open_device(ordinal: int) -> Device:
    """Return a GPU by its number, or raise UnavailableError with the reason it cannot be used."""
    initialize = driver().cuInit
    try:
        (status,) = initialize(0)
    except RuntimeError as error:
        raise UnavailableError(
            "this machine has no NVIDIA driver, so no GPU can be used."
        ) from error
    if status:
        raise UnavailableError(f"no NVIDIA GPU can be used ({status.name}). Check `nvidia-smi`.")
    # NVRTC has the same major version as cuda-bindings, and an older driver cannot load the code
    # that it compiles.
    driver_major, bindings_major = call("cuDriverGetVersion") // 1000, driver().CUDA_VERSION // 1000
    if driver_major < bindings_major:
        remedy = f", or run {install_command('cuda12')}" if driver_major == 12 else ""
        raise UnavailableError(
            f"the NVIDIA driver is for CUDA {driver_major}, and cuda-bindings for CUDA "
            f"{bindings_major}. Update the driver{remedy}."
        )
    if ordinal >= (count := call("cuDeviceGetCount")):
        raise UnavailableError(f"there is no cuda:{ordinal}: the last GPU is cuda:{count - 1}.")
    return Device(ordinal)


def current_device() -> Device:
    return open_device(int(call("cuCtxGetDevice")))


def first_device() -> Device | None:
    """Return GPU 0, or None if this machine has no GPU that can be used."""
    try:
        return open_device(0)
    except UnavailableError:
        return None
