"""Work out the shape of each Darknet layer's output, and refuse layers that do not fit together."""

import math
from typing import NamedTuple

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import MAX_INPUT_DIM, nearest_size
from yolo_deploy.importers.darknet import layers as dn

MAX_VALUES = 2**31 - 1  # TensorRT and our kernels index a tensor with 32 bits.


class Shape(NamedTuple):
    channels: int
    height: int
    width: int

    @property
    def values(self) -> int:
        return self.channels * self.height * self.width

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.channels}"


class _MismatchError(Exception):
    """A layer does not fit its input. `layer_shapes` adds the layer's location to the message."""


class _GridMismatchError(_MismatchError):
    """A mismatch in height or width, which another input size might fix."""


def layer_shapes(architecture: dn.Architecture) -> list[tuple[Shape, Shape]]:
    """Return each layer's input shape, which is the previous layer's output, and its own output."""
    width, height = architecture.width, architecture.height
    if not (1 <= width <= MAX_INPUT_DIM and 1 <= height <= MAX_INPUT_DIM):
        raise YoloDeployError(
            f"size {width}x{height}: each side must be 1 to {MAX_INPUT_DIM:,} pixels."
        )
    image = Shape(architecture.channels, height, width)
    outputs: list[Shape] = []
    for index, layer in enumerate(architecture.layers):
        try:
            _refuse_reading_a_head(architecture, index)
            span = getattr(layer, "size", 1) * getattr(layer, "dilation", 1)
            if max(span, *dn.strides(layer)) > MAX_INPUT_DIM:
                raise _MismatchError(f"the limit for a size or a stride is {MAX_INPUT_DIM:,}.")
            outputs.append(_output_shape(layer, outputs[-1] if outputs else image, outputs))
            if outputs[-1].values > MAX_VALUES:
                raise _MismatchError(f"an output of {outputs[-1]} is over {MAX_VALUES:,} values.")
        except _MismatchError as error:
            problem = f"{architecture.locate(index)}: {error}"
            if isinstance(error, _GridMismatchError):
                problem += f" {_size_advice(architecture)}"
            raise YoloDeployError(problem) from None
    return list(zip([image, *outputs[:-1]], outputs, strict=True))


def head_input_size(head: dn.DetectionHead, classes: int) -> int:
    """Return the `filters` or `output` that the layer before a head must have."""
    decoder, boxes = head.decoder, len(head.anchors)
    if decoder.is_flat:
        return head.side**2 * (classes + boxes * decoder.values_per_box(0))
    return boxes * decoder.values_per_box(classes)


def _output_shape(layer: dn.Layer, x: Shape, earlier: list[Shape]) -> Shape:
    match layer:
        case dn.Convolution() | dn.Local():
            groups = getattr(layer, "groups", 1)
            if x.channels % groups or layer.filters % groups:
                raise _MismatchError(
                    f"groups={groups} must divide {x.channels} inputs and {layer.filters} filters."
                )
            return Shape(layer.filters, *_output_size(layer, x, 2 * layer.padding))
        case dn.Connected():
            return Shape(layer.outputs, 1, 1)
        case dn.MaxPool():
            return Shape(x.channels, *_output_size(layer, x, layer.total_padding))
        case dn.GlobalAveragePool():
            return Shape(x.channels, 1, 1)
        case dn.Upsample():
            return Shape(x.channels, x.height * layer.stride, x.width * layer.stride)
        case dn.Reorg(stride=stride) | dn.SpaceToDepth(stride=stride):
            if isinstance(layer, dn.Reorg) and x.channels % stride**2:
                raise _MismatchError(f"[reorg] needs channels in multiples of {stride**2}.")
            if x.height % stride or x.width % stride:
                raise _GridMismatchError(f"stride={stride} does not divide {x}.")
            return Shape(x.channels * stride**2, x.height // stride, x.width // stride)
        case dn.Route():
            sources = [earlier[source] for source in layer.sources]
            _require_same_grid(sources)
            if any(source.channels % layer.groups for source in sources):
                raise _MismatchError(f"groups={layer.groups} does not divide the channels.")
            return sources[0]._replace(channels=sum(s.channels for s in sources) // layer.groups)
        case dn.Shortcut():
            _require_same_grid([x, *(earlier[source] for source in layer.sources)])
        case dn.Scale():
            source = earlier[layer.sources[0]]
            if x != (Shape(source.channels, 1, 1) if layer.per_channel else source):
                raise _MismatchError(f"{x} cannot scale {source}.")
            return source
        case dn.DetectionHead():
            flat = layer.decoder.is_flat
            key, found = ("output", x.values) if flat else ("filters", x.channels)
            if found != (needed := head_input_size(layer, layer.classes)):
                raise _MismatchError(
                    f"classes={layer.classes} with {len(layer.anchors)} boxes a cell needs "
                    f"{key}={needed} in the layer before, which has {key}={found}."
                )
    return x


def _output_size(
    layer: dn.Convolution | dn.Local | dn.MaxPool, x: Shape, total_padding: int
) -> list[int]:
    """Return the height and width of the layer's output."""
    if min(x[1:]) + total_padding < layer.size:
        raise _GridMismatchError(f"a kernel of size {layer.size} does not fit in {x}.")
    axes = zip(x[1:], dn.strides(layer), strict=True)
    return [(length + total_padding - layer.size) // stride + 1 for length, stride in axes]


def _refuse_reading_a_head(architecture: dn.Architecture, index: int) -> None:
    """Refuse a layer that reads a head, whose half-decoded values only Darknet computes."""
    layer = architecture.layers[index]
    previous = [] if isinstance(layer, dn.Route) or not index else [index - 1]
    for source in (*previous, *getattr(layer, "sources", ())):
        if isinstance(architecture.layers[source], dn.DetectionHead):
            raise _MismatchError(
                f"this layer reads the output of a head (layer {source}), which is not supported. "
                "A [route] to a layer before the head usually belongs here."
            )


def _require_same_grid(shapes: list[Shape]) -> None:
    if len({shape[1:] for shape in shapes}) > 1:
        raise _GridMismatchError(f"{' and '.join(map(str, shapes))} do not line up.")


def layer_strides(architecture: dn.Architecture) -> list[int]:
    """Return each layer's total stride: the input pixels between two cells of its output.

    Where the two axes differ, this is their least common multiple.
    """
    strides = [(1, 1)]
    for layer in architecture.layers:
        (total_y, total_x), (stride_y, stride_x) = strides[-1], dn.strides(layer)
        if isinstance(layer, dn.Route):
            strides.append(strides[layer.sources[0] + 1])
        elif isinstance(layer, dn.Upsample):
            strides.append((max(total_y // stride_y, 1), max(total_x // stride_x, 1)))
        else:
            strides.append((total_y * stride_y, total_x * stride_x))
    return [math.lcm(*pair) for pair in strides[1:]]


def _size_advice(architecture: dn.Architecture) -> str:
    width, height, step = architecture.width, architecture.height, max(layer_strides(architecture))
    if width % step == 0 and height % step == 0:
        return "Check the layers that it refers to."
    nearest = nearest_size(width, height, step)
    return f"Size {width}x{height} does not suit it: use multiples of {step}, such as {nearest}."
