"""Change the shape of the input that another exporter's graph takes."""

import numpy as np
import onnx_ir as ir

from yolo_deploy.graph.topology import (
    add_constant,
    dims_of,
    is_feature_map,
    name_of,
    non_constant_inputs,
)


def set_input_shape(model: ir.Model, shape: tuple[int | str, ...]) -> None:
    """Set the input's shape, and clear every other shape for shape inference to find again."""
    model.graph.inputs[0].shape = ir.Shape(shape)
    for node in model.graph:
        for value in node.outputs:
            value.shape = None


def make_batch_dynamic(model: ir.Model) -> None:
    """Make the batch dynamic, in a graph whose shapes are all known.

    Only running the graph shows whether the batch is also hard-coded in some other node.
    """
    graph = model.graph
    for node in graph:
        result = node.outputs[0]
        if node.op_type == "Reshape" and result.shape and result.shape.is_static():
            shape = np.array([-1, *dims_of(result)])
            node.replace_input_with(1, add_constant(graph, f"{name_of(result)}/any_batch", shape))
        elif node.op_type == "Resize":
            make_resize_batch_dynamic(graph, node)
    set_input_shape(model, ("batch", *dims_of(graph.inputs[0])))


def make_resize_batch_dynamic(graph: ir.Graph, resize: ir.Node) -> None:
    """Make a Resize take any batch. Its `sizes` input would otherwise include the batch."""
    x, result = resize.inputs[0], resize.outputs[0]
    has_sizes = len(resize.inputs) == 4 and resize.inputs[3] is not None
    if (
        not (x and has_sizes and is_feature_map(x) and is_feature_map(result))
        or "axes" in resize.attributes
    ):
        return
    sizes, name = np.array(dims_of(result)), f"{name_of(result)}/any_batch"
    if not (sizes % dims_of(x)).any():
        scales = np.array([1, *sizes // dims_of(x)], np.float32)
        resize.replace_input_with(2, add_constant(graph, name, scales))
        resize.resize_inputs(3)
    elif len(non_constant_inputs(resize)) == 1:  # A fractional scale could round to another size.
        batch, shape = (ir.val(f"{name}/{part}", ir.DataType.INT64) for part in ("batch", "shape"))
        parts = [batch, add_constant(graph, name, sizes)]
        graph.insert_before(resize, ir.node("Shape", [x], {"end": 1}, outputs=[batch]))
        graph.insert_before(resize, ir.node("Concat", parts, {"axis": 0}, outputs=[shape]))
        resize.replace_input_with(3, shape)
