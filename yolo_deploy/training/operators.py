"""The ONNX operators that a Darknet network exports to, in PyTorch, so that gradients can flow."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Attributes = dict[str, Any]


def _slice(_: Attributes, x: Tensor, *settings: Tensor) -> Tensor:
    index = [slice(None)] * x.ndim
    for start, stop, axis, *step in zip(*(values.tolist() for values in settings), strict=True):
        index[axis] = slice(start, stop, *step)
    return x[tuple(index)]


def _pad(attributes: Attributes, x: Tensor, pads: Tensor, *_: Any) -> Tensor:
    _, _, top, left, _, _, bottom, right = pads.tolist()
    mode = "replicate" if attributes.get("mode") == "edge" else "constant"
    return functional.pad(x, [left, right, top, bottom], mode)


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda _, *operands: function(*operands)


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": _plain(torch.add),
    "Clip": _plain(torch.clamp),
    "Concat": lambda a, *parts: torch.cat(parts, a["axis"]),
    "Conv": lambda a, x, kernel, bias: functional.conv2d(
        x, kernel, bias, a["strides"], a["pads"][:2], a["dilations"], a["group"]
    ),
    "Gemm": _plain(functional.linear),
    "HardSwish": _plain(functional.hardswish),
    "Identity": lambda _, x: x,
    "LeakyRelu": lambda a, x: functional.leaky_relu(x, a["alpha"]),
    "MatMul": _plain(torch.matmul),
    "MaxPool": lambda a, x: functional.max_pool2d(
        x, a["kernel_shape"], a["strides"], a["pads"][:2]
    ),
    "Mul": _plain(torch.mul),
    "Pad": _pad,
    "ReduceMean": lambda _, x, axes: x.mean(axes.tolist(), keepdim=True),
    "Relu": _plain(torch.relu),
    "Reshape": lambda _, x, shape: x.reshape(shape.tolist()),
    "Resize": lambda _, x, __, scales: functional.interpolate(x, None, scales.tolist()[2:]),
    "Shape": lambda a, x: torch.tensor(x.shape[a.get("start") : a.get("end")], device=x.device),
    "Sigmoid": _plain(torch.sigmoid),
    "Slice": _slice,
    "Softmax": lambda a, x: x.softmax(a["axis"]),
    "Softplus": _plain(functional.softplus),
    "Squeeze": _plain(torch.squeeze),
    "Tanh": _plain(torch.tanh),
    "Transpose": lambda a, x: x.permute(a["perm"]),
    "Unsqueeze": lambda _, x, axes: x.unsqueeze(axes.item()),
}
