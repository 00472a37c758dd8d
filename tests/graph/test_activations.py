"""Finding the input of an activation takes a bounded search."""

import onnx_ir as ir

from yolo_deploy.graph import activations


def test_a_long_chain_of_residual_sums_is_not_followed_to_its_start():
    value = ir.val("image")
    for _ in range(2000):
        branch = ir.node("Conv", [value]).outputs[0]
        value = ir.node("Add", [branch, value]).outputs[0]
    assert activations.source_of(value) is value
