"""Compute every convolution's output in TensorRT, for `verify`.

An engine hides its layers, so a second one is built that has them all as outputs.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from yolo_deploy.backends.cuda.device import Device
from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.backends.tensorrt.builder import BuildOptions, compile_network
from yolo_deploy.backends.tensorrt.contexts import ExecutionContexts
from yolo_deploy.backends.tensorrt.runner import deserialize
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import INPUT
from yolo_deploy.graph.artifact import load_artifact, remove_postprocess
from yolo_deploy.graph.passes.cutting import set_graph_outputs
from yolo_deploy.graph.passes.gpu import tune_for_gpu
from yolo_deploy.graph.probing import layer_tensors

ProbeEngine = tuple[memoryview, dict[str, str]]
"""A serialized engine, and the name of its output for each layer."""


def build_probe(onnx: Path, device: Device | None) -> ProbeEngine:
    model, spec = load_artifact(onnx)
    remove_postprocess(model, spec)
    tune_for_gpu(model, spec)
    set_graph_outputs(model, (tensors := layer_tensors(model)).values())
    return compile_network(model, None, BuildOptions(), device, onnx)[0], tensors


def layer_probe(onnx: Path, device: Device) -> Callable[[Array], dict[str, Array]]:
    """Return a function that runs `engine_layers`, and builds its engine only on the first call."""
    build = cache(partial(build_probe, onnx, device))
    return lambda pixels: engine_layers(onnx, pixels, device, build())


def engine_layers(
    onnx: Path, pixels: Array, device: Device, built: ProbeEngine | None = None
) -> dict[str, Array]:
    """Return each convolution's output for one preprocessed image, by the name of its node."""
    serialized, tensors = built or build_probe(onnx, device)
    stream = Stream(device)
    with stream.current():
        library, _runtime, engine = deserialize(serialized, onnx)
        contexts = ExecutionContexts(library, engine, serialized, stream)
        context = contexts.for_batch(1)
        buffers, arrays = {}, {}
        for name in (INPUT, *tensors.values()):
            shape = tuple(context.get_tensor_shape(name))
            dtype = np.dtype(library.api.nptype(engine.get_tensor_dtype(name)))
            buffers[name] = stream.allocate_host_device(math.prod(shape) * dtype.itemsize)
            arrays[name] = buffers[name].host.view(dtype).reshape(shape)
            context.set_tensor_address(name, buffers[name].device)
        arrays[INPUT][...] = pixels
        stream.upload(buffers[INPUT], pixels.nbytes)
        if not context.execute_async_v3(stream.handle):
            raise library.failure("run the engine")
        for buffer in buffers.values():
            stream.download(buffer, len(buffer.host))
        stream.synchronize()
        results = {layer: arrays[name].astype(np.float32) for layer, name in tensors.items()}
        # Each object is freed before the one that created it, with the CUDA context current.
        del context
        contexts.release()
        del engine
    stream.close()
    return results
