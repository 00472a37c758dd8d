"""Create and keep a TensorRT engine's execution contexts, one for each batch size."""

from typing import Any

from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.backends.tensorrt.library import TensorRt
from yolo_deploy.io.cache import CacheEntry


class ExecutionContexts:
    """The contexts of one engine. Use them inside `with stream.current():`.

    They never run at the same time, so they share one scratch buffer.
    """

    def __init__(
        self, library: TensorRt, engine: Any, serialized: bytes | memoryview, stream: Stream
    ) -> None:
        self._library, self._engine = library, engine
        self._scratch = (stream.allocate(size := engine.device_memory_size_v2), size)
        self._by_batch: dict[int, Any] = {}
        self._jit_cache: Any = None
        if library.is_rtx:
            self._cache_entry = CacheEntry(
                "rtx-kernels", (library.name, stream.device.name), [serialized]
            )
        self._saved_contexts = 0
        self._context_config = self._make_context_config()

    def for_batch(self, batch: int) -> Any:
        """Return the context for this batch size.

        Each size has its own, because changing a context's shape invalidates its CUDA graphs.
        """
        if batch not in self._by_batch:
            engine = self._engine
            if (context := engine.create_execution_context(self._context_config)) is None:
                raise self._library.failure("create an execution context")
            context.set_device_memory(*self._scratch)
            for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
                if engine.get_tensor_mode(name) == self._library.api.TensorIOMode.INPUT:
                    context.set_input_shape(name, [batch, *list(engine.get_tensor_shape(name))[1:]])
            self._by_batch[batch] = context
        return self._by_batch[batch]

    def save_jit_cache(self) -> None:
        """Cache the kernels that TensorRT-RTX has compiled, so that the next process need not."""
        if self._jit_cache is not None and len(self._by_batch) > self._saved_contexts:
            self._cache_entry.write(bytes(self._jit_cache.serialize()))
            self._saved_contexts = len(self._by_batch)

    def release(self) -> None:
        self.save_jit_cache()
        self._by_batch.clear()
        self._context_config = self._jit_cache = self._engine = None

    def _make_context_config(self) -> Any:
        """Return the argument of `create_execution_context`, which differs in TensorRT-RTX."""
        trt = self._library.api
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if not self._library.is_rtx:
            return strategy
        config = self._engine.create_runtime_config()
        config.set_execution_context_allocation_strategy(strategy)
        # By default, shape-specialised kernels are compiled lazily, so a CUDA graph would capture
        # the slower fallback kernels.
        eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        config.dynamic_shapes_kernel_specialization_strategy = eager
        self._jit_cache = config.create_runtime_cache()
        if stored := self._cache_entry.read():
            self._jit_cache.deserialize(stored)  # It ignores a cache from another driver or GPU.
        config.set_runtime_cache(self._jit_cache)
        return config
