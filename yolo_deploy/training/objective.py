"""What the loop needs from a kind of training."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from yolo_deploy.core.progress import Advance
from yolo_deploy.importers.checkpoint import Checkpoint
from yolo_deploy.io.datasets.dataset import Sample
from yolo_deploy.training.batches import Batch, Batches
from yolo_deploy.training.losses import Losses

Scores = dict[str, float]


class Objective(ABC):
    model: nn.Module
    batches: Batches
    scored: Sequence[Sample]
    lower_is_better = False

    @abstractmethod
    def parameter_groups(self) -> list[dict[str, Any]]:
        """For the optimiser, each with its peak rate."""

    @abstractmethod
    def losses(self, outputs: Sequence[Tensor], batch: Batch) -> Losses:
        """Summed over the batch."""

    @abstractmethod
    def result(self, model: nn.Module) -> Checkpoint:
        """`model` is this lesson's, or a copy with averaged weights."""

    @abstractmethod
    def scores(self, trained: Checkpoint, advance: Advance) -> Scores:
        """Of what would be saved. The first decides which epoch is best."""

    def begin_step(self, progress: float) -> None:  # noqa: B027
        """`progress` runs from 0 to 1."""
