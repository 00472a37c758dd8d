"""Tune a graph for ONNX Runtime's CPU kernels. The file's own graph suits any runtime."""

import base64

import onnx_ir as ir

from yolo_deploy.graph.metadata import CPU_FORM_KEY, checksum
from yolo_deploy.graph.passes.fp16 import FLOAT, to_fp32
from yolo_deploy.graph.passes.integer_kernels import CONTRIB, use_integer_kernels
from yolo_deploy.graph.passes.mish import algebraic_mish


def tune_for_cpu(model: ir.Model) -> None:
    to_fp32(model)
    use_integer_kernels(model)
    algebraic_mish(model)


def store_cpu_form(model: ir.Model) -> None:
    """Store the tuned nodes in the model's metadata. They read the model's own weights.

    Python and C++ can then open the file with no graph library, and neither repeats these passes.
    """
    tune_for_cpu(tuned := model.clone())
    graph, stored = tuned.graph, model.graph.initializers
    if [node.op_type for node in graph] == [node.op_type for node in model.graph]:
        return
    # The passes add tensors or cast existing ones to FP32, but never change their values.
    for name in [name for name in stored if name in graph.initializers]:
        value = graph.initializers.pop(name)
        if value.dtype != stored[name].dtype:
            value.replace_all_uses_with(as_fp32 := ir.val(f"{name}/fp32", FLOAT))
            cast = ir.node("Cast", [value], {"to": FLOAT.value}, outputs=[as_fp32])
            graph.insert_before(graph[0], cast)
    tuned_proto = ir.to_proto(tuned)
    patch = type(tuned_proto)()
    patch.graph.node.extend(tuned_proto.graph.node)
    patch.graph.initializer.extend(tuned_proto.graph.initializer)
    patch.opset_import.extend(
        entry for entry in tuned_proto.opset_import if entry.domain == CONTRIB
    )
    nodes = [ir.to_proto(node) for node in model.graph]
    encoded = base64.b64encode(patch.SerializeToString()).decode()
    model.metadata_props[CPU_FORM_KEY] = f"{checksum(nodes):08x}{encoded}"
