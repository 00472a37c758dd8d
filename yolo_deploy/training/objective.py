"""Objective: the interface between the training loop and a kind of training."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from yolo_deploy.core.progress import Advance
from yolo_deploy.importers.checkpoint import Checkpoint
from yolo_deploy.training.batches import BatchLoader, TrainingBatch
from yolo_deploy.training.losses import Losses
from yolo_deploy.training.samples import TrainingSample

Scores = dict[str, float]


class Objective(ABC):
    """Holds a model with its data, its loss and its validation scores.

    supervised.py trains on labels, and qat.py trains an INT8 model to match its FP32 original.
    """

    model: nn.Module
    loader: BatchLoader
    val_samples: Sequence[TrainingSample]
    lower_is_better = False

    @abstractmethod
    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return the optimiser's parameter groups, each with its peak learning rate."""

    @abstractmethod
    def losses(self, outputs: Sequence[Tensor], batch: TrainingBatch) -> Losses:
        """Return the parts of the loss, each summed over the batch."""

    @abstractmethod
    def checkpoint(self, model: nn.Module) -> Checkpoint:
        """Return a checkpoint of `model`, which is `self.model` or a copy with averaged weights."""

    @abstractmethod
    def scores(self, trained: Checkpoint, advance: Advance) -> Scores:
        """Score a checkpoint on the validation set. The first score decides the best epoch."""

    def begin_step(self, fraction_done: float) -> None:  # noqa: B027
        """Prepare for an optimiser step. `fraction_done` runs from 0 to 1 over the run."""

    def close(self) -> None:  # noqa: B027
        """Delete any temporary files."""
