"""Which rows are worth having, and which one meets a need."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from yolo_deploy.benchmarking.rows import Row
from yolo_deploy.core.errors import YoloDeployError


def pareto_front(rows: Sequence[Row]) -> list[int]:
    """The positions of the rows that no other beats on both FPS and accuracy, slowest first."""
    points = [(row.fps, row.accuracy, i) for i, row in enumerate(rows) if row.accuracy is not None]
    front, best = [], -1.0
    for _, ap, index in sorted(points, reverse=True):
        if ap > best:
            front.append(index)
            best = ap
    return front[::-1]


@dataclass(frozen=True)
class Need:
    min_fps: float | None = None
    min_ap: float | None = None
    metric: str = "AP"
    """For a classifier, top-1 takes its place."""

    def __bool__(self) -> bool:
        return self.min_fps is not None or self.min_ap is not None

    def __str__(self) -> str:
        parts = ((self.min_fps, "FPS"), (self.min_ap, self.metric))
        return " and ".join(f"{value:g} {unit}" for value, unit in parts if value is not None)

    def best(self, rows: Sequence[Row], shippable: Collection[int]) -> int:
        """The most accurate that is fast enough or, given only an AP, the fastest that has it."""
        scored = {i: (rows[i].fps, ap) for i in shippable if (ap := rows[i].accuracy) is not None}
        if not scored:
            raise YoloDeployError("no row has both an artifact and an AP, so none can be chosen.")
        least = (self.min_fps or 0, self.min_ap or 0)
        meeting = [i for i, (fps, ap) in scored.items() if fps >= least[0] and ap >= least[1]]
        if not meeting:
            fastest, best = (max(values) for values in zip(*scored.values(), strict=True))
            raise YoloDeployError(
                f"no artifact reaches {self}: the fastest gives {fastest:.1f} FPS, and the most "
                f"accurate {best:.2f} {self.metric}. Try other sizes, or --int8."
            )
        # An emulated row differs from its FP32 twin by noise alone.
        meeting = [i for i in meeting if not rows[i].emulated] or meeting
        return max(meeting, key=lambda i: scored[i] if self.min_fps is None else scored[i][::-1])
