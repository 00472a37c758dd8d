"""A PyTorch module for each of Darknet's layers.

A module with weights has `arrays()`, which returns them by name in the order of a .weights file.
Apart from the fully and locally connected ones, the modules also run on an input that is larger or
smaller by a multiple of the network's stride, as multi-scale training needs.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.shapes import Shape
from yolo_deploy.importers.darknet.weights import BATCH_NORM_EPSILON

_ACTIVATIONS: dict[dn.Activation, Callable[[], nn.Module]] = {
    "linear": nn.Identity,
    "leaky": partial(nn.LeakyReLU, 0.1),
    "logistic": nn.Sigmoid,
    "mish": nn.Mish,
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "swish": nn.SiLU,
    "h_swish": nn.Hardswish,
}


def _activation(name: dn.Activation) -> Callable[[Tensor], Tensor]:
    return _ACTIVATIONS[name]()


class ConvolutionModule(nn.Module):
    def __init__(self, layer: dn.Convolution, x: Shape) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            x.channels,
            layer.filters,
            layer.size,
            dn.strides(layer),
            layer.padding * layer.dilation,
            layer.dilation,
            groups=layer.groups,
            bias=not layer.batch_normalize,
        )
        self.norm = (
            nn.BatchNorm2d(layer.filters, BATCH_NORM_EPSILON) if layer.batch_normalize else None
        )
        self.activation = _activation(layer.activation)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        return self.activation(self.norm(x) if self.norm else x)

    def fold_batch_norm(self) -> None:
        if self.norm:
            self.conv, self.norm = nn.utils.fuse_conv_bn_eval(self.conv, self.norm), None

    def arrays(self) -> dict[str, Tensor | None]:
        if not self.norm:
            return {"bias": self.conv.bias, "kernel": self.conv.weight}
        return {
            "bias": self.norm.bias,
            "gamma": self.norm.weight,
            "mean": self.norm.running_mean,
            "variance": self.norm.running_var,
            "kernel": self.conv.weight,
        }


class ConnectedModule(nn.Module):
    def __init__(self, layer: dn.Connected, x: Shape) -> None:
        super().__init__()
        self.linear = nn.Linear(x.values, layer.outputs)
        self.activation = _activation(layer.activation)

    def forward(self, x: Tensor) -> Tensor:
        y = self.activation(self.linear(x.flatten(1)))
        return y.reshape(-1, self.linear.out_features, 1, 1)

    def arrays(self) -> dict[str, Tensor | None]:
        return {"bias": self.linear.bias, "kernel": self.linear.weight}


class LocalModule(nn.Module):
    def __init__(self, layer: dn.Local, x: Shape, y: Shape) -> None:
        super().__init__()
        self.layer, self.y, self.patch = layer, y, x.channels * layer.size**2
        self.kernel = nn.Parameter(torch.empty(y.height * y.width, self.patch, y.channels))
        self.bias = nn.Parameter(torch.zeros(y))
        nn.init.normal_(self.kernel, std=self.patch**-0.5)
        self.activation = _activation(layer.activation)

    def forward(self, x: Tensor) -> Tensor:
        layer, (_, height, width) = self.layer, self.y
        x = functional.pad(x, [layer.padding] * 4)
        windows = [
            x[:, :, row :: layer.stride, column :: layer.stride][:, :, :height, :width]
            for row in range(layer.size)
            for column in range(layer.size)
        ]
        patches = torch.stack(windows, 2).reshape(-1, self.patch, height * width)
        y = torch.bmm(patches.permute(2, 0, 1), self.kernel).permute(1, 2, 0)
        return self.activation(y.reshape(-1, *self.y) + self.bias)

    def arrays(self) -> dict[str, Tensor | None]:
        return {"bias": self.bias, "kernel": self.kernel.transpose(1, 2)}


class MaxPoolModule(nn.Module):
    """Pools as Darknet does, with half of the padding before each axis and the rest after it."""

    def __init__(self, layer: dn.MaxPool, x: Shape) -> None:
        super().__init__()
        self.size, self.strides = layer.size, dn.strides(layer)
        before = layer.total_padding // 2
        # PyTorch pads both ends alike, and by half a window at most.
        self.padding = min(before, layer.size // 2)
        self.extra_padding: list[int] = []
        for side, stride in zip(x[:0:-1], self.strides[::-1], strict=True):
            never_read = (side + layer.total_padding - layer.size) % stride
            after = layer.total_padding - before - never_read
            self.extra_padding += [before - self.padding, max(after - self.padding, 0)]

    def forward(self, x: Tensor) -> Tensor:
        if any(self.extra_padding):
            # A copy of the edge cannot change a maximum, and unlike -inf it is finite.
            x = functional.pad(x, self.extra_padding, mode="replicate")
        return functional.max_pool2d(x, self.size, self.strides, self.padding)


class ReorgModule(nn.Module):
    """Runs [reorg] or [reorg3d], which move blocks of pixels into channels."""

    def __init__(self, layer: dn.Reorg | dn.SpaceToDepth) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        stride, (channels, height, width) = self.layer.stride, x.shape[1:]
        y = Shape(channels * stride**2, height // stride, width // stride)
        # [reorg] first views its input with stride**2 times fewer channels, and with a height and
        # width that are each `stride` times larger.
        viewed = (
            Shape(channels // stride**2, height, width)
            if isinstance(self.layer, dn.Reorg)
            else y._replace(channels=channels)
        )
        blocks = x.reshape(-1, viewed.channels, viewed.height, stride, viewed.width, stride)
        return blocks.permute(0, 3, 5, 1, 2, 4).reshape(-1, *y)


class RouteModule(nn.Module):
    def __init__(self, layer: dn.Route) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, _: Tensor, *sources: Tensor) -> Tensor:
        groups, group = self.layer.groups, self.layer.group_id
        parts = [
            x[:, x.shape[1] // groups * group : x.shape[1] // groups * (group + 1)]
            if groups > 1
            else x
            for x in sources
        ]
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


class ShortcutModule(nn.Module):
    def __init__(self, layer: dn.Shortcut) -> None:
        super().__init__()
        self.activation = _activation(layer.activation)

    def forward(self, x: Tensor, *sources: Tensor) -> Tensor:
        for source in sources:
            width, source_width = x.shape[1], source.shape[1]
            if source_width < width:
                x = torch.cat([x[:, :source_width] + source, x[:, source_width:]], 1)
            else:
                x = x + (source[:, :width] if source_width > width else source)
        return self.activation(x)


class ScaleModule(nn.Module):
    def forward(self, gate: Tensor, source: Tensor) -> Tensor:
        return source * gate


def make_module(layer: dn.Layer, x: Shape, y: Shape) -> nn.Module:
    """Return the module for a layer whose input has the shape `x` and whose output has `y`."""
    match layer:
        case dn.Convolution():
            return ConvolutionModule(layer, x)
        case dn.Connected():
            return ConnectedModule(layer, x)
        case dn.Local():
            return LocalModule(layer, x, y)
        case dn.MaxPool():
            return MaxPoolModule(layer, x)
        case dn.GlobalAveragePool():
            return nn.AdaptiveAvgPool2d(1)
        case dn.Upsample():
            return nn.Upsample(scale_factor=layer.stride)
        case dn.Reorg() | dn.SpaceToDepth():
            return ReorgModule(layer)
        case dn.Route():
            return RouteModule(layer)
        case dn.Shortcut():
            return ShortcutModule(layer)
        case dn.Scale():
            return ScaleModule()
        case dn.Softmax():
            return nn.Sequential(nn.Flatten(), nn.Softmax(1))
    return nn.Identity()
