"""The losses and scores of each epoch, and the result that `yd.train` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Epoch(NamedTuple):
    losses: dict[str, float]
    """The parts of the training loss, each as a mean per image."""
    scores: dict[str, float]
    """The validation scores. The first decides which epoch is best."""

    def summary(self) -> str:
        return ", ".join(f"{name} {value:.2f}" for name, value in self.scores.items())


@dataclass(frozen=True)
class History:
    epochs: list[Epoch]
    """Epoch 0 holds the scores of the starting weights."""
    lower_is_better: bool

    @property
    def completed(self) -> int:
        """The number of epochs that have been trained."""
        return len(self.epochs) - 1

    @property
    def best(self) -> int:
        """The trained epoch with the best score. A tie goes to the later one."""
        return max(range(self.completed, 0, -1), key=self.fitness, default=0)

    def fitness(self, epoch: int) -> float:
        """Return an epoch's first score, negated if necessary so that higher is better."""
        score = next(iter(self.epochs[epoch].scores.values()))
        return -score if self.lower_is_better else score


@dataclass(frozen=True, repr=False)
class TrainingResult:
    """What a finished run produced.

    Attributes:
        checkpoint: The path of best.pt, which `yd.export` takes.
        best_epoch: The epoch that best.pt comes from, counted from 1.
        history: Each epoch's `losses` and `scores`. Epoch 0 is the starting weights.
        is_worse_than_start: Whether the starting weights scored better than every trained epoch.
        data: The dataset that was trained on.
        qat: Whether the run was quantization-aware, so that best.pt is meant for INT8 export.
    """

    checkpoint: Path
    best_epoch: int
    history: tuple[Epoch, ...]
    is_worse_than_start: bool
    data: Path
    qat: bool

    @property
    def scores(self) -> dict[str, float]:
        """The validation scores of the best epoch."""
        return self.history[self.best_epoch].scores

    def __repr__(self) -> str:
        return (
            f"<TrainingResult {self.checkpoint}: epoch {self.best_epoch} of "
            f"{len(self.history) - 1}, {self.history[self.best_epoch].summary()}>"
        )
