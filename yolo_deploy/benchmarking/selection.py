"""Find the Pareto front of a benchmark's rows, and choose the row that meets a requirement."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from yolo_deploy.benchmarking.rows import BenchmarkRow
from yolo_deploy.core.errors import YoloDeployError


def pareto_front(rows: Sequence[BenchmarkRow]) -> list[int]:
    """Return the indices of the rows that no other beats in FPS and accuracy, slowest first."""
    points = [(row.fps, row.accuracy, i) for i, row in enumerate(rows) if row.accuracy is not None]
    front, best = [], -1.0
    for _, accuracy, index in sorted(points, reverse=True):
        if accuracy > best:
            front.append(index)
            best = accuracy
    return front[::-1]


@dataclass(frozen=True)
class Requirement:
    """The minimum speed and accuracy that the user will accept. It is falsy if neither is set."""

    min_fps: float | None = None
    min_accuracy: float | None = None

    def __bool__(self) -> bool:
        return self.min_fps is not None or self.min_accuracy is not None

    def describe(self, metric: str) -> str:
        """Return text such as "30 FPS and 25 AP"."""
        parts = ((self.min_fps, "FPS"), (self.min_accuracy, metric))
        return " and ".join(f"{value:g} {unit}" for value, unit in parts if value is not None)

    def choose(self, rows: Sequence[BenchmarkRow], candidates: Collection[int]) -> int:
        """Return the index of the best row among `candidates` that meets the requirement.

        With `min_fps` the best row is the most accurate, and without it the fastest.
        """
        metric = rows[0].metric
        points = {
            index: (rows[index].fps, accuracy)
            for index in candidates
            if (accuracy := rows[index].accuracy) is not None
        }
        if not points:
            raise YoloDeployError(
                f"no row has both an artifact and its {metric}, so none can be chosen."
            )
        passing = [
            index
            for index, (fps, accuracy) in points.items()
            if fps >= (self.min_fps or 0) and accuracy >= (self.min_accuracy or 0)
        ]
        if not passing:
            fastest, best = (max(values) for values in zip(*points.values(), strict=True))
            raise YoloDeployError(
                f"no artifact reaches {self.describe(metric)}: the fastest gives {fastest:.1f} "
                f"FPS, and the most accurate {best:.2f} {metric}. Try other sizes, or `int8=True`."
            )
        # An emulated row differs from the same model's FP32 row by noise alone.
        passing = [index for index in passing if not rows[index].emulated] or passing
        return max(passing, key=lambda i: points[i] if self.min_fps is None else points[i][::-1])
