"""Layers that only training uses: a faster Mish, two kinds of batch norm, and DropBlock."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

DROPBLOCK_SIZE = 5
_SATURATED = 15.0  # From here on, tanh(softplus(x)) rounds to 1.


class _Mish(torch.autograd.Function):
    """Computes Mish and its gradient from one exponential.

    With n = e^x (e^x + 2), tanh(softplus(x)) is n / (n + 2).
    """

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        exp_x = x.clamp(max=_SATURATED).exp_()
        numerator = (exp_x + 2).mul_(exp_x)
        inverse = (numerator + 2).reciprocal_()
        gate = numerator.mul_(inverse)
        slope = exp_x.addcmul_(exp_x, exp_x).mul_(inverse).mul_(inverse)
        context.save_for_backward(torch.addcmul(gate, slope, x, value=4, out=slope))
        return gate.mul_(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        slope: Tensor = context.saved_tensors[0]
        return gradient * slope


class CpuMish(nn.Module):
    """Mish for a CPU, where PyTorch's own takes longer than the convolution before it."""

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype == torch.float16:  # The squared exponential would overflow.
            return nn.functional.mish(x)
        result: Tensor = _Mish.apply(x)
        return result


class CrossBatchNorm(nn.BatchNorm2d):
    """YOLOv4's cross mini-batch norm (CmBN).

    It normalises each mini-batch by the statistics of all the mini-batches so far in the optimiser
    step. The weights do not change within a step, so those statistics need no correction. Gradients
    reach only the current mini-batch, and the running statistics are updated once per step.
    """

    _moments: Tensor

    def __init__(self, channels: int, eps: float, mini_batches: int) -> None:
        super().__init__(channels, eps)
        self.mini_batches, self._mini_batches_seen = mini_batches, 0

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        variance, mean = torch.var_mean(x.float(), (0, 2, 3), correction=0)
        if earlier := self._mini_batches_seen:
            # The mini-batches of one step all have the same size.
            share, (earlier_mean, earlier_variance) = 1 / (earlier + 1), self._moments
            between = share * (1 - share) * (mean - earlier_mean).square()
            variance = earlier_variance.lerp(variance, share) + between
            mean = earlier_mean.lerp(mean, share)
        self._moments = torch.stack([mean, variance]).detach()
        self._mini_batches_seen = (earlier + 1) % self.mini_batches
        if not self._mini_batches_seen:
            self._update_running_statistics(count=self.mini_batches * x[:, 0].numel())
        gain = self.weight * (variance + self.eps).rsqrt()
        shift = self.bias - mean * gain
        return torch.addcmul(shift[:, None, None], x, gain[:, None, None]).to(x.dtype)

    def _update_running_statistics(self, count: int) -> None:
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        mean, variance = self._moments
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(variance * count / max(count - 1, 1), self.momentum)


class FrozenBatchNorm(nn.BatchNorm2d):
    """Batch norm whose running statistics never change. Its scale and shift still learn."""

    def train(self, mode: bool = True) -> "FrozenBatchNorm":
        return super().train(False)


class DropBlock(nn.Module):
    """Zeroes square patches of each channel, since neighbours make up for a single lost value."""

    drop_rate = 0.0

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.drop_rate):
            return x
        height, width = x.shape[2:]
        block = min(DROPBLOCK_SIZE, (min(height, width) + 1) // 2)
        # Blocks start only where they fit whole.
        starts = (height - block + 1, width - block + 1)
        chance = self.drop_rate * height * width / (block**2 * starts[0] * starts[1])
        seeds = (torch.rand(*x.shape[:2], *starts, device=x.device) < chance).float()
        kept = 1 - functional.max_pool2d(functional.pad(seeds, [block - 1] * 4), block, 1)
        return x * (kept / kept.mean().clamp(min=1e-3)).to(x.dtype)
