"""What the tails need on top of onnxscript's graph builder."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript import GraphBuilder

from yolo_deploy.core.spec import DETECTION_OUTPUTS, ModelSpec, detection_layouts
from yolo_deploy.graph import IR_VERSION, OPSET

Op = Any
"""Makes a node from each call, as in op.Add(x, 1.0)."""
Value = ir.Value

FLOAT, INT32, INT64, BOOL = (
    ir.DataType.FLOAT,
    ir.DataType.INT32,
    ir.DataType.INT64,
    ir.DataType.BOOL,
)


def extend(model: ir.Model) -> Op:
    builder = GraphBuilder(model.graph)
    builder.push_module("tail")
    return builder.op


def model_of_heads(spec: ModelSpec) -> ir.Model:
    """A model that returns the FP32 heads that it is given, for a tail to be appended to."""
    inputs = [ir.val(name, FLOAT, ["batch", None, None, None]) for name in spec.head_names]
    graph = ir.Graph(inputs, inputs, nodes=[], opset_imports={"": OPSET}, name="tail")
    return ir.Model(graph, ir_version=IR_VERSION)


def constant(op: Op, values: Any, dtype: ir.DataType = FLOAT) -> Value:
    name = f"table{len(op.builder.root.graph.initializers)}"
    return op.initializer(ir.tensor(np.asarray(values, dtype.numpy())), name)


def columns(op: Op, x: Value, start: int, stop: int, step: int = 1) -> Value:
    """x[..., start:stop:step]"""
    return op.Slice(x, [start], [stop], [-1], [step])


def positions(op: Op, mask: Value) -> Value:
    """The flat indices at which the mask is true."""
    return op.Squeeze(op.NonZero(op.Reshape(mask, [-1])), [0])


def loop(
    op: Op,
    name: str,
    body: Callable[..., Sequence[Value]],
    *,
    trips: Value | None = None,
    start_if: Value | None = None,
    carried: Sequence[Value] = (),
    collected: Sequence[ir.DataType] = (),
) -> Any:
    """body(op, turn, *carried) returns whether to go on, the carried values and those collected."""
    builder = op.builder
    types = [*(value.dtype for value in carried), *collected]
    inputs = [ir.val(f"{name}_turn", INT64, []), ir.val(f"{name}_goes_on", BOOL, [])]
    inputs += [ir.val(f"{name}_in{i}", value.dtype) for i, value in enumerate(carried)]
    outputs = [ir.val(f"{name}_out{i}", dtype) for i, dtype in enumerate([BOOL, *types])]
    builder.push_module(name)
    graph = builder.subgraph(
        lambda op, turn, _, *state: [op.Identity(v) for v in body(op, turn, *state)],
        inputs,
        outputs,
        name=name,
    )
    builder.pop_module()
    results = [ir.val(f"{name}_result{i}", dtype) for i, dtype in enumerate(types)]
    return op.Loop(trips, start_if or True, *carried, body=graph, _outputs=results)


def set_detection_outputs(model: ir.Model, spec: ModelSpec, results: Sequence[Value]) -> None:
    layouts = detection_layouts(spec.rows)
    model.graph.outputs.clear()
    for value, name, (dtype, shape) in zip(results, DETECTION_OUTPUTS, layouts, strict=True):
        value.name, value.type = name, ir.TensorType(ir.DataType.from_numpy(np.dtype(dtype)))
        grows = spec.max_detections is None and name != DETECTION_OUTPUTS[0]
        value.shape = ir.Shape(["batch", "rows" if grows else shape[0], *shape[1:]])
        model.graph.outputs.append(value)
