"""Each layer's result in TensorRT. An engine hides them, so one is built that returns them all."""

import math
from pathlib import Path

import numpy as np

from yolo_deploy.backends.cuda.device import Device
from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.backends.tensorrt.builder import BuildOptions, compile_network
from yolo_deploy.backends.tensorrt.contexts import Contexts
from yolo_deploy.backends.tensorrt.runner import deserialize
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import INPUT
from yolo_deploy.graph.artifact import load_artifact, remove_postprocess
from yolo_deploy.graph.passes.cutting import cut_at
from yolo_deploy.graph.passes.gpu import tune_for_gpu
from yolo_deploy.graph.probing import layer_tensors


def build_probe(onnx: Path, device: Device | None) -> tuple[memoryview, dict[str, str]]:
    """The engine, and its output for each layer."""
    model, spec = load_artifact(onnx)
    remove_postprocess(model, spec)
    tune_for_gpu(model, spec)
    cut_at(model, (tensors := layer_tensors(model)).values())
    return compile_network(model, None, BuildOptions(), device, onnx)[0], tensors


def engine_layers(onnx: Path, pixels: Array, device: Device) -> dict[str, Array]:
    plan, tensors = build_probe(onnx, device)
    stream = Stream(device)
    with stream.current():
        library, _runtime, engine = deserialize(plan, onnx)
        contexts = Contexts(library, engine, plan, stream)
        context = contexts.for_batch(1)
        mirrors, arrays = {}, {}
        for name in (INPUT, *tensors.values()):
            shape = tuple(context.get_tensor_shape(name))
            dtype = np.dtype(library.api.nptype(engine.get_tensor_dtype(name)))
            mirrors[name] = stream.mirror(math.prod(shape) * dtype.itemsize)
            arrays[name] = mirrors[name].host.view(dtype).reshape(shape)
            context.set_tensor_address(name, mirrors[name].device)
        arrays[INPUT][...] = pixels
        stream.upload(mirrors[INPUT], pixels.nbytes)
        if not context.execute_async_v3(stream.handle):
            raise library.failure("run the engine")
        for mirror in mirrors.values():
            stream.download(mirror, len(mirror.host))
        stream.synchronize()
        results = {layer: arrays[name].astype(np.float32) for layer, name in tensors.items()}
        del context  # Each goes before what made it, and while their device is current.
        contexts.release()
        del engine
    stream.close()
    return results
