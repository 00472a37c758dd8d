"""Simulate the part of TensorRT's Python API that we call, as `tensorrt` and `tensorrt_rtx`.

An engine is the very graph that the parser was given. ONNX Runtime runs its standard nodes as work
on the simulated stream. Its plugin nodes go through the registered creators, in the order of calls
that TensorRT documents, from creation and serialization to `enqueue`. If standard nodes read a
plugin's outputs, as a task's do when they gather by index, a second graph runs after the plugins.
"""

import ctypes
import json
import math
import struct
from enum import Enum, IntEnum
from types import SimpleNamespace

import numpy as np
import onnx
import onnx_ir as ir

from yolo_deploy.graph.passes.cutting import set_graph_outputs
from yolo_deploy.graph.sessions import open_session

_IS_RTX = __name__ == "tensorrt_rtx"
_VERSION = (1, 7, 1) if _IS_RTX else (11, 1, 0)
__version__ = ".".join(map(str, _VERSION)) + ".simulated"
_MAGIC = (b"simr" if _IS_RTX else b"simt") + bytes(_VERSION)
_driver = ctypes.CDLL("libcuda.so.1")

float32, float16, int32 = map(np.dtype, ("float32", "float16", "int32"))
BuilderFlag = Enum("BuilderFlag", "TF32 REQUIRE_USER_ALLOCATION")
ComputeCapability = Enum("ComputeCapability", "CURRENT")
DynamicShapesKernelSpecializationStrategy = Enum("Specialization", "EAGER")
ExecutionContextAllocationStrategy = Enum("Allocation", "USER_MANAGED")
MemoryPoolType = Enum("MemoryPoolType", "WORKSPACE")
NetworkDefinitionCreationFlag = IntEnum("NetworkFlag", "STRONGLY_TYPED")
PluginFieldType = Enum("PluginFieldType", "INT32 FLOAT32")
TensorFormat = Enum("TensorFormat", "LINEAR")
TensorIOMode = Enum("TensorIOMode", "INPUT OUTPUT")
TensorRTPhase = Enum("TensorRTPhase", "BUILD RUNTIME")
IPluginV3, IPluginV3OneCore, IPluginV3OneBuild, IPluginV3OneRuntime, IPluginCreatorV3One = (
    type(name, (), {}) for name in ("Plugin", "Core", "Build", "Runtime", "Creator")
)
PluginFieldCollection, nptype = list, np.dtype


class ILogger:
    ERROR, WARNING = 1, 2


def PluginField(name, data, kind):
    return SimpleNamespace(name=name, data=data, type=kind)


def DimsExprs(rank):
    return [None] * rank


def _require_context():
    assert _driver.cuCtxGetDevice(ctypes.byref(ctypes.c_int())) == 0


# Plugins.

_creators = {}


def get_plugin_registry():
    def register_creator(creator, namespace):
        key = (creator.name, creator.plugin_version, namespace)
        return _creators.setdefault(key, creator) is creator

    return SimpleNamespace(register_creator=register_creator)


def _create_plugin(node, phase):
    creator = _creators[tuple(node["creator"])]
    fields = [
        PluginField(f.name, np.array(node["fields"][f.name], f.data.dtype), f.type)
        for f in creator.field_names
        if f.name in node["fields"]
    ]
    return creator.create_plugin(creator.name, fields, phase)


def _describe(tensors, names, batch):
    return [
        SimpleNamespace(
            type=np.dtype(tensors[name]["type"]),
            dims=[batch, *tensors[name]["sides"]],
            format=TensorFormat.LINEAR,
        )
        for name in names
    ]


def _build_plugin(node, tensors, batch):
    """Add the node's outputs to `tensors`, and store its fields and the size of its workspace."""
    original = _create_plugin(node, TensorRTPhase.BUILD)
    plugin = original.clone().get_capability_interface(None)
    inputs = _describe(tensors, node["inputs"], batch)
    types = plugin.get_output_data_types([tensor.type for tensor in inputs])
    shapes = plugin.get_output_shapes([t.dims for t in inputs], [], SimpleNamespace(constant=int))
    assert len(types) == plugin.num_outputs
    for name, dtype, shape in zip(node["outputs"], types, shapes, strict=True):
        assert shape[0] == batch
        tensors[name] = {"type": dtype.name, "sides": shape[1:]}
    every = _describe(tensors, node["inputs"] + node["outputs"], batch)
    every, count = [SimpleNamespace(desc=t, max=t.dims) for t in every], len(inputs)
    assert all(plugin.supports_format_combination(i, every, count) for i in range(len(every)))
    plugin.configure_plugin(every[:count], every[count:])
    node["workspace"] = plugin.get_workspace_size(every[:count], every[count:])
    node["fields"] = {field.name: field.data.tolist() for field in plugin.get_fields_to_serialize()}


# Building.


class Network:
    name = "Unnamed Network 0"

    def get_input(self, index):
        value = self.model.graph.inputs[index]
        return SimpleNamespace(name=value.name, shape=[-1, *value.shape[1:]])


class OnnxParser:
    num_errors = 0

    def __init__(self, network, logger):
        self._network, self._logger = network, logger

    def parse(self, content):
        network = self._network
        network.model = ir.from_proto(onnx.load_from_string(content))
        network.num_inputs, network.plugins = len(network.model.graph.inputs), []
        for node in network.model.graph:
            if not onnx.defs.has(node.op_type):
                fields = {name: attribute.value for name, attribute in node.attributes.items()}
                key = (node.op_type, fields.pop("plugin_version"), fields.pop("plugin_namespace"))
                if key not in _creators:
                    self._logger.log(ILogger.ERROR, f"Plugin not found: {key}")
                    return False
                ends = {"inputs": node.inputs, "outputs": node.outputs}
                ends = {end: [value.name for value in values] for end, values in ends.items()}
                network.plugins.append({"creator": key, "fields": fields, **ends})
        return True


class Cache:
    """A timing cache or a run-time cache. It counts its uses, so that tests can see it persist."""

    def __init__(self, stored=b""):
        self.deserialize(stored)

    def deserialize(self, stored):
        self.uses = int(stored or 0)
        return True

    def serialize(self):
        return b"%d" % self.uses


class BuilderConfig:
    create_timing_cache, timings = Cache, None

    def add_optimization_profile(self, profile):
        self.shapes = profile.shapes

    def set_timing_cache(self, cache, ignore_mismatch):
        self.timings = cache
        return True

    def set_flag(self, *_):
        """These settings change nothing here."""

    clear_flag = set_memory_pool_limit = set_compute_capability = set_flag


class Profile:
    def __init__(self):
        self.shapes = {}

    def set_shape(self, name, *least_best_most):
        self.shapes[name] = least_best_most


def _names_after(model, plugin_outputs):
    """Return the names of the tensors that standard nodes compute from the plugins' outputs."""
    found = set(plugin_outputs)
    for node in model.graph:
        if any(value is not None and value.name in found for value in node.inputs):
            found.update(value.name for value in node.outputs)
    return found - set(plugin_outputs)


def _subgraph(whole, outputs, plugin_outputs, examples):
    """Return the serialized graph that computes `outputs`, and add their values to `examples`.

    Any of `plugin_outputs` that it reads become its inputs.
    """
    model = whole.clone()
    inputs = [*model.graph.inputs[1:]]
    for value in [value for node in model.graph for value in node.outputs]:
        if value.name in plugin_outputs:
            example = examples[value.name]
            dtype = ir.DataType.from_numpy(example.dtype)
            inputs.append(ir.val(value.name, dtype, ["batch", *example.shape[1:]]))
            value.replace_all_uses_with(inputs[-1], replace_graph_outputs=True)
    set_graph_outputs(model, outputs)
    model.graph.inputs.extend(value for value in inputs if value.uses())
    feeds = {value.name: examples[value.name] for value in model.graph.inputs}
    examples.update(zip(outputs, open_session(model, threads=1).run(None, feeds), strict=True))
    return ir.to_proto(model).SerializeToString()


def _tensor_types(examples):
    return {name: {"type": x.dtype.name, "sides": x.shape[1:]} for name, x in examples.items()}


class Builder:
    create_builder_config, create_optimization_profile = BuilderConfig, Profile

    def __init__(self, logger):
        _require_context()
        self.logger = logger

    def create_network(self, flags):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return Network()

    def build_serialized_network(self, network, config):
        model, plugins = network.model, network.plugins
        inputs, outputs = (
            [v.name for v in end] for end in (model.graph.inputs, model.graph.outputs)
        )
        examples = {v.name: np.ones([1, *v.shape[1:]], v.dtype.numpy()) for v in model.graph.inputs}
        read = [*outputs, *(name for node in plugins for name in node["inputs"])]
        made = [name for node in plugins for name in node["outputs"]]
        later = _names_after(model, made)
        before = [name for name in dict.fromkeys(read) if name not in {*inputs, *made, *later}]
        graphs = [_subgraph(model, before, [], examples), b""]
        tensors = _tensor_types(examples)
        for node in plugins:
            _build_plugin(node, tensors, config.shapes[inputs[0]][2][0])
        if after := [name for name in outputs if name in later]:
            examples |= {n: np.zeros([1, *tensors[n]["sides"]], tensors[n]["type"]) for n in made}
            graphs[1] = _subgraph(model, after, made, examples)
            tensors = _tensor_types(examples)
        if config.timings:
            config.timings.uses += 1
        header = {"name": network.name, "inputs": inputs, "outputs": outputs, "tensors": tensors}
        header = json.dumps(header | {"plugins": plugins, "profile": config.shapes}).encode()
        parts = [header, *graphs]
        return _MAGIC + struct.pack("<3Q", *map(len, parts)) + b"".join(parts)


# Running.


class Runtime:
    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, plan):
        _require_context()
        plan, start = bytes(plan), len(_MAGIC) + 24
        sizes = struct.unpack_from("<3Q", plan.ljust(start), len(_MAGIC))
        if not plan.startswith(_MAGIC) or len(plan) != start + sum(sizes):
            self._logger.log(ILogger.ERROR, "The plan is cut, or is not this simulation's.")
            return None
        header, *graphs = struct.unpack_from("".join(f"{size}s" for size in sizes), plan, start)
        return Engine(json.loads(header), graphs)


class RuntimeConfig:
    create_runtime_cache, cache = Cache, None

    def set_execution_context_allocation_strategy(self, strategy):
        self.strategy = strategy

    def set_runtime_cache(self, cache):
        self.cache = cache


class Engine:
    create_runtime_config = RuntimeConfig

    def __init__(self, header, graphs):
        vars(self).update(header)
        self.session, self.session_after_plugins = (
            open_session(ir.from_proto(onnx.load_from_string(graph)), threads=1) if graph else None
            for graph in graphs
        )
        self.instances = [_create_plugin(node, TensorRTPhase.RUNTIME) for node in self.plugins]
        self.io = self.inputs + self.outputs
        self.num_io_tensors, self.largest_batch = len(self.io), self.profile[self.io[0]][2][0]
        # The workspace comes last, so that a plugin that overruns it meets the unreadable page.
        self.offsets, size = {}, 0
        for name, tensor in self.tensors.items():
            if name not in self.io:
                self.offsets[name] = size
                size += 4 * self.largest_batch * math.prod(tensor["sides"])
                size += -size % 256
        self.workspace_at = size
        self.device_memory_size_v2 = size + max((p["workspace"] for p in self.plugins), default=0)

    def get_tensor_name(self, index):
        return self.io[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self.inputs else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return np.dtype(self.tensors[name]["type"])

    def get_tensor_shape(self, name):
        return (-1, *self.tensors[name]["sides"])

    def get_tensor_profile_shape(self, name, _):
        return self.profile[name]

    def create_execution_context(self, setting):
        _require_context()
        if _IS_RTX and setting.cache:
            setting.cache.uses += 1
        strategy = setting.strategy if _IS_RTX else setting
        assert strategy == ExecutionContextAllocationStrategy.USER_MANAGED
        return ExecutionContext(self)


class ExecutionContext:
    def __init__(self, engine):
        self._engine, self._batches, self._addresses, self._callbacks = engine, {}, {}, {}
        self._plugins = [plugin.attach_to_context(None) for plugin in engine.instances]

    def set_device_memory(self, address, size):
        assert size >= self._engine.device_memory_size_v2
        self._workspace = address + self._engine.workspace_at
        self._addresses |= {name: address + at for name, at in self._engine.offsets.items()}

    def set_input_shape(self, name, shape):
        assert 1 <= shape[0] <= self._engine.largest_batch
        assert tuple(shape[1:]) == self._engine.get_tensor_shape(name)[1:]
        self._batches[name] = shape[0]
        return True

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return name in self._engine.io

    def get_tensor_shape(self, name):
        (batch,) = {self._batches[name] for name in self._engine.inputs}
        return (batch, *self._engine.tensors[name]["sides"])

    def is_stream_capturable(self, _):
        return True

    def execute_async_v3(self, stream):
        engine, handle = self._engine, ctypes.c_void_p(stream)
        if _driver.cuLaunchHostFunc(handle, self._callback(engine.session), None):
            return False
        # The length of a Loop is read by the host, which rules out a CUDA graph.
        if "num_dets" in engine.outputs and not engine.plugins:
            return _driver.cuStreamSynchronize(handle) == 0
        batch = self.get_tensor_shape(engine.io[0])[0]
        for node, plugin in zip(engine.plugins, self._plugins, strict=True):
            ends = (node["inputs"], node["outputs"])
            tensors = [_describe(engine.tensors, names, batch) for names in ends]
            addresses = [[self._addresses[name] for name in names] for names in ends]
            try:
                plugin.on_shape_change(*tensors)
                plugin.enqueue(*tensors, *addresses, self._workspace, stream)
            except Exception:  # As in the real bindings, the cause is lost.
                return False
        if engine.session_after_plugins:
            callback = self._callback(engine.session_after_plugins)
            return _driver.cuLaunchHostFunc(handle, callback, None) == 0
        return True

    def _callback(self, session):
        """Return a C callback that runs one of the engine's graphs.

        Like a kernel, it keeps the addresses that it was given. It lives as long as this context.
        """
        key = (session, *self._addresses.items())
        if key not in self._callbacks:
            feeds = {tensor.name: self._array(tensor.name) for tensor in session.get_inputs()}
            targets = [self._array(tensor.name) for tensor in session.get_outputs()]

            def run(_):
                for target, result in zip(targets, session.run(None, feeds), strict=True):
                    target[...] = result

            self._callbacks[key] = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(run)
        return self._callbacks[key]

    def _array(self, name):
        shape, dtype = self.get_tensor_shape(name), self._engine.get_tensor_dtype(name)
        memory = ctypes.c_char * (math.prod(shape) * dtype.itemsize)
        return np.frombuffer(memory.from_address(self._addresses[name]), dtype).reshape(shape)
