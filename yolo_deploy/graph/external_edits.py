"""Find, and where possible undo, what a graph optimizer has done to one of our own files."""

import onnx_ir as ir

from yolo_deploy.core.spec import INPUT, ModelSpec
from yolo_deploy.graph.topology import add_constant, array_of, convolutions, name_of


def irreversible_change(model: ir.Model, spec: ModelSpec) -> str | None:
    """Return a phrase that completes "another tool has ...", if a change cannot be undone."""
    images = next(iter(model.graph.inputs), None)
    if images is None or images.name != INPUT:
        return f"renamed the input `{INPUT}`"
    if images.dtype != ir.DataType.FLOAT:
        return f"changed the type of the images to {images.dtype}"
    if images.shape and isinstance(batch := images.shape[0], int) and batch > 0:
        return f"fixed the size of the batch at {batch}"
    weights = (conv.inputs[1] for conv in convolutions(model).values())
    if spec.precision == "fp32" and any(k and k.dtype == ir.DataType.FLOAT16 for k in weights):
        return "converted the weights to FP16"
    return None


def unshare_quantization_constants(model: ir.Model) -> None:
    """Give each INT8 weight tensor its own values, scale and zero point again.

    Optimizers merge equal constants. On CPUs without VNNI, ONNX Runtime rewrites each tensor and
    its zero point as it loads them, and fails on one that it has already rewritten.
    """
    for node in model.graph:
        operands = [value for value in node.inputs if value is not None]
        if node.op_type == "DequantizeLinear" and all(map(ir.Value.is_initializer, operands)):
            for index, value in enumerate(operands):
                if len(value.uses()) > 1:
                    name = f"{name_of(node.outputs[0])}/copy{index}"
                    node.replace_input_with(index, add_constant(model.graph, name, array_of(value)))
