"""An engine on classic TensorRT or TensorRT-RTX."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from yolo_deploy.backends.base import RunOptions
from yolo_deploy.backends.cuda.device import open_device
from yolo_deploy.backends.cuda.pipeline import Pipeline
from yolo_deploy.backends.cuda.stream import Graph, Stream
from yolo_deploy.backends.tensorrt.contexts import Contexts
from yolo_deploy.backends.tensorrt.description import (
    LABELS_OUTPUT,
    EngineDescription,
    unpack_labels,
)
from yolo_deploy.backends.tensorrt.library import TensorRt, installed_tensorrts
from yolo_deploy.backends.tensorrt.plugins import register_with
from yolo_deploy.core.errors import UnavailableError, YoloDeployError
from yolo_deploy.core.spec import INPUT, THRESHOLD_INPUTS


def deserialize(
    plan: bytes | memoryview, source: Path, trusted: bool = False
) -> tuple[TensorRt, Any, Any]:
    carries_plugins = re.search(b"getCreators", plan)
    if carries_plugins and not trusted:
        raise YoloDeployError(
            f"{source} carries a plugin library, whose code would run when it is loaded. If you "
            "trust it, add --trust-engine, or trust_engine=True."
        )
    complaints = ""
    for library in installed_tensorrts():
        if not carries_plugins:  # Classic TensorRT refuses a library whose names are taken.
            register_with(library)
        runtime = library.api.Runtime(library.logger)
        runtime.engine_host_code_allowed = trusted
        if not trusted:
            # That flag does not stop a plugin library, but TensorRT needs a file to load one from.
            runtime.tempfile_control_flags = 0
        if (engine := runtime.deserialize_cuda_engine(plan)) is not None:
            return library, runtime, engine
        complaints += f"\n{library.name} says:{library.take_errors()}"
    raise YoloDeployError(
        f"{source} does not load: it is damaged, or was built for another TensorRT version or "
        f"GPU. Run `yolo-deploy build` on the ONNX file on this machine.{complaints}"
    )


class TensorRtRunner(Pipeline):
    name = "tensorrt"

    emulates_precision = False

    def __init__(self, plan: bytes | memoryview, source: Path, options: RunOptions) -> None:
        stream, batch = Stream(open_device(options.gpu or 0)), options.batch
        trusted = options.trust_engine
        with stream.current():
            self._library, self._runtime, self._engine = deserialize(plan, source, trusted)
            engine, self.version = self._engine, self._library.name
            description = EngineDescription.from_name(engine.name, source)
            self._has_plugins = description.plugins
            self._tensors = [engine.get_tensor_name(i) for i in range(engine.num_io_tensors)]
            self.fixed_thresholds = THRESHOLD_INPUTS[0] not in self._tensors
            largest = engine.get_tensor_profile_shape(INPUT, 0)[2][0]
            if batch and batch > largest:
                raise UnavailableError(
                    f"{source} takes batches up to {largest}, not {batch}. Build it with a larger "
                    "--batch."
                )
            spec, labels = description.spec, None
            # The spec may lack its labels, and then only the engine knows the number of classes.
            outputs = [
                replace(output, shape=tuple(engine.get_tensor_shape(output.name))[1:])
                for output in spec.outputs
            ]
            super().__init__(stream, spec, batch or largest, None if spec.labels else outputs)
            self._contexts = Contexts(self._library, engine, plan, stream)
            if LABELS_OUTPUT in self._tensors:
                label_bytes = 4 * engine.get_tensor_shape(LABELS_OUTPUT)[1]
                labels = stream.mirror(label_bytes, stream.allocate(label_bytes * self.batch))
                self.addresses[LABELS_OUTPUT] = labels.device
            self.warm_up()
            self._contexts.save_kernels()
            if labels:
                stream.download(labels, len(labels.host))
                stream.synchronize()
                self.spec = replace(self.spec, labels=unpack_labels(labels.host.tobytes()))

    def tensors(self) -> list[tuple[str, bool, str, list[int]]]:
        """The name of each input and output, whether it is an input, its type and its shape."""
        engine, trt = self._engine, self._library.api
        return [
            (
                name,
                engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT,
                np.dtype(trt.nptype(engine.get_tensor_dtype(name))).name,
                list(engine.get_tensor_shape(name)),
            )
            for name in self._tensors
        ]

    def enqueue_model(self, batch: int) -> None:
        context, addresses = self._contexts.for_batch(batch), self.addresses
        bound = all(context.set_tensor_address(name, addresses[name]) for name in self._tensors)
        if not (bound and context.execute_async_v3(self.stream.handle)):
            raise self._library.failure("run the engine")

    def capture(self, batch: int, enqueue: Callable[[], None]) -> Graph | None:
        # Without plugins, NMS is a loop whose length the host must read from the GPU.
        if self.spec.has_postprocess and not self._has_plugins:
            return None
        context = self._contexts.for_batch(batch)
        if self._library.is_rtx and not context.is_stream_capturable(self.stream.handle):
            raise YoloDeployError("TensorRT-RTX cannot record this engine.")
        return self.stream.capture(enqueue)

    def release_network(self) -> None:
        # In this order: each must outlive the ones before it.
        self._contexts.release()
        self._engine = self._runtime = None
