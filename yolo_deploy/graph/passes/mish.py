"""Rewrite Mish as x * tanh(softplus(x)) for TensorRT, or in an algebraic form for the CPU."""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript.rewriter import RewriteRule, RewriteRuleSet

from yolo_deploy.graph import activations


def _mish_operator(op: Any, x: ir.Value) -> Any:
    return op.Mish(x)


def _tanh_softplus(op: Any, x: ir.Value) -> Any:
    return op.Mul(x, op.Tanh(op.Softplus(x)))


def _algebraic(op: Any, x: ir.Value) -> Any:
    one, two = op.Constant(value_float=1.0), op.Constant(value_float=2.0)
    base = op.Add(op.Exp(x), one)
    return op.Mul(x, op.Sub(one, op.Div(two, op.Add(op.Mul(base, base), one))))


def split_mish(model: ir.Model) -> None:
    """Write Mish in element-wise operators, which every TensorRT version parses and fuses."""
    _recognize_mish(model.graph)
    common.RemoveUnusedNodesPass()(model)
    RewriteRuleSet([RewriteRule(_mish_operator, _tanh_softplus)]).apply_to_model(model)


def _recognize_mish(graph: ir.Graph) -> None:
    """Recognise Mish numerically, since it is written in many ways and some overflow in FP16."""
    x = np.linspace(-15, 15, 601)
    mish = x * np.tanh(np.logaddexp(0, x))
    for node in graph:
        result = node.outputs[0]
        source = activations.source_of(result)
        if source is result or not np.allclose(activations.activate(result, x), mish, 0, 1e-6):
            continue
        mish_output = ir.val(result.name, type=result.type, shape=result.shape)
        graph.insert_before(node, ir.node("Mish", [source], outputs=[mish_output]))
        result.replace_all_uses_with(mish_output, replace_graph_outputs=True)


def algebraic_mish(model: ir.Model) -> None:
    """Write Mish as x * (1 - 2 / ((1 + e^x)^2 + 1)), which is faster on a CPU.

    The graph must be FP32. Where e^x overflows, the formula gives the right limit, x.
    """
    RewriteRuleSet([RewriteRule(_tanh_softplus, _algebraic)]).apply_to_model(model)
