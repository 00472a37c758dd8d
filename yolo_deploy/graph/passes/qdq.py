"""Quantize chosen convolutions to symmetric INT8 with Q/DQ nodes, with weight scales per channel.

The file stores the 256 levels as uint8 around a zero point of 128, with FP32 scales, because that
is the form that stock runtimes get right on every CPU:

- Given int8 weights, they choose kernels whose sums saturate on x86 processors without VNNI.
- Given int8 activations, OpenVINO 2026.5 gets concatenations wrong.
- Given FP16 scales, older ONNX Runtimes lower the scores, and newer ones may not load the file.

A back end that needs int8 converts the same levels with `set_integer_types`.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from yolo_deploy.core.results import Array
from yolo_deploy.graph import activations, topology
from yolo_deploy.graph.topology import name_of

RANGES_KEY = "yolo_deploy.cpu_ranges"
SIGNED, UNSIGNED = ir.DataType.INT8, ir.DataType.UINT8
SIGN_BIT = np.uint8(128)
"""Flipping this bit turns an int8 level into the uint8 one that is 128 higher, and back."""
_WORKAROUND_SUFFIX = "/capped"
_SMALLEST_SCALE = 2.0**-24  # This is the smallest FP16 value.


@dataclass(frozen=True)
class QuantizedWeights:
    integers: Array
    scale: Array
    bias: Array


@dataclass(frozen=True)
class Calibration:
    """The quantization parameters of a network. Each dictionary is keyed by a tensor's name."""

    peaks: dict[str, float]
    """The magnitude that becomes 127."""
    ranges: dict[str, tuple[float, float]]
    """The values that become 0 and 255 on the CPU, which also quantizes convolutions' outputs."""
    kernels: dict[str, QuantizedWeights]


@dataclass(frozen=True)
class QatState:
    """The calibration that quantization-aware training found, with the network that it is for."""

    network: bytes
    size: tuple[int, int]
    calibration: Calibration


def quantized_inputs(model: ir.Model, chosen: Collection[str]) -> list[tuple[ir.Node, ir.Value]]:
    """Return where Q/DQ nodes go: each node that reads a tensor in INT8, with that tensor."""
    graph, convs = model.graph, topology.convolutions(model)
    quantized = {convs[name] for name in chosen}
    reads: list[tuple[ir.Node, ir.Value]] = []
    for node in reversed(graph):
        result = node.outputs[0]
        # A pool or a concatenation that only feeds INT8 layers can run in INT8 at no cost.
        only_feeds_int8 = result.consumers() and quantized.issuperset(result.consumers())
        if topology.only_moves_values(node) and only_feeds_int8 and not result.is_graph_output():
            quantized.add(node)
        if node in quantized:
            reads += [(node, operand) for operand in topology.non_constant_inputs(node)]
    in_int8 = {value for _, value in reads}
    for node in filter(topology.is_residual, graph):
        operands = topology.non_constant_inputs(node)
        for branch, skip in (operands, operands[::-1]):
            # If the skip connection is INT8, the Add fuses with the other branch's convolution.
            if skip in in_int8 and activations.activated_convolution(branch) in quantized:
                reads.append((node, skip))
                break
    return reads


def insert_qdq(model: ir.Model, chosen: Collection[str], calibration: Calibration) -> None:
    """Quantize an FP32 network in place. `chosen` names convolutions by their output tensors."""
    graph, convs, reads = model.graph, topology.convolutions(model), quantized_inputs(model, chosen)
    quantized: dict[ir.Value, ir.Value] = {}
    for _, value in reads:
        if value not in quantized:
            quantized[value] = _quantize_activation(graph, value, calibration.peaks[name_of(value)])
    for name, conv in convs.items():
        if name in chosen:
            _quantize_weights(graph, conv, calibration.kernels[name])
    for node, value in reads:
        for index, operand in enumerate(node.inputs):
            if operand is value:
                node.replace_input_with(index, quantized[value])
    graph.sort()
    common.RemoveUnusedNodesPass()(model)
    set_integer_types(model, activations=UNSIGNED, weights=UNSIGNED)
    model.metadata_props[RANGES_KEY] = json.dumps(calibration.ranges)


def remove_openvino_workaround(model: ir.Model) -> None:
    """Remove the Min nodes that only stock OpenVINO needs, so that our back ends can fuse there."""
    for node in model.graph:
        if node.op_type == "Min" and name_of(node.outputs[0]).endswith(_WORKAROUND_SUFFIX):
            node.outputs[0].replace_all_uses_with(topology.non_constant_inputs(node)[0])
    common.RemoveUnusedNodesPass()(model)


def set_integer_types(model: ir.Model, *, activations: ir.DataType, weights: ir.DataType) -> None:
    """Convert the Q/DQ nodes' integers to int8 or uint8. Dequantized values do not change."""
    for node in model.graph:
        if node.op_type == "DequantizeLinear":
            dtype = activations if topology.producer_of(node.inputs[0]) else weights
            for value in filter(None, node.inputs[::2]):  # The levels and their zero point.
                if value.const_value is not None and value.const_value.dtype != dtype:
                    flipped = np.asarray(topology.array_of(value).view(np.uint8) ^ SIGN_BIT)
                    value.const_value = ir.tensor(flipped.view(dtype.numpy()), name=value.name)
                value.type = ir.TensorType(dtype)


def scale_for(peak: Array | float) -> Array:
    """Return the scale for a peak, rounded up to an FP16 value so that the peak still fits."""
    wanted = np.maximum(np.asarray(peak, np.float32) / 127, _SMALLEST_SCALE)
    scale = wanted.astype(np.float16)
    return np.where(scale < wanted, np.nextafter(scale, np.float16(np.inf)), scale).astype(
        np.float32
    )


def _parameters(graph: ir.Graph, name: str, scale: Array) -> list[ir.Value]:
    arrays = {f"{name}/scale": scale, f"{name}/zero": np.zeros_like(scale, np.int8)}
    return [topology.add_constant(graph, key, array) for key, array in arrays.items()]


def _quantize_activation(graph: ir.Graph, value: ir.Value, peak: float) -> ir.Value:
    name = name_of(value)
    parameters = _parameters(graph, name, scale := scale_for(peak))
    if _has_no_activation(value):
        # Where a convolution feeds a QuantizeLinear directly and the batch is dynamic, OpenVINO
        # 2026.5 may give every channel the first one's bias. This Min keeps the two apart, and
        # changes no result. A Clip would not do, because OpenVINO folds it away.
        limit = topology.add_constant(graph, f"{name}/limit", 127 * scale)
        capped = ir.val(f"{name}{_WORKAROUND_SUFFIX}", ir.DataType.FLOAT, value.shape)
        graph.append(ir.node("Min", [value, limit], outputs=[capped]))
        value = capped
    integers = ir.val(f"{name}/int8", ir.DataType.INT8, value.shape)
    result = ir.val(f"{name}/rounded", ir.DataType.FLOAT, value.shape)
    graph.append(ir.node("QuantizeLinear", [value, *parameters], outputs=[integers]))
    graph.append(ir.node("DequantizeLinear", [integers, *parameters], outputs=[result]))
    return result


def _has_no_activation(value: ir.Value) -> bool:
    """Return whether this is a convolution's own output, or a concatenation that holds one."""
    node = value.producer()
    if node and node.op_type == "Concat":
        return any(map(_has_no_activation, topology.non_constant_inputs(node)))
    return node is not None and node.op_type == "Conv"


def _quantize_weights(graph: ir.Graph, conv: ir.Node, kernel: QuantizedWeights) -> None:
    name = name_of(conv.inputs[1])
    integers = topology.add_constant(graph, f"{name}/int8", kernel.integers)
    result = ir.val(f"{name}/rounded", ir.DataType.FLOAT, kernel.integers.shape)
    inputs = [integers, *_parameters(graph, name, kernel.scale)]
    graph.append(ir.node("DequantizeLinear", inputs, {"axis": 0}, outputs=[result]))
    conv.replace_input_with(1, result)
    topology.set_array(conv.inputs[2], kernel.bias)
