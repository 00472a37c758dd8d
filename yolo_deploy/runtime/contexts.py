"""An engine's execution contexts. Use them while their stream is current."""

from typing import Any

from yolo_deploy.engine.library import TensorRt
from yolo_deploy.gpu.stream import Stream


class Contexts:
    """They never run at once, so they share one scratch buffer of ours."""

    def __init__(self, library: TensorRt, engine: Any, stream: Stream) -> None:
        self._library, self._engine = library, engine
        self._scratch = (stream.allocate(size := engine.device_memory_size_v2), size)
        self._made: dict[int, Any] = {}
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

    def release(self) -> None:
        self._made.clear()
        self._setting = self._engine = None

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
        return config
