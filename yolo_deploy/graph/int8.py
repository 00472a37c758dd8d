"""INT8 as TensorRT wants it: symmetric Q/DQ before each chosen convolution, weights per channel."""

import json
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from yolo_deploy.graph import pointwise, topology
from yolo_deploy.graph.topology import Array, name_of

RANGES_KEY = "yolo_deploy.cpu_ranges"
OPSET = 19  # The first with FP16 Q/DQ.
_SMALLEST_SCALE = 2.0**-24  # FP16's.


@dataclass(frozen=True)
class Kernel:
    integers: Array
    scale: Array
    bias: Array


@dataclass(frozen=True)
class Calibration:
    """Each by the name of a tensor."""

    peaks: dict[str, float]
    """The magnitude that becomes 127."""
    ranges: dict[str, tuple[float, float]]
    """The values that become 0 and 255 on the CPU, which also rounds each convolution's output."""
    kernels: dict[str, Kernel]


@dataclass(frozen=True)
class Tuning:
    """A calibration that training has improved, with the equalized network that it belongs to."""

    network: bytes
    size: tuple[int, int]
    calibration: Calibration


def rounded_reads(model: ir.Model, chosen: Collection[str]) -> list[tuple[ir.Node, ir.Value]]:
    """Where Q/DQ goes: each node that reads a tensor in INT8, with that tensor."""
    graph, convs = model.graph, topology.convolutions(model)
    quantized = {convs[name] for name in chosen}
    reads: list[tuple[ir.Node, ir.Value]] = []
    for node in reversed(graph):
        result = node.outputs[0]
        # A pool or a concatenation that only feeds INT8 layers can run in INT8 at no cost.
        only_feeds_int8 = result.consumers() and quantized.issuperset(result.consumers())
        if topology.moves_values(node) and only_feeds_int8 and not result.is_graph_output():
            quantized.add(node)
        if node in quantized:
            reads += [(node, operand) for operand in topology.computed_inputs(node)]
    in_int8 = {value for _, value in reads}
    for node in filter(topology.is_residual, graph):
        operands = topology.computed_inputs(node)
        for branch, skip in (operands, operands[::-1]):
            # With its skip in INT8, the sum fuses with the convolution of its branch.
            if skip in in_int8 and pointwise.activated_convolution(branch) in quantized:
                reads.append((node, skip))
                break
    return reads


def insert_qdq(model: ir.Model, chosen: Collection[str], calibration: Calibration) -> None:
    """For an FP32 network with no tail. `chosen` names convolutions by their outputs."""
    graph, convs, reads = model.graph, topology.convolutions(model), rounded_reads(model, chosen)
    rounded: dict[ir.Value, ir.Value] = {}
    for _, value in reads:
        if value not in rounded:
            rounded[value] = _round_activation(graph, value, calibration.peaks[name_of(value)])
    for name, conv in convs.items():
        if name in chosen:
            _use_kernel(graph, conv, calibration.kernels[name])
    for node, value in reads:
        for index, operand in enumerate(node.inputs):
            if operand is value:
                node.replace_input_with(index, rounded[value])
    graph.sort()
    common.RemoveUnusedNodesPass()(model)
    graph.opset_imports[""] = OPSET
    model.metadata_props[RANGES_KEY] = json.dumps(calibration.ranges)


def unsigned_activations(model: ir.Model) -> None:
    """The same levels, as uint8 around 128. OpenVINO 2026.5 gets signed concatenations wrong."""
    for node in model.graph:
        if node.op_type == "QuantizeLinear" and (zero := node.inputs[2]):
            zero.const_value = ir.tensor(np.array(128, np.uint8), name=zero.name)
            zero.type = node.outputs[0].type = ir.TensorType(ir.DataType.UINT8)


def scale_for(peak: Array | float) -> Array:
    """Exact in FP16, and rounded up so that the peak still fits."""
    wanted = np.maximum(np.asarray(peak, np.float32) / 127, _SMALLEST_SCALE)
    scale = wanted.astype(np.float16)
    return np.where(scale < wanted, np.nextafter(scale, np.float16(np.inf)), scale).astype(
        np.float32
    )


def _parameters(graph: ir.Graph, name: str, scale: Array) -> list[ir.Value]:
    arrays = {f"{name}/scale": scale, f"{name}/zero": np.zeros_like(scale, np.int8)}
    return [topology.add_constant(graph, key, array) for key, array in arrays.items()]


def _round_activation(graph: ir.Graph, value: ir.Value, peak: float) -> ir.Value:
    name = name_of(value)
    parameters = _parameters(graph, name, scale_for(peak))
    integers = ir.val(f"{name}/int8", ir.DataType.INT8, value.shape)
    result = ir.val(f"{name}/rounded", ir.DataType.FLOAT, value.shape)
    graph.append(ir.node("QuantizeLinear", [value, *parameters], outputs=[integers]))
    graph.append(ir.node("DequantizeLinear", [integers, *parameters], outputs=[result]))
    return result


def _use_kernel(graph: ir.Graph, conv: ir.Node, kernel: Kernel) -> None:
    name = name_of(conv.inputs[1])
    integers = topology.add_constant(graph, f"{name}/int8", kernel.integers)
    result = ir.val(f"{name}/rounded", ir.DataType.FLOAT, kernel.integers.shape)
    inputs = [integers, *_parameters(graph, name, kernel.scale)]
    graph.append(ir.node("DequantizeLinear", inputs, {"axis": 0}, outputs=[result]))
    conv.replace_input_with(1, result)
    topology.set_array(conv.inputs[2], kernel.bias)
