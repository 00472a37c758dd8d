"""Mish for training on a CPU, where PyTorch's own takes longer than the convolution before it."""

from typing import Any

import torch
from torch import Tensor, nn

_SATURATED = 15.0  # From here on, tanh(softplus(x)) rounds to 1.


class _Mish(torch.autograd.Function):
    """With n = e^x (e^x + 2), tanh(softplus(x)) is n / (n + 2): one exponential serves for all."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        grown = x.clamp(max=_SATURATED).exp_()
        numerator = (grown + 2).mul_(grown)
        inverse = (numerator + 2).reciprocal_()
        gate = numerator.mul_(inverse)
        slope = grown.addcmul_(grown, grown).mul_(inverse).mul_(inverse)
        context.save_for_backward(torch.addcmul(gate, slope, x, value=4, out=slope))
        return gate.mul_(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        slope: Tensor = context.saved_tensors[0]
        return gradient * slope


class CpuMish(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        if x.dtype == torch.float16:  # The squared exponential would overflow.
            return nn.functional.mish(x)
        result: Tensor = _Mish.apply(x)
        return result
