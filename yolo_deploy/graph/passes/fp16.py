"""Convert a graph's weights and activations between FP32 and FP16. Its input is always FP32."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.graph.topology import array_of, name_of

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
LARGEST_HALF = float(np.finfo(np.float16).max)


def to_fp16(model: ir.Model, keep_fp32: Collection[str] = ()) -> None:
    """Convert a network that has no post-processing.

    Its outputs become FP16, which the plugins read directly. Those named in `keep_fp32` are cast
    back, because they reach the user.
    """
    graph = model.graph
    for name, value in graph.initializers.items():
        if value.dtype == FLOAT and (peak := np.abs(array_of(value)).max(initial=0)) > LARGEST_HALF:
            raise YoloDeployError(
                f"{name} holds {peak:,.0f} once batch norm is folded in, and FP16 ends at "
                f"{LARGEST_HALF:,.0f}. Keep this model in FP32."
            )
    images = graph.inputs[0]
    cast = _cast(images, HALF)
    for consumer, index in images.uses():
        if consumer is not cast:
            consumer.replace_input_with(index, cast.outputs[0])
    graph.insert_before(graph[0], cast)
    _retype(graph, FLOAT, HALF)
    for index, result in enumerate(graph.outputs):
        if (name := name_of(result)) in keep_fp32:
            result.name = f"{name}_fp16"
            graph.append(cast := _cast(result, FLOAT))
            cast.outputs[0].name = name
            graph.outputs[index] = cast.outputs[0]


def to_fp32(model: ir.Model) -> None:
    """Convert everything to FP32, which is the fastest way for a CPU to run an FP16 file."""
    images = model.graph.inputs[0]
    for node in images.consumers():
        if node.op_type == "Cast" and node.attributes.get_int("to") in (FLOAT, HALF):
            node.outputs[0].replace_all_uses_with(images)
            model.graph.remove(node, safe=True)
    images.type = ir.TensorType(FLOAT)
    _retype(model.graph, HALF, FLOAT)


def emulate_fp16(model: ir.Model) -> None:
    """Compute in FP32, but round each FP16 tensor as it is written, as tensor cores do."""
    to_round = [value for node in model.graph for value in node.outputs if value.dtype == HALF]
    to_fp32(model)
    for value in to_round:
        if (uses := value.uses()) and (node := value.producer()):
            down = _cast(value, HALF)
            up = _cast(down.outputs[0], FLOAT)
            model.graph.insert_after(node, [down, up])
            for consumer, index in uses:
                consumer.replace_input_with(index, up.outputs[0])


def _cast(value: ir.Value, to: ir.DataType) -> ir.Node:
    result = ir.val(f"{value.name}_{to.short_name()}", to, value.shape)
    return ir.node("Cast", [value], {"to": to.value}, outputs=[result])


def _retype(graph: ir.Graph, old: ir.DataType, new: ir.DataType) -> None:
    for value in graph.initializers.values():
        is_resize_scale = any(node.op_type == "Resize" and index for node, index in value.uses())
        if value.dtype == old and not (is_resize_scale and new == HALF):
            value.const_value = ir.tensor(array_of(value).astype(new.numpy()), name=value.name)
            value.type = ir.TensorType(new)
    for node in graph:
        if node.op_type == "Cast" and node.attributes.get_int("to") == old:
            node.attributes["to"] = ir.AttrInt64("to", new.value)
        if (fill := node.attributes.get_tensor("value")) is not None and fill.dtype == old:
            retyped = ir.tensor(fill.numpy().astype(new.numpy()))
            node.attributes["value"] = ir.AttrTensor("value", retyped)
        for value in node.outputs:
            if value.dtype == old:
                value.type = ir.TensorType(new)
