"""Find activation functions in a graph and evaluate them, whatever operators they are written in.

An activation is any chain of element-wise operators that depends on a single tensor, its source.
"""

from collections.abc import Callable
from functools import cache, reduce

import numpy as np
import onnx_ir as ir

from yolo_deploy.core.results import Array
from yolo_deploy.graph.topology import array_of, is_convolution, non_constant_inputs

# This is the longest chain of operators that is searched. Without a limit, each residual sum would
# be followed back through all the earlier ones.
_MAX_ACTIVATION_DEPTH = 24


def _hard_sigmoid(node: ir.Node, x: Array) -> Array:
    get_attribute = node.attributes.get_float
    return np.clip(x * get_attribute("alpha", 0.2) + get_attribute("beta", 0.5), 0, 1)


def _without_attributes(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda _, *operands: function(*operands)


_OPERATORS: dict[str, Callable[..., Array]] = {
    "Add": _without_attributes(np.add),
    "Clip": lambda _, x, low=-np.inf, high=np.inf: np.clip(x, low, high),
    "Div": _without_attributes(np.divide),
    "Exp": _without_attributes(np.exp),
    "Greater": _without_attributes(np.greater),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda _, x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda node, x: np.where(x > 0, x, x * node.attributes.get_float("alpha", 0.01)),
    "Less": _without_attributes(np.less),
    "Log": _without_attributes(np.log),
    "Max": lambda _, *operands: reduce(np.maximum, operands),
    "Min": lambda _, *operands: reduce(np.minimum, operands),
    "Mul": _without_attributes(np.multiply),
    "Neg": _without_attributes(np.negative),
    "Pow": _without_attributes(np.power),
    "Reciprocal": _without_attributes(np.reciprocal),
    "Relu": lambda _, x: np.maximum(x, 0),
    "Sigmoid": lambda _, x: (1 + np.tanh(x / 2)) / 2,
    "Softplus": lambda _, x: np.logaddexp(0, x),
    "Sub": _without_attributes(np.subtract),
    "Tanh": _without_attributes(np.tanh),
    "Where": _without_attributes(np.where),
}


def source_of(value: ir.Value) -> ir.Value:
    """Return the earliest tensor that `value` is an element-wise function of. It may be itself."""
    return _source(value, {}, _MAX_ACTIVATION_DEPTH)


def _source(value: ir.Value, known: dict[ir.Value, ir.Value], depth: int) -> ir.Value:
    if value not in known:
        known[value], node = value, value.producer()
        if depth and node and node.op_type in _OPERATORS:
            constants = [x for x in node.inputs if x is None or x.const_value is not None]
            if all(x is not None and array_of(x).size == 1 for x in constants):
                sources = {_source(x, known, depth - 1) for x in non_constant_inputs(node)}
                known[value] = sources.pop() if len(sources) == 1 else value
    return known[value]


def activate(value: ir.Value, x: Array) -> Array:
    """Evaluate the activation that ends at `value`, with x in place of its source."""
    source = source_of(value)

    @cache
    def evaluate(operand: ir.Value | None) -> Array:
        if operand is source:
            return x
        if operand is None or (node := operand.producer()) is None:
            return array_of(operand).reshape(())
        return _OPERATORS[node.op_type](node, *map(evaluate, node.inputs))

    with np.errstate(all="ignore"):
        return evaluate(value)


def activated_convolution(value: ir.Value) -> ir.Node | None:
    """Return the convolution that `value` is an element-wise function of, if there is one."""
    node = source_of(value).producer()
    return node if node and is_convolution(node) else None


def activation_result(conv: ir.Node) -> ir.Value:
    """Return the output of the activation that follows a convolution."""
    value = conv.outputs[0]
    while following := [
        node.outputs[0]
        for node in value.consumers()
        if activated_convolution(node.outputs[0]) is conv
    ]:
        value = following[0]
    return value
