"""The base of the tasks whose predictions have more channels than their boxes and classes.

Those channels, such as mask coefficients or keypoints, are network outputs of their own, one for
each head. Decode and NMS never see them, and they are gathered for the surviving boxes alone.
"""

from abc import abstractmethod
from collections.abc import Sequence
from math import prod

from yolo_deploy.core.spec import ModelSpec, Output
from yolo_deploy.graph.ops import Op, SelectBoxes, Value, constant
from yolo_deploy.tasks.base import ExtraChannels
from yolo_deploy.tasks.detect import Detect


class DetectWithExtras(Detect):
    """A detector whose heads have one prediction in each cell, and extra channels beside them."""

    @abstractmethod
    def extra_channels(self, spec: ModelSpec) -> ExtraChannels: ...

    def network_output_sizes(self, spec: ModelSpec) -> dict[str, int]:
        extra = self.extra_channels(spec)
        sizes = {f"{extra.name}{i}": prod(extra.shape) * h.cells for i, h in enumerate(spec.heads)}
        return super().network_output_sizes(spec) | sizes

    def outputs(self, spec: ModelSpec) -> tuple[Output, ...]:
        extra = self.extra_channels(spec)
        output = Output(extra.output, "float32", (spec.rows, *extra.shape), per_box=True)
        return (*super().outputs(spec), output)

    def postprocess(
        self, op: Op, network_outputs: Sequence[Value], select_boxes: SelectBoxes, spec: ModelSpec
    ) -> Sequence[Value]:
        import onnx_ir as ir

        kept, shape = select_boxes(with_indices=True), self.extra_channels(spec).shape
        indices = op.Cast(kept.indices, to=ir.DataType.INT64)
        positions = op.Expand(op.Unsqueeze(indices, [1]), [1, prod(shape), 1])
        raw = op.GatherElements(self._join_heads(op, network_outputs, spec), positions, axis=2)
        values = self.decode_extras(op, self._as_rows(op, raw, spec), indices, spec)
        zero = constant(op, 0)
        is_used = op.Unsqueeze(op.Greater(kept.scores, zero), [*range(2, 2 + len(shape))])
        return kept.counts, kept.boxes, kept.scores, kept.classes, op.Where(is_used, values, zero)

    def predictions(
        self, op: Op, network_outputs: Sequence[Value], spec: ModelSpec
    ) -> Sequence[Value]:
        raw = self._as_rows(op, self._join_heads(op, network_outputs, spec), spec)
        values = self.decode_extras(op, raw, op.Range(0, spec.predictions, 1), spec)
        return (*super().predictions(op, network_outputs, spec), values)

    def decode_extras(self, op: Op, raw: Value, indices: Value, spec: ModelSpec) -> Value:
        """Decode the extra channels of the predictions with these indices, a row for each."""
        return raw

    def _join_heads(self, op: Op, network_outputs: Sequence[Value], spec: ModelSpec) -> Value:
        """Return the extra channels of every prediction, as [batch, channels, predictions]."""
        channels, count = prod(self.extra_channels(spec).shape), len(spec.heads)
        by_head = zip(network_outputs[count : 2 * count], spec.heads, strict=True)
        return op.Concat(*(op.Reshape(x, [0, channels, h.cells]) for x, h in by_head), axis=2)

    def _as_rows(self, op: Op, channels_first: Value, spec: ModelSpec) -> Value:
        import onnx_ir as ir

        rows = op.Cast(op.Transpose(channels_first, perm=[0, 2, 1]), to=ir.DataType.FLOAT)
        return op.Reshape(rows, [0, 0, *self.extra_channels(spec).shape])
