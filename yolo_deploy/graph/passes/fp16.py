"""Convert a graph's weights and activations between FP32 and FP16. Its input is always FP32."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.results import Array
from yolo_deploy.graph.topology import add_constant, array_of, name_of, non_constant_inputs

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
LARGEST_HALF = float(np.finfo(np.float16).max)


def to_fp16(model: ir.Model, keep_fp32: Collection[str] = ()) -> None:
    """Convert a network that has no post-processing.

    Its outputs become FP16, which the plugins read directly. Those named in `keep_fp32` are cast
    back, because they reach the user.
    """
    graph = model.graph
    for name, value in graph.initializers.items():
        if value.dtype != FLOAT:
            continue
        # FP16 has infinity too, which a DETR gives to the anchors that it must not use.
        sizes = np.abs(array_of(value))
        if (peak := sizes.max(initial=0, where=sizes != np.inf)) > LARGEST_HALF:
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
    chains = [chain for node in graph if (chain := _root_mean_square(node))]
    constants = {
        value: array_of(value)
        for chain in chains
        for node in chain
        for value in node.inputs
        if value and value.const_value is not None and value.dtype == FLOAT
    }
    _retype(graph, FLOAT, HALF)
    for chain in chains:
        _restore_fp32(graph, chain, constants)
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


def _root_mean_square(root: ir.Node) -> list[ir.Node]:
    """Return the nodes from a square to this square root, if they are those of a normalization.

    A layer norm or RMS norm that is written out squares its input, and FP16 overflows from 256.
    A trained DETR passes that on some images only, so no check on one image would be enough.
    """
    chain = [root]
    while root.op_type == "Sqrt" and len({*(inputs := non_constant_inputs(chain[0]))}) == 1:
        node = inputs[0].producer()
        if node is None or len(inputs[0].consumers()) > 1:
            break
        chain.insert(0, node)
        operands = non_constant_inputs(node)
        if node.op_type == "Pow" or (node.op_type == "Mul" and operands == operands[:1] * 2):
            return chain
        if node.op_type not in ("Add", "Cast", "ReduceMean", "ReduceSum"):
            break
    return []


def _restore_fp32(graph: ir.Graph, chain: list[ir.Node], constants: dict[ir.Value, Array]) -> None:
    """Make a chain of FP16 nodes compute in FP32, given its constants as they were in FP32."""
    for node in chain:
        for index, value in enumerate(node.inputs):
            name = f"{name_of(node.outputs[0])}/input{index}"
            if value in constants:
                node.replace_input_with(index, add_constant(graph, name, constants[value]))
                if not value.uses():
                    del graph.initializers[name_of(value)]
            elif value and node is chain[0]:
                graph.insert_before(node, cast := _cast(value, FLOAT))
                cast.outputs[0].name = name
                node.replace_input_with(index, cast.outputs[0])
        if node.op_type == "Cast":
            node.attributes["to"] = ir.AttrInt64("to", FLOAT.value)
        node.outputs[0].type = ir.TensorType(FLOAT)
    result = chain[-1].outputs[0]
    uses = result.uses()
    graph.insert_after(chain[-1], cast := _cast(result, HALF))
    for consumer, index in uses:
        consumer.replace_input_with(index, cast.outputs[0])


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
