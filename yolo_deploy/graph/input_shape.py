"""Change the shape of the input that another exporter's graph takes."""

import numpy as np
import onnx_ir as ir

from yolo_deploy.graph.topology import add_constant, array_of, name_of, sides_of


def set_input_shape(model: ir.Model, shape: tuple[int | str, ...]) -> None:
    """Forgets every other shape, for inference to find again."""
    model.graph.inputs[0].shape = ir.Shape(shape)
    for node in model.graph:
        for value in node.outputs:
            value.shape = None


def free_batch(model: ir.Model) -> None:
    """For a graph whose shapes are all known. Only running it shows whether that was enough."""
    graph = model.graph
    for node in graph:
        result = node.outputs[0]
        if (
            node.op_type not in ("Reshape", "Resize")
            or not (result.shape or ir.Shape([None])).is_static()
        ):
            continue
        name = f"{name_of(result)}/any_batch"
        if node.op_type == "Reshape":
            node.replace_input_with(1, add_constant(graph, name, np.array([-1, *sides_of(result)])))
        elif len(node.inputs) == 4 and node.inputs[3] is not None:
            scales = array_of(node.inputs[3])[1:] / sides_of(node.inputs[0])
            node.replace_input_with(2, add_constant(graph, name, np.array([1, *scales], "f")))
            node.resize_inputs(3)
    set_input_shape(model, ("batch", *sides_of(graph.inputs[0])))
