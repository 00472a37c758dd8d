"""HeadDecoder: the channel layout of one kind of head, and its decode in ONNX operators."""

from yolo_deploy.core.spec import Head, ModelSpec
from yolo_deploy.graph.ops import Op, Value, slice_last_axis


class HeadDecoder:
    """Decodes YOLOv3's head. A subclass overrides what its own head does differently.

    In the methods, `rows` has one prediction's raw values on its last axis: the box, the
    objectness and then the classes. `cell` has each prediction's column and row, and `anchor` has
    its anchor's width and height in input pixels.
    """

    name: str
    kernel_id: int | None = None
    """Its case in plugins/heads.cuh, if it has one. Engines store it, so it never changes."""
    has_anchors = True
    has_objectness = True
    has_bins = False
    """Whether the distance to each edge of a box is a distribution over bins, as in DFL."""
    has_uncertainty = False
    """Whether each of the box's four values is followed by its uncertainty."""
    has_bounded_size = False
    """Whether a box's size is (2 * sigmoid)² times its anchor's, and not an exponential."""
    is_rotated = False
    """Whether `boxes` gives a centre, a size and an angle in place of corners."""
    has_queries = False
    """Whether its predictions are a DETR's queries, which have no fixed place or order."""
    anchors_in_cells = False
    """Whether a Darknet cfg gives its anchors in cells, and not in pixels."""
    is_activated = False
    """Whether the network gives probabilities, so that the decoder applies no sigmoid."""
    is_flat = False
    """Whether the head is one vector in which a cell's boxes share their classes, as in YOLOv1."""
    uses_softmax = False
    """Whether the classes go through one softmax, and not through a sigmoid each."""
    default_scale_xy = 1.0

    def box_values(self, bins: int = 1) -> int:
        """Return the number of values that describe a box's position and size."""
        return 4

    def values_per_box(self, classes: int, bins: int = 1) -> int:
        return self.box_values(bins) + self.has_objectness + classes

    def output_size(self, head: Head, classes: int) -> int:
        """Return the number of values in the head's output for one image."""
        return head.predictions * head.values_per_box(classes)

    def to_planes(self, op: Op, raw: Value, head: Head, classes: int) -> Value:
        """Return the head's FP32 output as [batch, anchors, values, cells]."""
        return op.Reshape(raw, [0, len(head.anchors), head.values_per_box(classes), head.cells])

    def score_bound(self, op: Op, planes: Value, head: Head, classes: int) -> "Value | None":
        """Return an upper bound on each prediction's scores as [batch, anchors, cells], or None.

        A prediction whose bound is below the confidence threshold is never decoded.
        """
        return self.probability(op, op.Gather(planes, self.box_values(), axis=2))

    def boxes(
        self, op: Op, rows: Value, cell: Value, anchor: Value, head: Head, spec: ModelSpec
    ) -> Value:
        """Return each prediction's corners, in input pixels."""
        offset = op.Sub(op.Mul(self.offset(op, rows), head.scale_xy), (head.scale_xy - 1) / 2)
        centre = op.Mul(op.Add(cell, offset), strides(head, spec))
        half = op.Mul(op.Mul(self.size(op, rows), anchor), 0.5)
        return op.Concat(op.Sub(centre, half), op.Add(centre, half), axis=-1)

    def offset(self, op: Op, rows: Value) -> Value:
        """Return where each box's centre lies in its cell."""
        return self.probability(op, slice_last_axis(op, rows, 0, 2))

    def size(self, op: Op, rows: Value) -> Value:
        """Return each box's width and height, as multiples of its anchor's."""
        return op.Exp(slice_last_axis(op, rows, 2, 4))

    def scores(self, op: Op, rows: Value, head: Head, classes: int) -> Value:
        """Return each prediction's score for each class."""
        first = head.values_per_box(0)
        raw = slice_last_axis(op, rows, first, first + classes)
        scores = op.Softmax(raw, axis=-1) if self.uses_softmax else self.probability(op, raw)
        return op.Mul(self.objectness(op, rows), scores) if self.has_objectness else scores

    def objectness(self, op: Op, rows: Value) -> Value:
        return self.probability(
            op, slice_last_axis(op, rows, self.box_values(), self.box_values() + 1)
        )

    def probability(self, op: Op, raw: Value) -> Value:
        return raw if self.is_activated else op.Sigmoid(raw)


def strides(head: Head, spec: ModelSpec) -> list[float]:
    """Return the width and height of a cell, in input pixels."""
    return [spec.width / head.grid_width, spec.height / head.grid_height]
