"""Small expressions on top of onnxscript's graph builder.

Tasks and head decoders use these, and are loaded with every model. The graph libraries are slow to
import, so this module imports them only when a graph is built.
"""

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import onnx_ir as ir

Op = Any
"""onnxscript's operator builder. Each call adds a node, as in op.Add(x, 1.0)."""
Value: TypeAlias = "ir.Value"

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


class NmsResult(NamedTuple):
    """The boxes that NMS keeps, best first. All images are zero-padded to the same row count."""

    counts: Value
    """The number of rows that each image uses, as int32 [batch, 1]."""
    boxes: Value
    scores: Value
    classes: Value
    indices: "Value | None" = None
    """Each box's flat index among the predictions, in (head, anchor, y, x) order, as int32."""


class SelectBoxes(Protocol):
    """Adds decode and NMS to a graph, in one of their forms: dynamic, static or as plugins."""

    def __call__(self, with_indices: bool) -> NmsResult: ...


def constant(op: Op, values: Any, dtype: type[np.generic] = np.float32) -> Value:
    import onnx_ir as ir

    name = f"constant{len(op.builder.root.graph.initializers)}"
    return op.initializer(ir.tensor(np.asarray(values, dtype)), name)


def slice_last_axis(op: Op, x: Value, start: int, stop: int, step: int = 1) -> Value:
    """Return x[..., start:stop:step]."""
    return op.Slice(x, [start], [stop], [-1], [step])


def nonzero_indices(op: Op, mask: Value) -> Value:
    """Return the flat indices at which the mask is true."""
    return op.Squeeze(op.NonZero(op.Reshape(mask, [-1])), [0])


def take_rows(op: Op, x: Value, rows: Value, width: int) -> Value:
    """Return the chosen rows of each image: x is [batch, n, width] and `rows` is [batch, k]."""
    return op.GatherElements(x, op.Expand(op.Unsqueeze(rows, [2]), [1, 1, width]), axis=1)


def is_finite(op: Op, x: Value) -> Value:
    return op.LessOrEqual(op.Abs(x), _LARGEST_FLOAT)


def mean_of_four(op: Op, x: Value) -> Value:
    """Average a last axis of length 4.

    In older ONNX Runtimes, ReduceMean gives the wrong shape for a tensor with zero rows.
    """
    quarters = op.Mul(x, 0.25)
    pairs = op.Add(slice_last_axis(op, quarters, 0, 2), slice_last_axis(op, quarters, 2, 4))
    return op.Add(slice_last_axis(op, pairs, 0, 1), slice_last_axis(op, pairs, 1, 2))
