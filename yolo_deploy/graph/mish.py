"""Mish in two exact forms: Mish(x) -> x * tanh(softplus(x)) -> an algebraic form for the CPU."""

from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import RewriteRule, RewriteRuleSet


def _whole(op: Any, x: ir.Value) -> Any:
    return op.Mish(x)


def _split(op: Any, x: ir.Value) -> Any:
    return op.Mul(x, op.Tanh(op.Softplus(x)))


def _algebraic(op: Any, x: ir.Value) -> Any:
    one, two = op.Constant(value_float=1.0), op.Constant(value_float=2.0)
    base = op.Add(op.Exp(x), one)
    return op.Mul(x, op.Sub(one, op.Div(two, op.Add(op.Mul(base, base), one))))


def split_mish(model: ir.Model) -> None:
    """Pointwise operators that every TensorRT version parses, and fuses into one kernel."""
    RewriteRuleSet([RewriteRule(_whole, _split)]).apply_to_model(model)


def algebraic_mish(model: ir.Model) -> None:
    """x * (1 - 2 / ((1 + e^x)^2 + 1)). For FP32 graphs; overflow gives the right limit, x."""
    RewriteRuleSet([RewriteRule(_split, _algebraic)]).apply_to_model(model)
