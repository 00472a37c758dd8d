"""The arguments that define a run. last.pt stores them, so that resuming needs none."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from yolo_deploy.importers.darknet.architectures import BUILT_IN
from yolo_deploy.training.recipe import parse_settings


@dataclass(frozen=True)
class TrainingOptions:
    """Holds the arguments of `yd.train` that affect its result. That function explains each."""

    model: str
    data: Path
    epochs: int
    val: Path | None = None
    weights: Path | None = None
    names: Path | None = None
    size: str | None = None
    classes: tuple[str, ...] | None = None
    pretrained: bool | None = None
    recipe: str | None = None
    settings: dict[str, str] = field(default_factory=dict)
    qat: bool = False
    seed: int = 0

    def to_json(self) -> str:
        """Return the options with absolute paths, so that a run resumes from any folder."""
        recipe = Path(self.recipe) if self.recipe and Path(self.recipe).is_file() else self.recipe
        # The keys are written out because they are a stored format, which no renaming may change.
        stored = {
            "model": self.model if self.model in BUILT_IN else Path(self.model),
            "data": self.data,
            "epochs": self.epochs,
            "val": self.val,
            "weights": self.weights,
            "names": self.names,
            "size": self.size,
            "classes": self.classes,
            "pretrained": self.pretrained,
            "recipe": recipe,
            "changes": [f"{key}={value}" for key, value in self.settings.items()],
            "qat": self.qat,
            "seed": self.seed,
        }
        return json.dumps(stored, default=lambda path: str(path.absolute()))

    @classmethod
    def from_json(cls, text: str) -> "TrainingOptions":
        stored = json.loads(text)
        return cls(
            model=stored["model"],
            data=Path(stored["data"]),
            epochs=stored["epochs"],
            val=stored["val"] and Path(stored["val"]),
            weights=stored["weights"] and Path(stored["weights"]),
            names=stored["names"] and Path(stored["names"]),
            size=stored["size"],
            classes=parse_classes(stored["classes"]),
            pretrained=stored["pretrained"],
            recipe=stored["recipe"],
            settings=parse_settings(stored["changes"]),
            qat=stored["qat"],
            seed=stored["seed"],
        )


def parse_classes(classes: str | Sequence[str | int] | None) -> tuple[str, ...] | None:
    """Return the class names in a list, or in text such as "cat, dog"."""
    if isinstance(classes, str):
        return tuple(name.strip() for name in classes.split(",") if name.strip()) or (classes,)
    return None if classes is None else tuple(map(str, classes))
