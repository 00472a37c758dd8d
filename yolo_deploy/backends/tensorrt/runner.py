"""Load an engine and run it, on classic TensorRT or TensorRT-RTX."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from yolo_deploy.backends.base import Probes, RunOptions, TensorInfo
from yolo_deploy.backends.cuda.device import open_device
from yolo_deploy.backends.cuda.pipeline import Pipeline
from yolo_deploy.backends.cuda.stream import Graph, Stream
from yolo_deploy.backends.tensorrt.contexts import ExecutionContexts
from yolo_deploy.backends.tensorrt.description import (
    LABELS_OUTPUT,
    EngineDescription,
    unpack_labels,
)
from yolo_deploy.backends.tensorrt.library import TensorRt, installed_tensorrts
from yolo_deploy.backends.tensorrt.plugins import register_plugins_with
from yolo_deploy.core.errors import UnavailableError, YoloDeployError
from yolo_deploy.core.spec import INPUT


def deserialize(
    serialized: bytes | memoryview, source: Path, trusted: bool = False
) -> tuple[TensorRt, Any, Any]:
    """Load an engine, and return the TensorRT that accepted it, its runtime and the engine."""
    # Every plugin library exports this function, so its name is in an engine that embeds one.
    embeds_plugins = re.search(b"getCreators", serialized)
    if embeds_plugins and not trusted:
        raise YoloDeployError(
            f"{source} carries a plugin library, whose code would run when it is loaded. If you "
            "trust it, add `trust_engine=True`."
        )
    reasons = ""
    for library in installed_tensorrts():
        # Classic TensorRT rejects a plugin library whose plugin names are already registered.
        if not embeds_plugins:
            register_plugins_with(library)
        runtime = library.api.Runtime(library.logger)
        runtime.engine_host_code_allowed = trusted
        if not trusted:
            # `engine_host_code_allowed` does not block an embedded plugin library. Forbidding
            # temporary files does, because TensorRT needs one to load the library from.
            runtime.tempfile_control_flags = 0
        if (engine := runtime.deserialize_cuda_engine(serialized)) is not None:
            return library, runtime, engine
        reasons += f"\n{library.name} says:{library.pop_errors()}"
    raise YoloDeployError(
        f"{source} does not load: it is damaged, or was built for another TensorRT version or "
        f"GPU. Run `yd.build()` on the ONNX file on this machine.{reasons}"
    )


class TensorRtRunner(Pipeline):
    """Runs a serialized engine. `source` is the file that it came from, for error messages."""

    name = "tensorrt"
    emulates_precision = False

    def __init__(self, serialized: bytes | memoryview, source: Path, options: RunOptions) -> None:
        stream, batch = Stream(open_device(options.gpu or 0)), options.batch
        trusted = options.trust_engine
        with stream.current():
            self._library, self._runtime, self._engine = deserialize(serialized, source, trusted)
            engine, self.version = self._engine, self._library.name
            description = EngineDescription.from_name(engine.name, source)
            self._has_plugins = description.plugins
            self._tensor_names = [engine.get_tensor_name(i) for i in range(engine.num_io_tensors)]
            self.fixed_thresholds = not {*description.spec.threshold_inputs} <= {
                *self._tensor_names
            }
            max_batch = engine.get_tensor_profile_shape(INPUT, 0)[2][0]
            if batch and batch > max_batch:
                raise UnavailableError(
                    f"{source} takes batches up to {max_batch}, not {batch}. Build it with a "
                    "larger `batch=`."
                )
            spec, labels = description.spec, None
            # The spec may lack its labels, and then only the engine knows the number of classes.
            outputs = [
                replace(output, shape=tuple(engine.get_tensor_shape(output.name))[1:])
                for output in spec.outputs
            ]
            super().__init__(stream, spec, batch or max_batch, None if spec.labels else outputs)
            self._contexts = ExecutionContexts(self._library, engine, serialized, stream)
            if LABELS_OUTPUT in self._tensor_names:
                label_bytes = 4 * engine.get_tensor_shape(LABELS_OUTPUT)[1]
                labels = stream.allocate_host_device(
                    label_bytes, stream.allocate(label_bytes * self.batch)
                )
                self.addresses[LABELS_OUTPUT] = labels.device
            self.warm_up()
            self._contexts.save_jit_cache()
            if labels:
                stream.download(labels, len(labels.host))
                stream.synchronize()
                self.spec = replace(self.spec, labels=unpack_labels(labels.host.tobytes()))

    def tensors(self) -> tuple[list[TensorInfo], list[TensorInfo]]:
        engine, trt = self._engine, self._library.api
        inputs, outputs = list[TensorInfo](), list[TensorInfo]()
        for name in self._tensor_names:
            dtype = np.dtype(trt.nptype(engine.get_tensor_dtype(name))).name
            shape = [f"1..{self.batch}", *list(engine.get_tensor_shape(name))[1:]]
            is_input = engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
            (inputs if is_input else outputs).append(TensorInfo(name, dtype, shape))
        return inputs, outputs

    def probes(self, onnx: Path | None) -> Probes:
        """Return only a layer probe, which runs a second engine built from the ONNX file."""
        from yolo_deploy.backends.tensorrt.layer_probe import layer_probe

        if not onnx:
            return Probes()
        return Probes(layers=layer_probe(onnx, self.stream.device), layers_are_slow=True)

    def enqueue_model(self, batch: int) -> None:
        context, addresses = self._contexts.for_batch(batch), self.addresses
        bound = all(
            context.set_tensor_address(name, addresses[name]) for name in self._tensor_names
        )
        if not (bound and context.execute_async_v3(self.stream.handle)):
            raise self._library.failure("run the engine")

    def capture(self, batch: int, enqueue: Callable[[], None]) -> Graph | None:
        # Without plugins, greedy NMS is a loop whose length the host must read from the GPU.
        is_greedy = self.spec.has_postprocess and self.spec.nms and not self.spec.is_rotated
        if is_greedy and not self._has_plugins:
            return None
        context = self._contexts.for_batch(batch)
        if self._library.is_rtx and not context.is_stream_capturable(self.stream.handle):
            raise YoloDeployError("TensorRT-RTX cannot capture this engine.")
        return self.stream.capture(enqueue)

    def release_network(self) -> None:
        # The contexts must be freed before the engine, and the engine before its runtime.
        self._contexts.release()
        self._engine = self._runtime = None
