"""Each epoch's losses and scores."""

from dataclasses import dataclass
from typing import NamedTuple


class Epoch(NamedTuple):
    losses: dict[str, float]
    scores: dict[str, float]
    """The first decides which epoch is best."""

    def summary(self) -> str:
        return ", ".join(f"{name} {value:.2f}" for name, value in self.scores.items())


@dataclass(frozen=True)
class History:
    epochs: list[Epoch]
    """Epoch 0 is the starting weights."""
    lower_is_better: bool

    @property
    def done(self) -> int:
        return len(self.epochs) - 1

    @property
    def best(self) -> int:
        """Among the trained epochs. Of equals the latest, which has learnt more."""
        return max(range(self.done, 0, -1), key=self.merit, default=0)

    def merit(self, epoch: int) -> float:
        score = next(iter(self.epochs[epoch].scores.values()))
        return -score if self.lower_is_better else score
