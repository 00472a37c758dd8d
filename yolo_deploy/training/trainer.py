"""Take optimiser steps, with an LR schedule, mixed precision, gradient accumulation and EMA."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.training.batches import TrainingBatch
from yolo_deploy.training.distributed import DistributedContext
from yolo_deploy.training.losses import Losses
from yolo_deploy.training.objective import Objective
from yolo_deploy.training.recipe import Recipe

MAX_GRADIENT_NORM = 100.0
ADVERSARIAL_STEP = 2 / 255
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def learning_rate_factor(step: int, steps: int, recipe: Recipe) -> float:
    """Return the fraction of the peak learning rate: linear warm-up, then cosine decay."""
    warm_up_steps = math.ceil(recipe.warm_up * steps)
    if step < warm_up_steps:
        return (step + 1) / warm_up_steps
    cosine = (
        1 + math.cos(math.pi * (step - warm_up_steps) / max(steps - warm_up_steps - 1, 1))
    ) / 2
    return recipe.final_rate + (1 - recipe.final_rate) * cosine


def training_precision(recipe: Recipe, device: torch.device) -> str:
    """Return the recipe's precision, or for `auto` the fastest that the device has."""
    if recipe.precision != "auto":
        return recipe.precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def adversarial_images(
    model: nn.Module, images: Tensor, loss: Callable[[Tensor], Tensor]
) -> Tensor:
    """Return the images with each pixel moved to raise the loss, for self-adversarial training."""
    images = images.detach().requires_grad_()
    model.eval()  # This pass must not change batch norm's statistics.
    (gradient,) = torch.autograd.grad(loss(images), images)
    model.train()
    return (images.detach() + ADVERSARIAL_STEP * gradient.nan_to_num().sign()).clamp(0, 1)


class Trainer:
    """Holds the optimiser, and an exponential moving average of the weights as `averaged`."""

    def __init__(self, objective: Objective, context: DistributedContext) -> None:
        self._objective, self._context, self._model = objective, context, objective.model.train()
        recipe = self._recipe = objective.loader.recipe
        self._dtype = _DTYPES[training_precision(recipe, context.device)]
        # Only the 16-bit kernels are faster with channels last.
        is_mixed = self._dtype != torch.float32
        self._layout = torch.channels_last if is_mixed else torch.contiguous_format
        self._model.to(memory_format=self._layout)
        self._ddp_model = DistributedDataParallel(self._model) if context.world_size > 1 else None
        self.averaged = copy.deepcopy(self._model).requires_grad_(False)
        groups = objective.parameter_groups()
        self._peak_rates = [group["lr"] for group in groups]
        self._optimizer: torch.optim.Optimizer = (
            torch.optim.AdamW(groups, fused=True)
            if recipe.optimizer == "adamw"
            else torch.optim.SGD(groups, momentum=0.9, nesterov=True)
        )
        self._scaler = torch.GradScaler(context.device.type, enabled=self._dtype == torch.float16)

    def step(self, number: int, mini_batches: Sequence[TrainingBatch]) -> dict[str, float]:
        """Take one optimiser step, and return each part of the loss as a mean per image."""
        recipe, loader = self._recipe, self._objective.loader
        steps = loader.epochs * loader.steps_per_epoch
        for group, peak in zip(self._optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * learning_rate_factor(number, steps, recipe)
        self._objective.begin_step(number / steps)
        # Each step is seeded afresh, so a checkpoint need not hold any generator's state.
        random = np.random.default_rng([loader.seed, number, self._context.rank, 1])
        self._context.seed(int(random.integers(2**63)))
        is_adversarial = random.random() < recipe.adversarial

        parts = []
        for batch in mini_batches:
            is_last = batch is mini_batches[-1]
            with self._ddp_model.no_sync() if self._ddp_model and not is_last else nullcontext():
                losses = self._losses(batch, is_adversarial)
                parts.append(
                    torch.stack([*losses.values()]) / len(mini_batches) / len(batch.images)
                )
                self._scaler.scale(parts[-1].sum()).backward()
        means = self._context.mean(torch.stack(parts).detach().sum(0)).tolist()
        if not math.isfinite(sum(means)):
            raise YoloDeployError(
                f"training diverged at step {number + 1:,}. Start again, and use `settings=` to "
                f"give a lower learning_rate, such as {recipe.learning_rate / 5:g}, or "
                "precision=fp32."
            )
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self._model.parameters(), MAX_GRADIENT_NORM)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        self._update_average(number)
        return dict(zip(losses, means, strict=True))

    def state(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._stateful_parts().items()}

    def restore(self, state: dict[str, Any]) -> None:
        """Load a saved state, which may come from another device, precision and memory layout."""
        for name, part in self._stateful_parts().items():
            if state[name]:
                part.load_state_dict(state[name])
        for parameter, moments in self._optimizer.state.items():
            for key in [key for key, moment in moments.items() if moment.ndim]:
                moments[key] = torch.empty_like(parameter).copy_(moments[key])

    def _stateful_parts(self) -> dict[str, Any]:
        """Return everything that a resumed run restores, under its key in last.pt."""
        return {
            "model": self._model,
            "averaged": self.averaged,
            "optimizer": self._optimizer,
            "scaler": self._scaler,
        }

    def _losses(self, batch: TrainingBatch, is_adversarial: bool) -> Losses:
        def losses_of(model: nn.Module, images: Tensor) -> Losses:
            with torch.autocast(images.device.type, self._dtype, self._dtype != torch.float32):
                outputs = model(images)
            return self._objective.losses(outputs, batch._replace(images=images))

        images = batch.images.to(self._context.device, memory_format=self._layout)
        if is_adversarial:
            images = adversarial_images(
                self._model,
                images,
                lambda x: torch.stack([*losses_of(self._model, x).values()]).sum(),
            )
        return losses_of(self._ddp_model or self._model, images)

    def _update_average(self, step: int) -> None:
        # The decay starts low, or a short run would save mostly its starting weights.
        decay = min(self._recipe.ema, (step + 1) / (step + 10))
        pairs = zip(*(m.state_dict().values() for m in (self.averaged, self._model)), strict=True)
        for average, latest in pairs:
            if average.is_floating_point():
                average.lerp_(latest, 1 - decay)
