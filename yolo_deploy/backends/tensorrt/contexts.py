"""An engine's execution contexts. Use them while their stream is current."""

from typing import Any

from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.backends.tensorrt.library import TensorRt
from yolo_deploy.io.cache import CacheEntry


class Contexts:
    """They never run at once, so they share one scratch buffer of ours."""

    def __init__(
        self, library: TensorRt, engine: Any, plan: bytes | memoryview, stream: Stream
    ) -> None:
        self._library, self._engine = library, engine
        self._scratch = (stream.allocate(size := engine.device_memory_size_v2), size)
        self._made: dict[int, Any] = {}
        self._jit_cache: Any = None
        if library.is_rtx:
            self._entry = CacheEntry("rtx-kernels", (library.name, stream.device.name), [plan])
        self._saved_contexts = 0
        self._setting = self._choose_setting()

    def for_batch(self, batch: int) -> Any:
        """One for each batch size, since a change of shape spoils the graphs captured before it."""
        if batch not in self._made:
            engine = self._engine
            if (context := engine.create_execution_context(self._setting)) is None:
                raise self._library.failure("create an execution context")
            context.set_device_memory(*self._scratch)
            for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
                if engine.get_tensor_mode(name) == self._library.api.TensorIOMode.INPUT:
                    context.set_input_shape(name, [batch, *list(engine.get_tensor_shape(name))[1:]])
            self._made[batch] = context
        return self._made[batch]

    def save_kernels(self) -> None:
        """Keep what TensorRT-RTX has compiled, which it would compile again in every process."""
        if self._jit_cache is not None and len(self._made) > self._saved_contexts:
            self._entry.write(bytes(self._jit_cache.serialize()))
            self._saved_contexts = len(self._made)

    def release(self) -> None:
        self.save_kernels()
        self._made.clear()
        self._setting = self._jit_cache = self._engine = None

    def _choose_setting(self) -> Any:
        trt = self._library.api
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if not self._library.is_rtx:
            return strategy
        config = self._engine.create_runtime_config()
        config.set_execution_context_allocation_strategy(strategy)
        # By default the fast kernels arrive later, and a graph would keep the slow ones.
        eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        config.dynamic_shapes_kernel_specialization_strategy = eager
        self._jit_cache = config.create_runtime_cache()
        if stored := self._entry.read():
            self._jit_cache.deserialize(stored)  # It ignores a cache from another driver or GPU.
        config.set_runtime_cache(self._jit_cache)
        return config
