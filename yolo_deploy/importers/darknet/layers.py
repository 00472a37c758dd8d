"""Darknet's layers as plain data, and Architecture, which is a list of them.

A layer's `sources` are the absolute indices, in that list, of the layers that it reads.
"""

from dataclasses import dataclass, field
from typing import Literal

from yolo_deploy.core.spec import DECODERS
from yolo_deploy.graph.heads.base import HeadDecoder

Activation = Literal["linear", "leaky", "logistic", "mish", "relu", "relu6", "swish", "h_swish"]


@dataclass(frozen=True)
class Layer:
    line: int | None = field(default=None, compare=False, kw_only=True)
    """Where the layer's section starts in its cfg."""


@dataclass(frozen=True)
class WindowLayer(Layer):
    """A layer that slides a window over its input, with `stride` along both axes by default."""

    stride_y: int | None = field(default=None, kw_only=True)
    """The vertical stride, where it differs. `stride` is then the horizontal one."""


@dataclass(frozen=True)
class Convolution(WindowLayer):
    filters: int
    size: int
    stride: int
    padding: int
    activation: Activation
    batch_normalize: bool
    groups: int = 1
    dilation: int = 1
    """As in Darknet, it multiplies the padding too, so it does not change the output's shape."""


@dataclass(frozen=True)
class Local(Layer):
    """A convolution with its own kernel and bias at each position."""

    filters: int
    size: int
    stride: int
    padding: int
    activation: Activation


@dataclass(frozen=True)
class Connected(Layer):
    """A fully connected layer."""

    outputs: int
    activation: Activation


@dataclass(frozen=True)
class MaxPool(WindowLayer):
    size: int
    stride: int
    padding: int | None = None
    """The total padding along each axis, where it is not Darknet's default of size - 1."""

    @property
    def total_padding(self) -> int:
        return self.size - 1 if self.padding is None else self.padding


@dataclass(frozen=True)
class GlobalAveragePool(Layer):
    pass


@dataclass(frozen=True)
class Upsample(Layer):
    stride: int


@dataclass(frozen=True)
class Reorg(Layer):
    """YOLOv2's [reorg]. It has the output shape of space-to-depth, but another order of values."""

    stride: int


@dataclass(frozen=True)
class SpaceToDepth(Layer):
    stride: int


@dataclass(frozen=True)
class Route(Layer):
    """Concatenates its sources. With `groups`, it takes one slice of each one's channels."""

    sources: tuple[int, ...]
    groups: int = 1
    group_id: int = 0


@dataclass(frozen=True)
class Shortcut(Layer):
    """Adds its sources to the previous layer's output."""

    sources: tuple[int, ...]
    activation: Activation = "linear"


@dataclass(frozen=True)
class Scale(Layer):
    """Multiplies its source by the previous output: [sam], or [scale_channels] if `per_channel`."""

    sources: tuple[int]
    per_channel: bool


@dataclass(frozen=True)
class Dropout(Layer):
    pass


@dataclass(frozen=True)
class Softmax(Layer):
    pass


@dataclass(frozen=True)
class DetectionHead(Layer):
    """A [yolo], [Gaussian_yolo], [region] or [detection] layer."""

    kind: str
    """The name of its decoder."""
    classes: int
    anchors: tuple[tuple[float, float], ...]
    """In input pixels, but in cells for [region] and fractions of the input for [detection]."""
    scale_xy: float = 1.0
    distance_exponent: float | None = None
    side: int = 0
    """The width and height of a [detection] layer's grid, which its flat input does not show."""

    @property
    def decoder(self) -> HeadDecoder:
        return DECODERS[self.kind]


def strides(layer: Layer) -> tuple[int, int]:
    """Return a layer's vertical and horizontal stride, which are 1 if it has none."""
    stride: int = getattr(layer, "stride", 1)
    return getattr(layer, "stride_y", None) or stride, stride


@dataclass(frozen=True)
class Architecture:
    name: str = field(compare=False)
    width: int
    height: int
    layers: tuple[Layer, ...]
    channels: int = 3
    letterbox: bool = False
    notes: tuple[str, ...] = field(default=(), compare=False)
    """What the user should be told about the cfg, such as the lines that were ignored."""

    @property
    def heads(self) -> dict[int, DetectionHead]:
        """The head layers, by their index."""
        return {i: layer for i, layer in enumerate(self.layers) if isinstance(layer, DetectionHead)}

    @property
    def has_dense_layers(self) -> bool:
        return any(isinstance(layer, Connected | Local) for layer in self.layers)

    def locate(self, index: int) -> str:
        """Return where a layer is, for an error message."""
        line = self.layers[index].line
        return f"{self.name}, line {line}" if line else f"{self.name}, layer {index}"
