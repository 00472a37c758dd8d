"""A GPU through the CUDA driver, in the primary context that PyTorch and TensorRT also use."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from yolo_deploy.errors import UnavailableError, YoloDeployError
from yolo_deploy.extras import install_command, require
from yolo_deploy.gpu.compiler import compile_kernels


@cache
def driver() -> Any:
    return require("cuda.bindings.driver", "cuda")


def call(function: str, *arguments: Any) -> Any:
    status, *results = getattr(driver(), function)(*arguments)
    if status:
        raise YoloDeployError(f"CUDA's {function} failed with {status.name}.")
    return results[0] if results else None


class Device:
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
        self._context = call("cuDevicePrimaryCtxRetain", handle)
        self._module: Any = None
        self._loading = threading.Lock()

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this the calling thread's device, and afterwards restore the caller's."""
        call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            call("cuCtxPopCurrent")

    def launch(
        self,
        stream: int,
        kernel: str,
        blocks: tuple[int, int],
        threads: int,
        parameters: ctypes.Structure,
    ) -> None:
        with self._loading:
            if self._module is None:
                self._module = call("cuModuleLoadData", compile_kernels(self.architecture))
        function = call("cuModuleGetFunction", self._module, kernel.encode())
        pointers = (ctypes.c_void_p * 1)(ctypes.addressof(parameters))
        shape = (*blocks, 1, threads, 1, 1)
        call("cuLaunchKernel", function, *shape, 0, stream, ctypes.addressof(pointers), 0)


@cache
def open_device(ordinal: int) -> Device:
    initialize = driver().cuInit
    try:
        (status,) = initialize(0)
    except RuntimeError as error:
        raise UnavailableError(
            "this machine has no NVIDIA driver, so no GPU can be used."
        ) from error
    if status:
        raise UnavailableError(f"no NVIDIA GPU can be used ({status.name}). Check `nvidia-smi`.")
    # NVRTC has the bindings' major version, and an older driver cannot load its code.
    has, needs = call("cuDriverGetVersion") // 1000, driver().CUDA_VERSION // 1000
    if has < needs:
        remedy = f", or run {install_command('cuda12')}" if has == 12 else ""
        raise UnavailableError(
            f"the NVIDIA driver is for CUDA {has}, and cuda-bindings for CUDA {needs}. "
            f"Update the driver{remedy}."
        )
    if ordinal >= (count := call("cuDeviceGetCount")):
        raise UnavailableError(f"there is no cuda:{ordinal}: the last GPU is cuda:{count - 1}.")
    return Device(ordinal)


def current_device() -> Device:
    return open_device(int(call("cuCtxGetDevice")))


def first_device() -> Device | None:
    try:
        return open_device(0)
    except UnavailableError:
        return None
