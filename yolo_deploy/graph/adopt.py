"""Find the raw heads in another exporter's graph, and make a network that ends at them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir
from onnx import version_converter

from yolo_deploy.errors import YoloDeployError
from yolo_deploy.graph import OPSET, topology
from yolo_deploy.graph.cutting import cut_at
from yolo_deploy.graph.fp16 import to_fp32
from yolo_deploy.graph.input_shape import free_batch
from yolo_deploy.graph.simplify import lift_constants, simplify
from yolo_deploy.graph.topology import name_of, sides_of
from yolo_deploy.spec import INPUT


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
