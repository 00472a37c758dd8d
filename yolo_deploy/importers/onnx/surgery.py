"""Find the raw heads in another exporter's graph, and make a network that ends at them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx import version_converter

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import INPUT
from yolo_deploy.graph import OPSET, topology
from yolo_deploy.graph.passes.cutting import cut_at
from yolo_deploy.graph.passes.fp16 import to_fp32
from yolo_deploy.graph.passes.input_shape import free_batch
from yolo_deploy.graph.passes.simplify import lift_constants, simplify
from yolo_deploy.graph.topology import add_constant, array_of, name_of, sides_of


class Level(NamedTuple):
    """The last convolutions at one resolution. Joined, they are a head."""

    grid: tuple[int, int]
    tensors: list[str]
    channels: list[int]


def tensors_of(levels: Sequence[Level]) -> list[str]:
    return [name for level in levels for name in level.tensors]


def tidy(model: ir.Model) -> None:
    """FP32, with its weights in memory, one input called `images` and a name on each layer."""
    graph = model.graph
    ir.external_data.load_to_model(model)
    for weight in [value for value in graph.inputs if value.is_initializer()]:
        graph.inputs.remove(weight)
    lift_constants(model)
    to_fp32(model)
    graph.inputs[0].name = INPUT
    for node in graph:
        node.name = node.name or f"{node.op_type}_{node.outputs[0].name}"


def normalize_input(model: ir.Model, mean: Array, std: Array) -> None:
    """Make the graph start with (images - mean) / std, given a value of each for each channel."""
    graph, images = model.graph, model.graph.inputs[0]
    uses, start, result = images.uses(), graph[0], images
    for operator, name, values in (("Sub", "input_mean", mean), ("Div", "input_std", std)):
        operands = [result, add_constant(graph, name, values.astype(np.float32)[:, None, None])]
        result = ir.val(f"{name}/applied", ir.DataType.FLOAT)
        graph.insert_before(start, ir.node(operator, operands, outputs=[result], name=name))
    for node, index in uses:
        node.replace_input_with(index, result)


def set_channels(models: Sequence[ir.Model], tensor: str, channels: slice, constant: float) -> None:
    """Make some channels of a convolution's output constant, in each form of one graph.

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


def keep_main_branch(model: ir.Model) -> bool:
    """Drop YOLOv9's auxiliary branches from a simplified graph, and return whether it had any.

    Each branch has a table of boxes as an output, and two convolutions of its own for each grid.
    The main branch comes last.
    """
    tables = [output for output in model.graph.outputs if len(output.shape or ()) == 3]
    ends = [topology.last_convolutions([table]) for table in tables]
    if len(tables) < 2 or any(table.shape != tables[0].shape for table in tables):
        return False
    grids = {tuple(sides_of(conv.outputs[0])[1:]) for conv in ends[0]}
    if len(set().union(*ends)) != 2 * len(grids) * len(tables):
        return False
    cut_at(model, [name_of(tables[-1])])
    return True


def has_mask_prototypes(model: ir.Model) -> bool:
    """A segmentation model's second output is a feature map that its boxes do not come from."""
    outputs = model.graph.outputs
    if [len(output.shape or ()) for output in outputs[:2]] != [3, 4]:
        return False
    boxes, maps = ({*topology.last_convolutions([output])} for output in outputs[:2])
    return not maps <= boxes


def find_levels(model: ir.Model) -> list[Level]:
    """For a simplified graph with fixed shapes, in the order that its output lists them."""
    by_grid = defaultdict[tuple[int, int], list[ir.Value]](list)
    for conv in topology.last_convolutions(model.graph.outputs):
        if topology.is_feature_map(result := conv.outputs[0]):
            _, height, width = sides_of(result)
            by_grid[width, height].append(result)
    return [
        Level(grid, [*map(name_of, parts)], [sides_of(part)[0] for part in parts])
        for grid, parts in by_grid.items()
    ]


def find_tables(model: ir.Model, rows: int, columns: int) -> list[str]:
    """The tensors that hold such a table for each image, either way round. The last comes first."""
    values = (value for node in reversed(model.graph) for value in node.outputs if value.shape)
    return [
        name_of(value)
        for value in values
        if len(value.shape or ()) == 3 and sides_of(value) in ([rows, columns], [columns, rows])
    ]


def end_at_heads(model: ir.Model, levels: Sequence[Level]) -> ir.Model:
    """For a graph with a fixed input shape. The result has our opset and a dynamic batch."""
    cut_at(model, tensors_of(levels))
    simplify(model)
    model = _in_our_opset(model)
    simplify(model)
    graph = model.graph
    parts = iter(list(graph.outputs))
    graph.outputs.clear()
    for index, level in enumerate(levels):
        head, *others = (next(parts) for _ in level.tensors)
        if others:
            joined = ir.val(f"joined{index}", ir.DataType.FLOAT)
            graph.append(ir.node("Concat", [head, *others], {"axis": 1}, outputs=[joined]))
            head = joined
        graph.outputs.append(head)
    free_batch(model)
    model.metadata_props.clear()
    return model


def _in_our_opset(model: ir.Model) -> ir.Model:
    try:
        return ir.from_proto(version_converter.convert_version(ir.to_proto(model), OPSET))
    except (RuntimeError, version_converter.ConvertError) as error:
        raise YoloDeployError(
            f"the file's opset, {model.opset_imports['']}, does not convert to {OPSET}. "
            f"Make it again with an opset from 12 to {OPSET}."
        ) from error
