"""Replace Q/DQ convolutions with ONNX Runtime's integer kernels, with uint8 tensors between them.

Those kernels quantize a convolution's output as well as its input, so this is not TensorRT's
arithmetic. In return they take a zero point, which gives one-sided activations twice the levels.
"""

import json
import math
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from yolo_deploy.core.results import Array
from yolo_deploy.graph import activations, topology
from yolo_deploy.graph.passes.qdq import RANGES_KEY, SIGN_BIT, SIGNED, remove_openvino_workaround
from yolo_deploy.graph.topology import array_of, name_of, producer_of

CONTRIB = "com.microsoft"
LOOKUP_ROWS = 16  # Table lookups are split into rows, which GatherElements runs in parallel.


def uint8_parameters(low: float, high: float) -> tuple[Array, Array]:
    """Return the scale and the zero point that map this range to uint8."""
    # Even an all-zero tensor needs a scale large enough for the next layer's bias to fit in int32.
    scale = max(high - low, 1e-3) / 255
    return np.asarray(scale, np.float32), np.asarray(round(-low / scale), np.uint8)


def use_integer_kernels(model: ir.Model) -> None:
    """Rewrite a graph whose float tensors are FP32. A graph with no INT8 is left as it is."""
    if RANGES_KEY not in model.metadata_props:
        return
    remove_openvino_workaround(model)
    graph = model.graph
    for node in graph:
        if node.op_type == "QuantizeLinear":
            for consumer in node.outputs[0].consumers():
                consumer.outputs[0].replace_all_uses_with(topology.non_constant_inputs(node)[0])
    convs = [c for c in topology.convolutions(model).values() if producer_of(c.inputs[1])]
    lowering = _Lowering(graph, convs, json.loads(model.metadata_props[RANGES_KEY]))
    for conv in convs:
        lowering.convolution(conv)
    # Float layers go on reading the float graph; nodes left without consumers are removed.
    for conv in convs:
        old = conv.outputs[0]
        new = lowering.add(
            "DequantizeLinear", lowering.convolution(conv), *lowering.parameters(old)
        )
        new.type, new.shape = old.type, old.shape
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    graph.opset_imports[CONTRIB] = 1
    graph.sort()
    common.RemoveUnusedNodesPass()(model)


class _Lowering:
    """Builds the uint8 version of each float tensor, once, when it is first needed."""

    def __init__(self, graph: ir.Graph, convs: list[ir.Node], ranges: dict[str, Any]) -> None:
        self._graph, self._convs, self._ranges = graph, set(convs), ranges
        self._integers: dict[ir.Value, ir.Value] = {}
        self._count = 0

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> ir.Value:
        domain = CONTRIB if operator in ("NhwcMaxPool", "QLinearAdd", "QLinearLeakyRelu") else ""
        values = [x if x is None or isinstance(x, ir.Value) else self._constant(x) for x in inputs]
        node = ir.node(operator, values, attributes, domain=domain, outputs=[ir.val(self._name())])
        self._graph.append(node)
        return node.outputs[0]

    def parameters(self, value: ir.Value) -> tuple[Array, Array]:
        return uint8_parameters(*self._ranges[name_of(value)])

    def convolution(self, conv: ir.Node) -> ir.Value:
        (x, weights, bias), result = conv.inputs, conv.outputs[0]
        if result not in self._integers:
            dequantize = producer_of(weights)
            assert x is not None and dequantize is not None
            kernel, scale = dequantize.inputs[:2]
            int_bias = array_of(bias) / (array_of(scale).astype(float) * self.parameters(x)[0])
            self._integers[result] = self.add(
                "QLinearConv",
                *self._operand(x),
                *(self._signed(kernel), scale, np.zeros_like(array_of(scale), np.int8)),
                *self.parameters(result),
                np.rint(int_bias).astype(np.int32),
                **conv.attributes,
            )
        return self._integers[result]

    def _signed(self, kernel: ir.Value | None) -> ir.Value | None:
        """Return the weights as int8, with which the kernels are twice as fast on most CPUs.

        Nodes convert them, so that the stored CPU graph needs no copy of the weights. The runtime
        evaluates those nodes once, as it loads.
        """
        if array_of(kernel).dtype == np.int8:
            return kernel
        return self.add("Cast", self.add("BitwiseXor", kernel, SIGN_BIT), to=SIGNED.value)

    def _operand(self, value: ir.Value) -> tuple[Any, ...]:
        return self._integer(value), *self.parameters(value)

    def _integer(self, value: ir.Value) -> ir.Value:
        if value not in self._integers:
            self._integers[value] = self._lower(value)
        return self._integers[value]

    def _lower(self, value: ir.Value) -> ir.Value:
        node, conv = value.producer(), activations.activated_convolution(value)
        if node and conv in self._convs:
            assert conv is not None
            return self.convolution(conv) if node is conv else self._activation(node, conv)
        if node and topology.only_moves_values(node):
            moved = topology.non_constant_inputs(node)
            inputs = [self._integer(x) if x in moved else x for x in node.inputs]
            if node.op_type == "MaxPool":
                # After a float layer the runtime would pick its slow channels-first pool.
                names = ("auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides")
                pool_attributes = {
                    name: node.attributes[name] for name in names if name in node.attributes
                }
                pooled = self.add("NhwcMaxPool", self._channels_last(inputs[0]), **pool_attributes)
                return self._channels_first(pooled)
            return self.add(node.op_type, *inputs, **node.attributes)
        if node and topology.is_residual(node):
            first, second = topology.non_constant_inputs(node)
            if self._convs & {activations.activated_convolution(x) for x in (first, second)}:
                operands = (*self._operand(first), *self._operand(second))
                return self.add("QLinearAdd", *operands, *self.parameters(value))
        return self.add("QuantizeLinear", value, *self.parameters(value))

    def _activation(self, node: ir.Node, conv: ir.Node) -> ir.Value:
        conv_output, value = conv.outputs[0], node.outputs[0]
        x, scale, zero = self._operand(conv_output)
        if node.op_type in ("LeakyRelu", "Relu") and node.inputs[0] is conv_output:
            alpha = node.attributes.get_float("alpha", 0.0 if node.op_type == "Relu" else 0.01)
            operands = (x, scale, zero, *self.parameters(value))
            return self.add("QLinearLeakyRelu", *operands, alpha=alpha)
        # Any other activation has only 256 possible inputs, so it becomes a lookup table.
        new_scale, new_zero = self.parameters(value)
        results = activations.activate(value, (np.arange(256) - int(zero)) * float(scale))
        table = np.clip(np.rint(results / new_scale) + new_zero, 0, 255).astype(np.uint8)
        channels, height, width = topology.dims_of(value)
        rows = math.gcd(LOOKUP_ROWS, channels * height * width)
        x = self.add("Reshape", self._channels_last(x), [rows, -1])
        positions = self.add("Cast", x, to=ir.DataType.INT32.value)
        y = self.add("GatherElements", np.tile(table, (rows, 1)), positions, axis=1)
        y = self.add("Reshape", y, [-1, height, width, channels])
        return self._channels_first(y)

    def _channels_last(self, x: ir.Value | None) -> ir.Value:
        """These transposes cancel those that the runtime puts around its integer convolutions."""
        return self.add("Transpose", x, perm=[0, 2, 3, 1])

    def _channels_first(self, x: ir.Value) -> ir.Value:
        return self.add("Transpose", x, perm=[0, 3, 1, 2])

    def _constant(self, values: Any) -> ir.Value:
        return topology.add_constant(self._graph, self._name(), np.asarray(values))

    def _name(self) -> str:
        self._count += 1
        return f"integer{self._count}"
