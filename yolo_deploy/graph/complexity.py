"""Count a network's parameters and multiplications."""

import math

import onnx_ir as ir

_OPS_WITH_WEIGHTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def parameter_count(network: ir.Model) -> int:
    """Count the weights and biases, with batch norm folded in, but not shapes or INT8 scales."""
    counted = (
        value.const_value.size
        for value in network.graph.initializers.values()
        if value.const_value is not None
        and value.dtype != ir.DataType.INT64
        and any(_is_learned_input(node, index) for node, index in value.uses())
    )
    return sum(size for size in counted if size > 1)


def _is_learned_input(node: ir.Node, index: int) -> bool:
    return index == 0 or node.op_type not in ("QuantizeLinear", "DequantizeLinear", "Resize")


def multiplications(node: ir.Node) -> int:
    """Return the multiplications for one image in a convolution or a matrix multiplication."""
    if node.op_type not in _OPS_WITH_WEIGHTS:
        return 0
    x, weights, y = (_static_dims(value) for value in (*node.inputs[:2], node.outputs[0]))
    if node.op_type == "Gemm":
        return math.prod(weights)
    if node.op_type == "MatMul":
        return math.prod(y) * math.prod(x[-1:])
    return math.prod(y if node.op_type == "Conv" else x) * math.prod(weights[1:])


def _static_dims(value: ir.Value | None) -> list[int]:
    """Return the static dimensions, which leaves out the batch on whichever axis it is."""
    return [dim for dim in (value and value.shape) or () if isinstance(dim, int)]
