"""Questions about an ONNX graph: its constants, shapes, convolutions and residual sums."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx_ir as ir

from yolo_deploy.core.results import Array


def name_of(value: ir.Value | None) -> str:
    assert value is not None
    assert value.name
    return value.name


def array_of(value: ir.Value | None) -> Array:
    assert value is not None
    assert value.const_value is not None
    return value.const_value.numpy()


def producer_of(value: ir.Value | None) -> ir.Node | None:
    return None if value is None else value.producer()


def set_array(value: ir.Value | None, array: Array) -> None:
    assert value is not None
    value.const_value = ir.tensor(array.astype(array_of(value).dtype), name=value.name)


def dims_of(value: ir.Value | None) -> list[int]:
    """Return a tensor's shape without its batch."""
    assert value is not None
    assert value.shape is not None
    return [dim for dim in value.shape[1:] if isinstance(dim, int)]


def is_feature_map(value: ir.Value) -> bool:
    return value.shape is not None and len(value.shape) == 4 and len(dims_of(value)) == 3


def non_constant_inputs(node: ir.Node) -> list[ir.Value]:
    """Return the node's inputs that are not constants."""
    return [value for value in node.inputs if value is not None and value.const_value is None]


def is_convolution(node: ir.Node) -> bool:
    """Return whether this is a 2D convolution with constant weights, which may be quantized."""
    if node.op_type != "Conv" or (weights := node.inputs[1]) is None:
        return False
    if (source := weights.producer()) and source.op_type == "DequantizeLinear":
        return True
    return weights.const_value is not None and len(weights.const_value.shape) == 4


def convolutions(model: ir.Model) -> dict[str, ir.Node]:
    """Return the model's convolutions in order, by the name of each one's output."""
    return {name_of(node.outputs[0]): node for node in model.graph if is_convolution(node)}


def only_moves_values(node: ir.Node) -> bool:
    """Return whether it only selects or rearranges values, and so commutes with quantization."""
    if node.op_type != "Concat" and len(non_constant_inputs(node)) != 1:
        return False
    if node.op_type == "Resize":
        return node.attributes.get_string("mode", "nearest") == "nearest"
    if node.op_type == "Pad":
        return node.attributes.get_string("mode") == "edge"
    if node.op_type == "Concat":
        return len(non_constant_inputs(node)) == len(node.inputs)
    return node.op_type in ("Identity", "MaxPool", "Slice")


def is_residual(node: ir.Node) -> bool:
    """Return whether the node adds two feature maps of the same shape."""
    operands = non_constant_inputs(node)
    if node.op_type != "Add" or len(operands) != 2 or not all(map(is_feature_map, operands)):
        return False
    return dims_of(operands[0]) == dims_of(operands[1])


def last_convolutions(values: Iterable[ir.Value]) -> list[ir.Node]:
    """Return the nearest convolutions that the values come from, in the order of their use."""
    found, seen, pending = [], set(), list(values)[::-1]
    while pending:
        node = pending.pop().producer()
        if node is None or node in seen:
            continue
        seen.add(node)
        # Ultralytics decodes DFL with a fixed one-channel convolution, which is skipped here.
        if is_convolution(node) and not _reads_softmax(node):
            found.append(node)
        else:
            pending += non_constant_inputs(node)[::-1]
    return found


def _reads_softmax(node: ir.Node) -> bool:
    source = producer_of(node.inputs[0])
    while source and source.op_type in ("Transpose", "Reshape", "Cast"):
        source = producer_of(source.inputs[0])
    return source is not None and source.op_type == "Softmax"


def connected(links: Iterable[tuple[Any, Any]]) -> Callable[[Any], Any]:
    """Return a function that maps each item to the root of its connected component."""
    parents: dict[Any, Any] = {}

    def root(item: Any) -> Any:
        while item in parents:
            # Path halving keeps the union-find trees shallow.
            parents[item] = parents.get(parents[item], parents[item])
            item = parents[item]
        return item

    for first, second in links:
        if root(first) != root(second):
            parents[root(first)] = root(second)
    return root


def scale_groups(model: ir.Model) -> Callable[[str], str]:
    """Return a function that maps each tensor's name to the group whose INT8 scale it shares.

    Tensors that are joined by pooling, concatenation and the like then need no rescaling.
    """
    return connected(
        (name_of(node.outputs[0]), name_of(operand))
        for node in model.graph
        if only_moves_values(node)
        for operand in non_constant_inputs(node)
    )


def add_constant(graph: ir.Graph, name: str, array: Array) -> ir.Value:
    tensor = ir.tensor(np.asarray(array), name=name)
    value = ir.val(name, tensor.dtype, np.shape(array), const_value=tensor)
    graph.register_initializer(value)
    return value
