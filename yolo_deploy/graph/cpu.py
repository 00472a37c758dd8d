"""Tune a graph for ONNX Runtime's CPU kernels. The file keeps the form that TensorRT likes."""

import onnx_ir as ir

from yolo_deploy.graph.fp16 import to_fp32
from yolo_deploy.graph.integer_cpu import use_integer_kernels
from yolo_deploy.graph.mish import algebraic_mish


def tune_for_cpu(model: ir.Model) -> None:
    to_fp32(model)
    use_integer_kernels(model)
    algebraic_mish(model)
