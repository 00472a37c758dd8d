"""Make a transformer's graph for one image take any batch.

Attention folds the batch into other axes, and an exporter's constants hide where it went. So the
batch is not looked for. Instead, every tensor that depends on the image holds the images' values
one after another along its first axis: [a, b] becomes [batch * a, b]. Most operators then work as
they are, and the rest are rewritten here. Only running the result shows that none was missed.
"""

from collections.abc import Sequence
from math import prod

import numpy as np
import onnx_ir as ir
from onnxscript import GraphBuilder

from yolo_deploy.graph.passes.input_shape import make_resize_batch_dynamic, set_input_shape
from yolo_deploy.graph.topology import dims_of, non_constant_inputs

_RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_BROADCASTING = {"Add", "Sub", "Mul", "Div", "Where", "MatMul"}


def stack_images(model: ir.Model) -> None:
    """Make the batch dynamic, in a simplified graph whose shapes are known and whose batch is 1."""
    graph = model.graph
    constants = set(graph.initializers)
    nodes, rewriter = list(graph), _Rewriter(graph)
    for node in nodes:
        result = node.outputs[0]
        if not all(value.shape and value.shape.is_static() for value in node.outputs):
            continue
        if node.op_type == "Resize":
            make_resize_batch_dynamic(graph, node)
        elif replacement := rewriter.rewrite(node):
            replacement.shape, replacement.type = result.shape, result.type
            result.replace_all_uses_with(replacement, replace_graph_outputs=True)
    graph.sort()
    for name in sorted(graph.initializers.keys() - constants):
        # The builder that adds the post-processing later would use the same names.
        graph.initializers[name].name = f"any_batch/{name}"
    set_input_shape(model, ("batch", *dims_of(graph.inputs[0])))


class _Rewriter:
    """Builds nodes for a batch. Each value's recorded shape stays that of one image meanwhile."""

    def __init__(self, graph: ir.Graph) -> None:
        builder = GraphBuilder(graph)
        builder.push_module("any_batch")
        self._op = builder.op
        self._batch = self._op.Shape(graph.inputs[0], end=1)
        self._batch.shape = ir.Shape([1])

    def rewrite(self, node: ir.Node) -> ir.Value | None:
        """Return a value to replace the node's result, or None if the node is to stay."""
        op, kind, shape = self._op, node.op_type, _shape(node.outputs[0])
        inputs = [value for value in node.inputs if value is not None]
        if not non_constant_inputs(node) or any(value.shape is None for value in inputs):
            return None
        if kind in _RESHAPES:
            return self._stacked(inputs[0], shape)
        if kind == "Transpose" and (order := node.attributes.get_ints("perm", [1, 0]))[0]:
            moved = op.Transpose(self._unstacked(inputs[0]), perm=[0, *(i + 1 for i in order)])
            return self._stacked(moved, shape)
        if kind == "Gather":
            return self._gather(*inputs, axis=node.attributes.get_int("axis", 0), shape=shape)
        if kind == "Concat" and node.attributes.get_int("axis", 0) % len(shape) == 0:
            return self._stacked(op.Concat(*map(self._unstacked, inputs), axis=1), shape)
        for index, value in enumerate(inputs):
            if kind in ("Concat", "GatherElements", "GridSample"):
                node.replace_input_with(index, self._for_each_image(value))
            elif kind in _BROADCASTING and not (kind == "MatMul" and len(_shape(value)) < 3):
                node.replace_input_with(index, self._broadcastable(value, shape))
        return None

    def _gather(
        self, data: ir.Value, indices: ir.Value, *, axis: int, shape: Sequence[int]
    ) -> ir.Value | None:
        op, sizes = self._op, _shape(data)
        axis %= len(sizes)
        if indices.const_value is not None:
            if axis:
                return None
            return self._stacked(op.Gather(self._unstacked(data), indices, axis=1), shape)
        if prod(sizes[:axis]) > 1:
            return None
        rows = op.Reshape(self._for_each_image(data), [-1, sizes[axis], prod(sizes[axis + 1 :])])
        picks = op.Reshape(indices, [-1, prod(_shape(indices)), 1])
        picks = op.Expand(picks, [1, 1, prod(sizes[axis + 1 :])])
        return self._stacked(op.GatherElements(rows, picks, axis=1), shape)

    def _broadcastable(self, value: ir.Value, result: Sequence[int]) -> ir.Value:
        """Return an operand whose first axis lines up with that of the result."""
        shape = [1] * (len(result) - len(_shape(value))) + _shape(value)
        if value.const_value is not None:
            return self._for_each_image(value) if shape[0] > 1 else value
        return value if shape == _shape(value) else self._stacked(value, shape)

    def _for_each_image(self, value: ir.Value) -> ir.Value:
        """Repeat a constant for each image. Any other value has the batch already."""
        if value.const_value is None:
            return value
        ones = np.ones(len(_shape(value)) - 1, np.int64).tolist()
        repeats = self._op.Concat(self._batch, ones, axis=0) if ones else self._batch
        return _with_shape(self._op.Tile(value, repeats), _shape(value))

    def _unstacked(self, value: ir.Value) -> ir.Value:
        """Return a value with the batch as an axis of its own."""
        result: ir.Value = self._op.Reshape(self._for_each_image(value), [-1, *_shape(value)])
        return result

    def _stacked(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        return _with_shape(self._op.Reshape(value, [-1, *shape[1:]]), shape)


def _shape(value: ir.Value) -> list[int]:
    return [dim for dim in value.shape or () if isinstance(dim, int)]


def _with_shape(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    value.shape = ir.Shape(shape)
    return value
