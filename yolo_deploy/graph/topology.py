"""What the precision passes need to know about a network's graph."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

Array = NDArray[Any]

_POINTWISE: dict[str, Callable[..., Array]] = {
    "Clip": lambda node, x, low, high: np.clip(x, low, high),
    "LeakyRelu": lambda node, x: np.where(x > 0, x, x * node.attributes.get_float("alpha", 0.01)),
    "Mul": lambda node, x, y: x * y,
    "Relu": lambda node, x: np.maximum(x, 0),
    "Sigmoid": lambda node, x: (1 + np.tanh(x / 2)) / 2,
    "Softplus": lambda node, x: np.logaddexp(0, x),
    "Tanh": lambda node, x: np.tanh(x),
}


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


def sides_of(value: ir.Value | None) -> list[int]:
    """The shape without its batch."""
    assert value is not None
    assert value.shape is not None
    return [side for side in value.shape[1:] if isinstance(side, int)]


def computed_inputs(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None and value.const_value is None]


def convolutions(model: ir.Model) -> dict[str, ir.Node]:
    """By the name of their output, in order."""
    return {name_of(node.outputs[0]): node for node in model.graph if node.op_type == "Conv"}


def multiplications(conv: ir.Node) -> int:
    return math.prod(sides_of(conv.outputs[0])) * math.prod(sides_of(conv.inputs[1]))


def moves_values(node: ir.Node) -> bool:
    """It only selects or rearranges values, so it commutes with quantization."""
    if node.op_type == "Resize":
        return node.attributes.get_string("mode", "nearest") == "nearest"
    if node.op_type == "Pad":
        return node.attributes.get_string("mode") == "edge"
    if node.op_type == "Concat":
        return len(computed_inputs(node)) == len(node.inputs)
    return node.op_type in ("Identity", "MaxPool", "Slice")


def is_residual(node: ir.Node) -> bool:
    operands = computed_inputs(node)
    return node.op_type == "Add" and len(operands) == 2 and operands[0].shape == operands[1].shape


def activated_convolution(value: ir.Value) -> ir.Node | None:
    """The convolution that `value` is a pointwise function of, if there is one."""
    node = value.producer()
    if node is None or node.op_type == "Conv":
        return node
    constants = [x for x in node.inputs if x is None or x.const_value is not None]
    if node.op_type not in _POINTWISE or any(x is None or array_of(x).size > 1 for x in constants):
        return None
    sources = {activated_convolution(operand) for operand in computed_inputs(node)}
    return sources.pop() if len(sources) == 1 else None


def activate(value: ir.Value | None, x: Array) -> Array:
    """What `value` would be, were x the output of its activated convolution."""
    assert value is not None
    if (node := value.producer()) is None:
        return array_of(value)
    if node.op_type == "Conv":
        return x
    return _POINTWISE[node.op_type](node, *(activate(operand, x) for operand in node.inputs))


def activation_result(conv: ir.Node) -> ir.Value:
    """The end of the pointwise operators that follow a convolution."""
    value = conv.outputs[0]
    while following := [
        node.outputs[0]
        for node in value.consumers()
        if activated_convolution(node.outputs[0]) is conv
    ]:
        value = following[0]
    return value


def connected(links: Iterable[tuple[Any, Any]]) -> Callable[[Any], Any]:
    """A function that gives one representative for all the things that are linked together."""
    parents: dict[Any, Any] = {}

    def root(item: Any) -> Any:
        while item in parents:
            item = parents[item]
        return item

    for first, second in links:
        if root(first) != root(second):
            parents[root(first)] = root(second)
    return root


def scale_groups(model: ir.Model) -> Callable[[str], str]:
    """Tensors joined by pooling, concatenation and the like share a scale, to need no rescaling."""
    return connected(
        (name_of(node.outputs[0]), name_of(operand))
        for node in model.graph
        if moves_values(node)
        for operand in computed_inputs(node)
    )


def add_constant(graph: ir.Graph, name: str, array: Array) -> ir.Value:
    tensor = ir.tensor(np.asarray(array), name=name)
    value = ir.val(name, tensor.dtype, np.shape(array), const_value=tensor)
    graph.register_initializer(value)
    return value
