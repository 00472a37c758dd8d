"""Activations, whatever operators they are written in, as functions of one tensor."""

from collections.abc import Callable
from functools import cache, reduce

import numpy as np
import onnx_ir as ir

from yolo_deploy.core.results import Array
from yolo_deploy.graph.topology import array_of, computed_inputs, is_convolution

# Operators in a row. Without a bound, each residual sum would be followed back to the first.
_DEEPEST_ACTIVATION = 24


def _hard_sigmoid(node: ir.Node, x: Array) -> Array:
    setting = node.attributes.get_float
    return np.clip(x * setting("alpha", 0.2) + setting("beta", 0.5), 0, 1)


def _plain(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda _, *operands: function(*operands)


_OPERATORS: dict[str, Callable[..., Array]] = {
    "Add": _plain(np.add),
    "Clip": lambda _, x, low=-np.inf, high=np.inf: np.clip(x, low, high),
    "Div": _plain(np.divide),
    "Exp": _plain(np.exp),
    "Greater": _plain(np.greater),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda _, x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda node, x: np.where(x > 0, x, x * node.attributes.get_float("alpha", 0.01)),
    "Less": _plain(np.less),
    "Log": _plain(np.log),
    "Max": lambda _, *operands: reduce(np.maximum, operands),
    "Min": lambda _, *operands: reduce(np.minimum, operands),
    "Mul": _plain(np.multiply),
    "Neg": _plain(np.negative),
    "Pow": _plain(np.power),
    "Reciprocal": _plain(np.reciprocal),
    "Relu": lambda _, x: np.maximum(x, 0),
    "Sigmoid": lambda _, x: (1 + np.tanh(x / 2)) / 2,
    "Softplus": lambda _, x: np.logaddexp(0, x),
    "Sub": _plain(np.subtract),
    "Tanh": _plain(np.tanh),
    "Where": _plain(np.where),
}


def source_of(value: ir.Value) -> ir.Value:
    """The earliest tensor that `value` is a pointwise function of, which may be itself."""
    return _source(value, {}, _DEEPEST_ACTIVATION)


def _source(value: ir.Value, known: dict[ir.Value, ir.Value], depth: int) -> ir.Value:
    if value not in known:
        known[value], node = value, value.producer()
        if depth and node and node.op_type in _OPERATORS:
            constants = [x for x in node.inputs if x is None or x.const_value is not None]
            if all(x is not None and array_of(x).size == 1 for x in constants):
                sources = {_source(x, known, depth - 1) for x in computed_inputs(node)}
                known[value] = sources.pop() if len(sources) == 1 else value
    return known[value]


def activate(value: ir.Value, x: Array) -> Array:
    """What `value` would be, were x its source."""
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
    """The convolution that `value` is a pointwise function of, if there is one."""
    node = source_of(value).producer()
    return node if node and is_convolution(node) else None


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
