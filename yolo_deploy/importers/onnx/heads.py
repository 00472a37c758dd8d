"""Find the raw heads in a third-party ONNX graph, and cut the graph so that it ends at them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from yolo_deploy.core.results import Array
from yolo_deploy.graph import topology
from yolo_deploy.graph.passes.cutting import set_graph_outputs
from yolo_deploy.graph.topology import add_constant, array_of, dims_of, name_of


class GraphHead(NamedTuple):
    """A head as a graph holds it: the outputs of the last convolutions at one resolution.

    Each convolution ends one branch, such as the boxes' or the classes'. Concatenated, their
    outputs are the raw head. The network's other outputs, such as prototypes, are held alike.
    """

    grid: tuple[int, int]
    tensors: list[str]
    channels: list[int]

    def with_branches(self, positions: Sequence[int]) -> "GraphHead":
        """Return a head that has only these branches, in this order."""
        tensors = [self.tensors[i] for i in positions]
        return GraphHead(self.grid, tensors, [self.channels[i] for i in positions])


def head_tensor_names(heads: Sequence[GraphHead]) -> list[str]:
    return [name for head in heads for name in head.tensors]


def join_branches(results: dict[str, Array], heads: Sequence[GraphHead]) -> list[Array]:
    """Return each raw head, given the computed tensors by name."""
    return [np.concatenate([results[name] for name in head.tensors], 1) for head in heads]


def find_heads(model: ir.Model) -> list[GraphHead]:
    """Return the heads of a simplified graph with static shapes, in the order of its boxes."""
    by_grid = defaultdict[tuple[int, int], list[ir.Value]](list)
    outputs = model.graph.outputs[:1] if find_prototypes(model) else model.graph.outputs
    for conv in topology.last_convolutions(outputs):
        if topology.is_feature_map(result := conv.outputs[0]):
            _, height, width = dims_of(result)
            by_grid[width, height].append(result)
    return [
        GraphHead(grid, [*map(name_of, branches)], [dims_of(branch)[0] for branch in branches])
        for grid, branches in by_grid.items()
    ]


def find_decoded_tensors(model: ir.Model, boxes: int, row_length: int) -> list[str]:
    """Return the tensors of shape [batch, boxes, row_length] or its transpose, latest first."""
    shapes = ([boxes, row_length], [row_length, boxes])
    values = (value for node in reversed(model.graph) for value in node.outputs)
    return [
        name_of(value)
        for value in values
        if len(value.shape or ()) == 3 and dims_of(value) in shapes
    ]


def find_prototypes(model: ir.Model) -> GraphHead | None:
    """Return a segmentation model's second output: a feature map that no box comes from."""
    outputs = model.graph.outputs
    if [len(output.shape or ()) for output in outputs[:2]] != [3, 4]:
        return None
    boxes, maps = ({*topology.last_convolutions([output])} for output in outputs[:2])
    channels, height, width = dims_of(outputs[1])
    return None if maps <= boxes else GraphHead((width, height), [name_of(outputs[1])], [channels])


def drop_auxiliary_branches(model: ir.Model) -> bool:
    """Drop YOLOv9's auxiliary branches from a simplified graph, and return whether it had any.

    Each branch has its decoded boxes as an output, and two convolutions of its own for each grid.
    The main branch comes last.
    """
    decoded = [output for output in model.graph.outputs if len(output.shape or ()) == 3]
    convs = [topology.last_convolutions([output]) for output in decoded]
    if len(decoded) < 2 or any(output.shape != decoded[0].shape for output in decoded):
        return False
    grids = {tuple(dims_of(conv.outputs[0])[1:]) for conv in convs[0]}
    if len(set().union(*convs)) != 2 * len(grids) * len(decoded):
        return False
    set_graph_outputs(model, [name_of(decoded[-1])])
    return True


def set_constant_channels(
    models: Sequence[ir.Model], tensor: str, channels: slice, constant: float
) -> None:
    """Make some channels of a convolution's output constant, in several copies of one graph.

    The weights are read from the first of the models, which must be simplified.
    """
    convs = [
        next(node for node in model.graph if node.outputs[0].name == tensor) for model in models
    ]
    _, kernel_input, bias_input = (*convs[0].inputs, None)[:3]
    kernel = array_of(kernel_input).copy()
    bias = array_of(bias_input).copy() if bias_input else np.zeros(len(kernel), kernel.dtype)
    kernel[channels], bias[channels] = 0, constant
    for model, conv in zip(models, convs, strict=True):
        conv.resize_inputs(3)
        conv.replace_input_with(1, add_constant(model.graph, f"{tensor}/own_kernel", kernel))
        conv.replace_input_with(2, add_constant(model.graph, f"{tensor}/own_bias", bias))


def join_outputs(model: ir.Model, heads: Sequence[GraphHead]) -> None:
    """Give a graph that ends at the heads' branches one output for each head."""
    graph = model.graph
    branches = iter(list(graph.outputs))
    graph.outputs.clear()
    for index, head in enumerate(heads):
        output, *others = (next(branches) for _ in head.tensors)
        if others:
            joined = ir.val(f"joined{index}", ir.DataType.FLOAT)
            graph.append(ir.node("Concat", [output, *others], {"axis": 1}, outputs=[joined]))
            output = joined
        graph.outputs.append(output)
