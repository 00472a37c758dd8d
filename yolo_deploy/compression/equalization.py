"""Even out the ranges of a tensor's channels, which share one INT8 scale.

ReLU, leaky ReLU, pooling and sums commute with a positive gain. So the convolutions that write a
channel can amplify it and those that read it can damp it, with no change in the network's result.
"""

from collections import defaultdict
from itertools import count

import numpy as np
import onnx_ir as ir

from yolo_deploy.compression.statistics import Channels
from yolo_deploy.core.results import Array
from yolo_deploy.graph import topology
from yolo_deploy.graph.topology import array_of, name_of, sides_of

MAX_GAIN = 32  # A channel that is quiet on the calibration images may not be so on others.
FIXED = 0  # The wire of every channel that cannot take a gain.


def equalize(model: ir.Model, statistics: dict[str, Channels]) -> None:
    """Changes the weights, and the statistics to match."""
    wires = _trace_wires(model)
    convs = topology.convolutions(model).values()
    size = 1 + max(int(channels.max()) for channels in wires.values())
    peak, level, importance = np.zeros((3, size))
    feeds_depthwise = np.zeros(size, bool)
    group_of, group_peaks = topology.scale_groups(model), defaultdict[str, float](float)
    for conv in convs:
        name = name_of(conv.inputs[0])
        np.maximum.at(peak, wires[name], statistics[name].peak)
        # The CPU also rounds before the activation, where a deep negative would take the range.
        output = name_of(conv.outputs[0])
        np.maximum.at(peak, wires[output], -statistics[output].low / 2)
        group_peaks[group_of(name)] = max(group_peaks[group_of(name)], statistics[name].peak.max())
    for conv in convs:
        name = name_of(conv.inputs[0])
        feeds_depthwise[wires[name]] |= sides_of(conv.inputs[1])[0] == 1
        np.maximum.at(level, wires[name], group_peaks[group_of(name)])
        np.maximum.at(importance, wires[name], _importance(conv, peak[wires[name]]))
    # A channel's range and the weights that read it trade against each other, so they meet halfway.
    # A depthwise layer has one weight scale for each input, so its inputs are levelled in full.
    gain = np.ones(size)
    live = (peak > 0) & (importance > 0)
    gain[live] = np.clip(
        level[live] * np.sqrt(importance[live]) / peak[live], 1 / MAX_GAIN, MAX_GAIN
    )
    # Dense layers read features that the calibration images may never have shown at full strength.
    # Levelled in full, those would be clipped on the rare classes, so they go half of the way.
    gain[~feeds_depthwise] **= 0.5
    gain[FIXED] = 1

    for conv in convs:
        (x, weights, bias), written = conv.inputs, gain[wires[name_of(conv.outputs[0])]]
        kernel = _by_group(conv) / gain[wires[name_of(x)]].reshape(len(_by_group(conv)), 1, -1, 1)
        topology.set_array(
            weights, kernel.reshape(array_of(weights).shape) * written[:, None, None, None]
        )
        topology.set_array(bias, array_of(bias) * written)
    for name, channels in statistics.items():
        if name in wires:
            factor = gain[wires[name]]
            statistics[name] = Channels(
                channels.low * factor, channels.high * factor, channels.mean * factor
            )


def _by_group(conv: ir.Node) -> Array:
    """The weights as [group, output, input, tap]."""
    weights, groups = array_of(conv.inputs[1]), conv.attributes.get_int("group", 1)
    return weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)


def _importance(conv: ir.Node, peaks: Array) -> Array:
    """From 0 to 1: each input's largest say in any output, beside that output's strongest input."""
    weights = np.abs(_by_group(conv)).max(3)
    says = weights * peaks.reshape(len(weights), 1, -1)
    return (says / np.maximum(says.max(2, keepdims=True), 1e-30)).max(1).ravel()


def _trace_wires(model: ir.Model) -> dict[str, Array]:
    """For each tensor, a number for each channel. Channels with one number need the same gain."""
    graph, numbers = model.graph, count(FIXED + 1)
    wires: dict[ir.Value, Array] = defaultdict(lambda: np.array([FIXED]))
    links: list[tuple[int, int]] = []

    def fix(values: list[ir.Value]) -> None:
        links.extend((wire, FIXED) for value in values for wire in wires[value].tolist())

    def fixed(value: ir.Value) -> Array:
        sides = sides_of(value) if value.shape else []
        return np.full(sides[0] if sides else 1, FIXED)

    wires[graph.inputs[0]] = fixed(graph.inputs[0])
    for node in graph:
        operands, result = topology.computed_inputs(node), node.outputs[0]
        if topology.is_convolution(node):
            wires[result] = np.fromiter(numbers, int, sides_of(result)[0])
        elif not topology.is_feature_map(result):
            fix(operands)
        elif (carried := _carried(node, [wires[operand] for operand in operands])) is not None:
            wires[result] = carried
            if node.op_type == "Add":
                links.extend(zip(*(wires[operand].tolist() for operand in operands), strict=True))
        else:
            fix(operands)
            wires.update((value, fixed(value)) for value in node.outputs)
    fix(list(graph.outputs))
    root = topology.connected(links)
    merged = np.vectorize(lambda wire: FIXED if root(wire) == root(FIXED) else root(wire))
    return {name_of(value): merged(channels) for value, channels in wires.items()}


def _carried(node: ir.Node, operands: list[Array]) -> Array | None:
    """The wires of the result, if the node commutes with a gain on each channel."""
    if node.op_type == "Concat" and topology.moves_values(node):
        return np.concatenate(operands) if node.attributes.get_int("axis") == 1 else None
    if node.op_type == "Slice":
        settings = node.inputs[1:]
        if len(settings) < 3 or len(operands) > 1 or array_of(settings[2]).tolist() != [1]:
            return None
        start, stop, _, *step = (array_of(setting).item() for setting in settings)
        return operands[0][slice(start, stop, *step)]
    commutes = topology.moves_values(node) or topology.is_residual(node)
    return operands[0] if commutes or node.op_type in ("LeakyRelu", "Relu") else None
