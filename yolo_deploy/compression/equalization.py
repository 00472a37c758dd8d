"""Cross-layer equalization: even out the ranges of channels that share one INT8 scale.

ReLU, leaky ReLU, pooling and sums commute with a positive gain. So the convolutions that write a
channel can amplify it and those that read it can scale it back down, with no change in the
network's result.
"""

from collections import defaultdict
from itertools import count

import numpy as np
import onnx_ir as ir

from yolo_deploy.compression.statistics import ChannelStatistics
from yolo_deploy.core.results import Array
from yolo_deploy.graph import topology
from yolo_deploy.graph.topology import array_of, dims_of, name_of

MAX_GAIN = 32  # A channel that is quiet on the calibration images may not be so on others.
FIXED = 0  # This is the gain id of every channel that cannot be rescaled.


def equalize(model: ir.Model, statistics: dict[str, ChannelStatistics]) -> None:
    """Rescale the model's weights in place, and update the statistics to match."""
    gain_ids = _assign_gain_ids(model)
    convs = topology.convolutions(model).values()
    size = 1 + max(int(channels.max()) for channels in gain_ids.values())
    peak, target_peak, importance = np.zeros((3, size))
    feeds_depthwise = np.zeros(size, bool)
    group_of, group_peaks = topology.scale_groups(model), defaultdict[str, float](float)
    for conv in convs:
        name = name_of(conv.inputs[0])
        np.maximum.at(peak, gain_ids[name], statistics[name].peak)
        # The CPU also quantizes before the activation, where a large negative value would use up
        # the range.
        output = name_of(conv.outputs[0])
        np.maximum.at(peak, gain_ids[output], -statistics[output].low / 2)
        group_peaks[group_of(name)] = max(group_peaks[group_of(name)], statistics[name].peak.max())
    for conv in convs:
        name = name_of(conv.inputs[0])
        feeds_depthwise[gain_ids[name]] |= dims_of(conv.inputs[1])[0] == 1
        np.maximum.at(target_peak, gain_ids[name], group_peaks[group_of(name)])
        np.maximum.at(importance, gain_ids[name], _importance(conv, peak[gain_ids[name]]))
    # A gain that gives a channel finer steps gives the weights that read it coarser ones, so the
    # square root splits the difference.
    # A depthwise layer has one weight scale for each input, so its inputs are fully equalized.
    gain = np.ones(size)
    is_live = (peak > 0) & (importance > 0)
    gain[is_live] = np.clip(
        target_peak[is_live] * np.sqrt(importance[is_live]) / peak[is_live], 1 / MAX_GAIN, MAX_GAIN
    )
    # Other layers read features that the calibration images may never have shown at full strength.
    # Full equalization would clip those on rare classes, so it goes only half of the way.
    gain[~feeds_depthwise] **= 0.5
    gain[FIXED] = 1

    for conv in convs:
        (x, weights, bias), output_gain = conv.inputs, gain[gain_ids[name_of(conv.outputs[0])]]
        kernel = _by_group(conv) / gain[gain_ids[name_of(x)]].reshape(
            len(_by_group(conv)), 1, -1, 1
        )
        topology.set_array(
            weights, kernel.reshape(array_of(weights).shape) * output_gain[:, None, None, None]
        )
        topology.set_array(bias, array_of(bias) * output_gain)
    for name, channels in statistics.items():
        if name in gain_ids:
            factor = gain[gain_ids[name]]
            statistics[name] = ChannelStatistics(
                channels.low * factor, channels.high * factor, channels.mean * factor
            )


def _by_group(conv: ir.Node) -> Array:
    """Return a convolution's weights as [group, output, input, kernel position]."""
    weights, groups = array_of(conv.inputs[1]), conv.attributes.get_int("group", 1)
    return weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)


def _importance(conv: ir.Node, peaks: Array) -> Array:
    """Return each input channel's largest contribution to any output, from 0 to 1.

    A contribution is measured against that of the output's strongest input.
    """
    weights = np.abs(_by_group(conv)).max(3)
    contributions = weights * peaks.reshape(len(weights), 1, -1)
    return (contributions / np.maximum(contributions.max(2, keepdims=True), 1e-30)).max(1).ravel()


def _assign_gain_ids(model: ir.Model) -> dict[str, Array]:
    """Give each channel of each tensor an id. Channels with the same id need the same gain."""
    graph, numbers = model.graph, count(FIXED + 1)
    gain_ids: dict[ir.Value, Array] = defaultdict(lambda: np.array([FIXED]))
    links: list[tuple[int, int]] = []

    def forbid_rescaling(values: list[ir.Value]) -> None:
        links.extend((gain_id, FIXED) for value in values for gain_id in gain_ids[value].tolist())

    def fixed_ids(value: ir.Value) -> Array:
        dims = dims_of(value) if value.shape else []
        return np.full(dims[0] if dims else 1, FIXED)

    gain_ids[graph.inputs[0]] = fixed_ids(graph.inputs[0])
    for node in graph:
        operands, result = topology.non_constant_inputs(node), node.outputs[0]
        if topology.is_convolution(node):
            gain_ids[result] = np.fromiter(numbers, int, dims_of(result)[0])
        elif not topology.is_feature_map(result):
            forbid_rescaling(operands)
        elif (
            propagated := _propagate_ids(node, [gain_ids[operand] for operand in operands])
        ) is not None:
            gain_ids[result] = propagated
            if node.op_type == "Add":
                links.extend(
                    zip(*(gain_ids[operand].tolist() for operand in operands), strict=True)
                )
        else:
            forbid_rescaling(operands)
            gain_ids.update((value, fixed_ids(value)) for value in node.outputs)
    forbid_rescaling(list(graph.outputs))
    root = topology.connected(links)
    merged = np.vectorize(lambda gain_id: FIXED if root(gain_id) == root(FIXED) else root(gain_id))
    return {name_of(value): merged(channels) for value, channels in gain_ids.items()}


def _propagate_ids(node: ir.Node, operands: list[Array]) -> Array | None:
    """Return the gain ids of a node's output, or None if a gain cannot pass through the node."""
    if node.op_type == "Concat" and topology.only_moves_values(node):
        return np.concatenate(operands) if node.attributes.get_int("axis") == 1 else None
    if node.op_type == "Slice":
        slice_inputs = node.inputs[1:]
        if len(slice_inputs) < 3 or len(operands) > 1 or array_of(slice_inputs[2]).tolist() != [1]:
            return None
        start, stop, _, *step = (array_of(slice_input).item() for slice_input in slice_inputs)
        return operands[0][slice(start, stop, *step)]
    commutes = topology.only_moves_values(node) or topology.is_residual(node)
    return operands[0] if commutes or node.op_type in ("LeakyRelu", "Relu") else None
