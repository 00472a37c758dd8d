"""Convert another exporter's graph to the opset that we write."""

import math

import numpy as np
import onnx_ir as ir
from onnx import version_converter

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.graph import OPSET
from yolo_deploy.graph.passes.simplify import simplify
from yolo_deploy.graph.topology import add_constant, name_of

# ONNX's converter cannot take GridSample back from opset 20, but it passes over other domains.
_SET_ASIDE = "yolo_deploy.unconverted"
_OLDER_SAMPLING_MODES = {"linear": "bilinear", "cubic": "bicubic"}


def at_our_opset(model: ir.Model) -> ir.Model:
    """Return a graph that has a static input in our opset, simplified and with no metadata."""
    simplify(model)
    for node in list(model.graph):
        if node.op_type == "Gelu" and node.attributes.get_string("approximate", "none") == "none":
            _write_out_gelu(model.graph, node)
        elif node.op_type == "GridSample":
            mode = node.attributes.get_string("mode", "linear")
            node.attributes["mode"] = ir.AttrString("mode", _OLDER_SAMPLING_MODES.get(mode, mode))
            node.domain, model.opset_imports[_SET_ASIDE] = _SET_ASIDE, 1
    try:
        model = ir.from_proto(version_converter.convert_version(ir.to_proto(model), OPSET))
    except (RuntimeError, version_converter.ConvertError) as error:
        raise YoloDeployError(
            f"the file's opset, {model.opset_imports['']}, does not convert to {OPSET}. "
            f"Make it again with an opset from 12 to {OPSET}."
        ) from error
    for node in model.graph:
        if node.domain == _SET_ASIDE:
            node.domain = ""
    simplify(model)
    model.metadata_props.clear()
    return model


def _write_out_gelu(graph: ir.Graph, gelu: ir.Node) -> None:
    """Replace Gelu, which came with opset 20, by (erf(x / √2) + 1) * x / 2."""
    x, result = gelu.inputs[0], gelu.outputs[0]
    root_two, one, half = (
        add_constant(graph, f"{name_of(result)}/{number:.2}", np.array(number, np.float32))
        for number in (math.sqrt(2), 1.0, 0.5)
    )
    steps: list[tuple[str, list[ir.Value | None]]] = [
        ("Div", [root_two]),
        ("Erf", []),
        ("Add", [one]),
        ("Mul", [x]),
        ("Mul", [half]),
    ]
    value = x
    for index, (operator, others) in enumerate(steps):
        output = ir.val(f"{name_of(result)}/step{index}", type=result.type, shape=result.shape)
        graph.insert_before(gelu, ir.node(operator, [value, *others], outputs=[output]))
        value = output
    result.replace_all_uses_with(output, replace_graph_outputs=True)
    graph.remove(gelu, safe=True)
