"""Count a network's parameters and multiplications."""

import math

import onnx_ir as ir

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")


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
    """Return the multiplications for one image in a convolution or a product of matrices."""
    if node.op_type not in _WEIGHTED:
        return 0
    x, weights, y = (_fixed_sides(value) for value in (*node.inputs[:2], node.outputs[0]))
    if node.op_type == "Gemm":
        return math.prod(weights)
    if node.op_type == "MatMul":
        return math.prod(y) * math.prod(x[-1:])
    return math.prod(y if node.op_type == "Conv" else x) * math.prod(weights[1:])


def _fixed_sides(value: ir.Value | None) -> list[int]:
    """Return the sides whose length is known, which leaves out the batch wherever it is."""
    return [side for side in (value and value.shape) or () if isinstance(side, int)]
