"""Give an INT8 network the types that TensorRT needs. The file's own graph suits any runtime."""

import onnx_ir as ir

from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph.passes.fp16 import HALF, to_fp16
from yolo_deploy.graph.passes.qdq import SIGNED, remove_openvino_workaround, set_integer_types

_FP16_QDQ_OPSET = 19


def tune_for_gpu(model: ir.Model, spec: ModelSpec) -> None:
    """Convert an INT8 network that has no post-processing to signed int8 and FP16.

    TensorRT accepts only a zero point of 0, and runs each layer that is left out of INT8 in the
    type that the graph gives it. FP32 and FP16 networks need no change.
    """
    if spec.precision != "int8":
        return
    remove_openvino_workaround(model)
    set_integer_types(model, activations=SIGNED, weights=SIGNED)
    model.graph.opset_imports[""] = _FP16_QDQ_OPSET
    # Some files of format 1 are in FP16 already.
    if not any(value.dtype == HALF for value in model.graph.initializers.values()):
        to_fp16(model, keep_fp32=spec.output_names)
