"""Append post-processing to a network, with onnxscript's graph builder."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript import GraphBuilder

from yolo_deploy.core.spec import ModelSpec, task_of
from yolo_deploy.graph import IR_VERSION, OPSET
from yolo_deploy.graph.ops import NmsResult, Op, Value

FLOAT, INT32, INT64, BOOL = (
    ir.DataType.FLOAT,
    ir.DataType.INT32,
    ir.DataType.INT64,
    ir.DataType.BOOL,
)

NmsImplementation = Callable[[Op, Sequence[Value], ModelSpec, bool], NmsResult]
"""Adds decode and NMS, given the builder, the heads, the spec and `with_indices`."""


def builder_for(model: ir.Model) -> Op:
    """Return a builder that adds nodes to the end of the model's graph."""
    builder = GraphBuilder(model.graph)
    builder.push_module("postprocess")
    return builder.op


def identity_model(spec: ModelSpec) -> ir.Model:
    """Return a model that passes FP32 heads through unchanged, to append post-processing to."""
    inputs = [ir.val(name, FLOAT, ["batch", None, None, None]) for name in spec.network_outputs]
    graph = ir.Graph(inputs, inputs, nodes=[], opset_imports={"": OPSET}, name="postprocess")
    return ir.Model(graph, ir_version=IR_VERSION)


def append_postprocess(op: Op, model: ir.Model, spec: ModelSpec, nms: NmsImplementation) -> None:
    """Let the model's task turn the network's outputs into the outputs that the spec names."""
    network_outputs = list(model.graph.outputs)
    heads = network_outputs[: len(spec.heads)]

    def select_boxes(with_indices: bool) -> NmsResult:
        return nms(op, heads, spec, with_indices)

    results = task_of(spec).postprocess(op, network_outputs, select_boxes, spec)
    model.graph.outputs.clear()
    for value, output in zip(results, spec.outputs, strict=True):
        value.name = output.name
        value.type = ir.TensorType(ir.DataType.from_numpy(np.dtype(output.dtype)))
        has_dynamic_rows = output.per_box and spec.max_detections is None
        value.shape = ir.Shape(
            ["batch", "rows" if has_dynamic_rows else output.shape[0], *output.shape[1:]]
        )
        model.graph.outputs.append(value)


def loop(
    op: Op,
    name: str,
    body: Callable[..., Sequence[Value]],
    *,
    trips: "Value | None" = None,
    initial_condition: "Value | None" = None,
    carried: Sequence[Value] = (),
    scan_output_types: Sequence[ir.DataType] = (),
) -> Any:
    """Add an ONNX Loop, and return its final carried values and its scan outputs.

    `body(op, iteration, *carried)` returns the loop condition, the new carried values, and then the
    scan outputs.
    """
    builder = op.builder
    types = [*(value.dtype for value in carried), *scan_output_types]
    inputs = [ir.val(f"{name}_iteration", INT64, []), ir.val(f"{name}_condition", BOOL, [])]
    inputs += [ir.val(f"{name}_in{i}", value.dtype) for i, value in enumerate(carried)]
    outputs = [ir.val(f"{name}_out{i}", dtype) for i, dtype in enumerate([BOOL, *types])]
    builder.push_module(name)
    graph = builder.subgraph(
        lambda op, iteration, _, *state: [op.Identity(v) for v in body(op, iteration, *state)],
        inputs,
        outputs,
        name=name,
    )
    builder.pop_module()
    results = [ir.val(f"{name}_result{i}", dtype) for i, dtype in enumerate(types)]
    return op.Loop(trips, initial_condition or True, *carried, body=graph, _outputs=results)
