"""The optimiser's steps: their rate, mixed precision, accumulation and the averaged weights."""

import copy
import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.training.batches import Batch
from yolo_deploy.training.distributed import DistributedContext
from yolo_deploy.training.losses import Losses
from yolo_deploy.training.objective import Objective
from yolo_deploy.training.recipe import Recipe
from yolo_deploy.training.regularizers import adversarial

LONGEST_GRADIENT = 100.0
_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def rate_share(step: int, steps: int, recipe: Recipe) -> float:
    """A straight rise, then half a cosine."""
    rising = math.ceil(recipe.warm_up * steps)
    if step < rising:
        return (step + 1) / rising
    falling = (1 + math.cos(math.pi * (step - rising) / max(steps - rising - 1, 1))) / 2
    return recipe.final_rate + (1 - recipe.final_rate) * falling


def arithmetic(recipe: Recipe, device: torch.device) -> str:
    if recipe.precision != "auto":
        return recipe.precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


class Trainer:
    def __init__(self, lesson: Objective, processes: DistributedContext) -> None:
        self._lesson, self._processes, self._model = lesson, processes, lesson.model.train()
        recipe = self._recipe = lesson.batches.recipe
        self._type = _TYPES[arithmetic(recipe, processes.device)]
        # Only the 16-bit kernels are faster with channels last.
        is_mixed = self._type != torch.float32
        self._layout = torch.channels_last if is_mixed else torch.contiguous_format
        self._model.to(memory_format=self._layout)
        self._joined = DistributedDataParallel(self._model) if processes.count > 1 else None
        self.averaged = copy.deepcopy(self._model).requires_grad_(False)
        groups = lesson.parameter_groups()
        self._peak_rates = [group["lr"] for group in groups]
        self._optimizer: torch.optim.Optimizer = (
            torch.optim.AdamW(groups, fused=True)
            if recipe.optimizer == "adamw"
            else torch.optim.SGD(groups, momentum=0.9, nesterov=True)
        )
        self._scaler = torch.GradScaler(processes.device.type, enabled=self._type == torch.float16)

    def step(self, number: int, mini_batches: Sequence[Batch]) -> dict[str, float]:
        """Returns each loss, for one image."""
        recipe, batches = self._recipe, self._lesson.batches
        steps = batches.epochs * batches.steps
        for group, peak in zip(self._optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * rate_share(number, steps, recipe)
        self._lesson.begin_step(number / steps)
        # Nothing random is carried from step to step, so a checkpoint need not hold it.
        random = np.random.default_rng([batches.seed, number, self._processes.rank, 1])
        torch.manual_seed(int(random.integers(2**63)))
        is_attacked = random.random() < recipe.adversarial

        parts = []
        for batch in mini_batches:
            is_last = batch is mini_batches[-1]
            with self._joined.no_sync() if self._joined and not is_last else nullcontext():
                losses = self._losses(batch, is_attacked)
                parts.append(
                    torch.stack([*losses.values()]) / len(mini_batches) / len(batch.images)
                )
                self._scaler.scale(parts[-1].sum()).backward()
        means = self._processes.mean(torch.stack(parts).detach().sum(0)).tolist()
        if not math.isfinite(sum(means)):
            raise YoloDeployError(
                f"training diverged at step {number + 1:,}. Start again with a lower rate, such as "
                f"--set learning_rate={recipe.learning_rate / 5:g}, or with --set precision=fp32."
            )
        self._scaler.unscale_(self._optimizer)
        nn.utils.clip_grad_norm_(self._model.parameters(), LONGEST_GRADIENT)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        self._average(number)
        return dict(zip(losses, means, strict=True))

    def state(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def restore(self, state: dict[str, Any]) -> None:
        """The run may have begun on other hardware, in another precision and memory layout."""
        for name, part in self._parts().items():
            if state[name]:
                part.load_state_dict(state[name])
        for parameter, moments in self._optimizer.state.items():
            for key in [key for key, moment in moments.items() if moment.ndim]:
                moments[key] = torch.empty_like(parameter).copy_(moments[key])

    def _parts(self) -> dict[str, Any]:
        return {
            "model": self._model,
            "averaged": self.averaged,
            "optimizer": self._optimizer,
            "scaler": self._scaler,
        }

    def _losses(self, batch: Batch, is_attacked: bool) -> Losses:
        def of(model: nn.Module, images: Tensor) -> Losses:
            with torch.autocast(images.device.type, self._type, self._type != torch.float32):
                outputs = model(images)
            return self._lesson.losses(outputs, batch._replace(images=images))

        images = batch.images.to(self._processes.device, memory_format=self._layout)
        if is_attacked:
            images = adversarial(
                self._model, images, lambda x: torch.stack([*of(self._model, x).values()]).sum()
            )
        return of(self._joined or self._model, images)

    def _average(self, step: int) -> None:
        # It forgets quickly at first, or a short run would save mostly its starting weights.
        decay = min(self._recipe.ema, (step + 1) / (step + 10))
        pairs = zip(*(m.state_dict().values() for m in (self.averaged, self._model)), strict=True)
        for average, latest in pairs:
            if average.is_floating_point():
                average.lerp_(latest, 1 - decay)
