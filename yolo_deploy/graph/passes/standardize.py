"""Put a network from any framework in one standard form, which the FP16 and INT8 passes rely on.

- Each convolution gets weights and a bias of its own, with batch norm folded in.
- Each Split becomes Slice nodes, so that every node has one output.
- A Resize by an integer factor gets that factor as a constant.
- Reshapes and transposes at the end of a head are removed if they cancel out.
"""

import math

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph import topology
from yolo_deploy.graph.passes.input_shape import make_resize_batch_dynamic
from yolo_deploy.graph.passes.mish import split_mish
from yolo_deploy.graph.passes.simplify import name_outputs, simplify
from yolo_deploy.graph.topology import add_constant, array_of, dims_of, name_of


def standardize(model: ir.Model, spec: ModelSpec) -> None:
    simplify(model)
    graph = model.graph
    for node in list(graph):
        if topology.is_convolution(node):
            _unshare_weights_and_fold_batch_norm(graph, node)
        elif node.op_type == "Split":
            _split_as_slices(graph, node)
        elif node.op_type == "Resize":
            make_resize_batch_dynamic(graph, node)
    for index, head in enumerate(graph.outputs):
        graph.outputs[index] = _skip_cancelling_reshapes(head)
    split_mish(model)
    # Rewritten nodes come with no shapes.
    simplify(model)
    common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    name_outputs(model, spec.network_outputs)
    common.NameFixPass()(model)


def _unshare_weights_and_fold_batch_norm(graph: ir.Graph, conv: ir.Node) -> None:
    """Give a convolution weights and a bias that it shares with no other, and fold batch norm."""
    kernel, result = array_of(conv.inputs[1]), conv.outputs[0]
    has_bias = len(conv.inputs) > 2 and conv.inputs[2] is not None
    bias = array_of(conv.inputs[2]) if has_bias else np.zeros(len(kernel), kernel.dtype)
    match result.consumers():
        case [norm] if norm.op_type == "BatchNormalization" and not result.is_graph_output():
            gamma, beta, mean, variance = (array_of(x).astype(float) for x in norm.inputs[1:])
            gain = gamma / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
            bias = ((bias - mean) * gain + beta).astype(kernel.dtype)
            kernel = (kernel * gain[:, None, None, None]).astype(kernel.dtype)
            norm.outputs[0].replace_all_uses_with(result, replace_graph_outputs=True)
    # Exporters may leave the shape out, and before 10.4 TensorRT cannot infer an INT8 kernel's.
    conv.attributes.add(ir.AttrInt64s("kernel_shape", kernel.shape[2:]))
    conv.resize_inputs(3)
    conv.replace_input_with(1, add_constant(graph, f"{conv.name}/kernel", kernel))
    conv.replace_input_with(2, add_constant(graph, f"{conv.name}/bias", bias))


def _split_as_slices(graph: ir.Graph, split: ir.Node) -> None:
    axis, start = split.attributes.get_int("axis", 0), 0
    lengths = [part.shape[axis] if part.shape else None for part in split.outputs]
    if not all(isinstance(length, int) for length in lengths):
        return
    for part, length in zip(split.outputs, lengths, strict=True):
        assert isinstance(length, int) and part.shape
        name = name_of(part)
        bounds = {"start": start, "stop": start + length, "axis": axis % len(part.shape)}
        slice_inputs = [
            add_constant(graph, f"{name}/{k}", np.array([v])) for k, v in bounds.items()
        ]
        piece = ir.val(name, type=part.type, shape=part.shape)
        graph.insert_before(
            split, ir.node("Slice", [split.inputs[0], *slice_inputs], outputs=[piece])
        )
        part.replace_all_uses_with(piece, replace_graph_outputs=True)
        start += length


def _skip_cancelling_reshapes(head: ir.Value) -> ir.Value:
    """Return the tensor before any final reshapes and transposes whose effects cancel out."""
    dims = dims_of(head)
    identity_indices = np.arange(math.prod(dims)).reshape(dims)
    earliest, value, positions = head, head, identity_indices
    while (node := value.producer()) and node.op_type in ("Reshape", "Transpose"):
        value = topology.non_constant_inputs(node)[0]
        if value.shape is None or math.prod(dims_of(value)) != positions.size:
            break
        if node.op_type == "Reshape":
            positions = positions.reshape(dims_of(value))
        elif (order := node.attributes.get_ints("perm")) and order[0] == 0:
            positions = positions.transpose(np.argsort(order[1:]))
        else:
            break
        if np.array_equal(positions, identity_indices):
            earliest = value
    return earliest
