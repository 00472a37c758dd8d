"""Batch norm's two variants: cross mini-batch (CmBN), and frozen."""

import torch
from torch import Tensor, nn


class CrossBatchNorm(nn.BatchNorm2d):
    """Normalises each mini-batch by the statistics of its optimiser step so far.

    The weights do not change within a step, so these need no correction. Gradients reach the
    present mini-batch alone, and the running statistics move once a step."""

    _moments: Tensor

    def __init__(self, channels: int, eps: float, mini_batches: int) -> None:
        super().__init__(channels, eps)
        self.mini_batches, self._seen = mini_batches, 0

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        variance, mean = torch.var_mean(x.float(), (0, 2, 3), correction=0)
        if earlier := self._seen:
            # The mini-batches of one step are of one size.
            share, (earlier_mean, earlier_variance) = 1 / (earlier + 1), self._moments
            between = share * (1 - share) * (mean - earlier_mean).square()
            variance = earlier_variance.lerp(variance, share) + between
            mean = earlier_mean.lerp(mean, share)
        self._moments = torch.stack([mean, variance]).detach()
        self._seen = (earlier + 1) % self.mini_batches
        if not self._seen:
            self._track(count=self.mini_batches * x[:, 0].numel())
        gain = self.weight * (variance + self.eps).rsqrt()
        shift = self.bias - mean * gain
        return torch.addcmul(shift[:, None, None], x, gain[:, None, None]).to(x.dtype)

    def _track(self, count: int) -> None:
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        mean, variance = self._moments
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(variance * count / max(count - 1, 1), self.momentum)


class FrozenBatchNorm(nn.BatchNorm2d):
    """Keeps the statistics that it came with. Its scale and shift still learn."""

    def train(self, mode: bool = True) -> "FrozenBatchNorm":
        return super().train(False)
