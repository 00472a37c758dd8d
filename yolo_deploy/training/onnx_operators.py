"""Run the ONNX operators of an exported Darknet network in PyTorch, so that they have gradients.

Each function in OPERATORS takes the node's attributes, and then its inputs.
"""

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


def _without_attributes(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda _, *operands: function(*operands)


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": _without_attributes(torch.add),
    "Clip": _without_attributes(torch.clamp),
    "Concat": lambda a, *parts: torch.cat(parts, a["axis"]),
    "Conv": lambda a, x, kernel, bias: functional.conv2d(
        x, kernel, bias, a["strides"], a["pads"][:2], a["dilations"], a["group"]
    ),
    "Gemm": _without_attributes(functional.linear),
    "HardSwish": _without_attributes(functional.hardswish),
    "Identity": lambda _, x: x,
    "LeakyRelu": lambda a, x: functional.leaky_relu(x, a["alpha"]),
    "MatMul": _without_attributes(torch.matmul),
    "MaxPool": lambda a, x: functional.max_pool2d(
        x, a["kernel_shape"], a["strides"], a["pads"][:2]
    ),
    "Mul": _without_attributes(torch.mul),
    "Pad": _pad,
    "ReduceMean": lambda _, x, axes: x.mean(axes.tolist(), keepdim=True),
    "Relu": _without_attributes(torch.relu),
    "Reshape": lambda _, x, shape: x.reshape(shape.tolist()),
    "Resize": lambda _, x, __, scales: functional.interpolate(x, None, scales.tolist()[2:]),
    "Shape": lambda a, x: torch.tensor(x.shape[a.get("start") : a.get("end")], device=x.device),
    "Sigmoid": _without_attributes(torch.sigmoid),
    "Slice": _slice,
    "Softmax": lambda a, x: x.softmax(a["axis"]),
    "Softplus": _without_attributes(functional.softplus),
    "Squeeze": _without_attributes(torch.squeeze),
    "Tanh": _without_attributes(torch.tanh),
    "Transpose": lambda a, x: x.permute(a["perm"]),
    "Unsqueeze": lambda _, x, axes: x.unsqueeze(axes.item()),
}
