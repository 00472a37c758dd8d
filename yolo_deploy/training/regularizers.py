"""DropBlock, and self-adversarial training."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

BLOCK = 5
ADVERSARIAL_STEP = 2 / 255


class DropBlock(nn.Module):
    """Zeroes square patches of each channel, since neighbours would stand in for single values."""

    share = 0.0

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.share):
            return x
        height, width = x.shape[2:]
        block = min(BLOCK, (min(height, width) + 1) // 2)
        # Blocks start only where they fit whole.
        starts = (height - block + 1, width - block + 1)
        chance = self.share * height * width / (block**2 * starts[0] * starts[1])
        seeds = (torch.rand(*x.shape[:2], *starts, device=x.device) < chance).float()
        kept = 1 - functional.max_pool2d(functional.pad(seeds, [block - 1] * 4), block, 1)
        return x * (kept / kept.mean().clamp(min=1e-3)).to(x.dtype)


def adversarial(model: nn.Module, images: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensor:
    """The images, with each pixel moved a little in the way that hides their objects best."""
    images = images.detach().requires_grad_()
    model.eval()  # This pass must leave no trace in batch norm's statistics.
    (slope,) = torch.autograd.grad(loss(images), images)
    model.train()
    return (images.detach() + ADVERSARIAL_STEP * slope.nan_to_num().sign()).clamp(0, 1)
