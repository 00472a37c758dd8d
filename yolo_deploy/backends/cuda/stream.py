"""A CUDA stream, which owns the memory, events and graphs that are created through it."""

import ctypes
import struct
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_deploy.backends.cuda.device import Device, call, driver
from yolo_deploy.core.errors import YoloDeployError


@dataclass(frozen=True)
class HostDeviceBuffer:
    """A block of pinned host memory and a block of device memory, to copy between."""

    host: NDArray[np.uint8]
    host_address: int
    """The address of `host`. It is stored because asking NumPy for it on every copy is slow."""
    device: int


@dataclass(frozen=True)
class Graph:
    """A captured CUDA graph, as the functions that launch it and free it."""

    replay: Callable[[], object]
    destroy: Callable[[], object]


class Stream:
    """A stream on one GPU. Call its methods inside `with stream.current():`.

    `close()` frees everything that it owns, and so does garbage collection.
    """

    def __init__(self, device: Device) -> None:
        self.device, self.current = device, device.current
        with device.current():
            flags = driver().CUstream_flags.CU_STREAM_NON_BLOCKING
            self.handle = int(call("cuStreamCreate", int(flags)))
            self._owned: dict[tuple[str, int], None] = {("cuStreamDestroy", self.handle): None}
            self._other_stream_ready = self.create_event()
        self.launch = partial(device.launch, self.handle)
        self.close = weakref.finalize(self, _release_all, device, self.handle, self._owned)
        self.close.atexit = False  # The driver may already be gone, and frees it all anyway.

    def allocate(self, size: int) -> int:
        return self._own("cuMemFree", call("cuMemAlloc", max(size, 1)))

    def allocate_pinned(self, size: int) -> tuple[NDArray[np.uint8], int]:
        """Return pinned memory and its address, which unified addressing lets kernels use too."""
        address = self._own("cuMemFreeHost", call("cuMemHostAlloc", size, 0))
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address)), address

    def allocate_host_device(self, size: int, device: int | None = None) -> HostDeviceBuffer:
        """Allocate pinned memory, and device memory too unless its address is given."""
        return HostDeviceBuffer(*self.allocate_pinned(size), device or self.allocate(size))

    def free(self, buffer: HostDeviceBuffer) -> None:
        self._release("cuMemFreeHost", buffer.host_address)
        self._release("cuMemFree", buffer.device)

    def upload(self, buffer: HostDeviceBuffer, size: int) -> None:
        call("cuMemcpyHtoDAsync", buffer.device, buffer.host_address, size, self.handle)

    def download(self, buffer: HostDeviceBuffer, size: int) -> None:
        call("cuMemcpyDtoHAsync", buffer.host_address, buffer.device, size, self.handle)

    def read(self, address: int, size: int) -> NDArray[np.uint8]:
        """Wait for the stream, and return a copy of some device memory."""
        buffer = self.allocate_host_device(size, address)
        try:
            self.download(buffer, size)
            self.synchronize()
            return buffer.host.copy()
        finally:
            self._release("cuMemFreeHost", buffer.host_address)

    def fill(self, address: int, value: float, count: int) -> None:
        """Write `count` copies of an FP32 value."""
        (bits,) = struct.unpack("I", struct.pack("f", value))
        call("cuMemsetD32Async", address, bits, count, self.handle)

    def create_event(self) -> int:
        flags = driver().CUevent_flags.CU_EVENT_DISABLE_TIMING
        return self._own("cuEventDestroy", call("cuEventCreate", int(flags)))

    def record(self, event: int) -> None:
        call("cuEventRecord", event, self.handle)

    def wait_for(self, other: int) -> None:
        """Make this stream wait for the work that another has queued. The host does not wait."""
        call("cuEventRecord", self._other_stream_ready, other)
        call("cuStreamWaitEvent", self.handle, self._other_stream_ready, 0)

    def require_readable(self, address: int) -> None:
        """Reject memory of another GPU or context: reading it would cause a sticky CUDA error."""
        attribute = driver().CUpointer_attribute
        ordinal, context = (
            int(call("cuPointerGetAttribute", which, address))
            for which in (
                attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                attribute.CU_POINTER_ATTRIBUTE_CONTEXT,
            )
        )
        if ordinal != self.device.ordinal:
            raise YoloDeployError(
                f"the image is on cuda:{ordinal}, and the model on cuda:{self.device.ordinal}."
            )
        if context not in (0, int(call("cuCtxGetCurrent"))):  # Pooled memory has no context.
            raise YoloDeployError(
                "the image belongs to another CUDA context. With PyCUDA, import "
                "pycuda.autoprimaryctx in place of pycuda.autoinit."
            )

    def synchronize(self) -> None:
        call("cuStreamSynchronize", self.handle)

    def capture(self, enqueue: Callable[[], None]) -> Graph:
        """Capture the work that `enqueue` queues on this stream as a CUDA graph."""
        # The mode is thread-local, so that other threads of the application can go on using CUDA.
        mode = driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        call("cuStreamBeginCapture", self.handle, mode)
        try:
            enqueue()
        except BaseException:
            driver().cuStreamEndCapture(self.handle)  # Its status would only hide the cause.
            raise
        graph = call("cuStreamEndCapture", self.handle)
        try:
            executable = self._own("cuGraphExecDestroy", call("cuGraphInstantiate", graph, 0))
        finally:
            call("cuGraphDestroy", graph)
        return Graph(
            self.launcher(executable), partial(self._release, "cuGraphExecDestroy", executable)
        )

    def launcher(self, executable: int) -> Callable[[], object]:
        """Return a function that launches an instantiated graph on this stream."""
        return partial(call, "cuGraphLaunch", executable, self.handle)

    def _own(self, destructor: str, resource: Any) -> int:
        """Remember a resource and the driver's function that frees it, and return its handle."""
        self._owned[destructor, int(resource)] = None
        return int(resource)

    def _release(self, destructor: str, resource: int) -> None:
        del self._owned[destructor, resource]
        call(destructor, resource)


def _release_all(device: Device, stream: int, owned: dict[tuple[str, int], None]) -> None:
    with device.current():
        # The status is ignored: the call that caused any error has already raised it, and it must
        # not stop the cleanup.
        driver().cuStreamSynchronize(stream)
        for destructor, resource in reversed(owned):
            call(destructor, resource)
