"""What the user asked to train."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from yolo_deploy.importers.darknet.architectures import BUILT_IN

_PATHS = ("data", "val", "weights", "names")


@dataclass(frozen=True)
class Job:
    model: str
    data: Path
    epochs: int
    val: Path | None = None
    weights: Path | None = None
    names: Path | None = None
    size: str | None = None
    classes: str | None = None
    pretrained: bool | None = None
    """None takes the weights that are at hand, and downloads nothing."""
    recipe: str | None = None
    changes: tuple[str, ...] = ()
    qat: bool = False
    seed: int = 0

    def to_json(self) -> str:
        """With paths that hold in any working folder."""
        job = self if self.model in BUILT_IN else replace(self, model=_absolute(self.model))
        if job.recipe and Path(job.recipe).is_file():
            job = replace(job, recipe=_absolute(job.recipe))
        return json.dumps(asdict(job), default=_absolute)

    @classmethod
    def from_json(cls, text: str) -> "Job":
        fields = json.loads(text)
        fields |= {key: Path(fields[key]) for key in _PATHS if fields[key]}
        return cls(**fields | {"changes": tuple(fields["changes"])})


def _absolute(path: str | Path) -> str:
    return str(Path(path).absolute())
