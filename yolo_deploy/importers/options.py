"""What a user can say about a model besides naming it."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import ModelSpec, Size
from yolo_deploy.io.files import PathLike

Description = ModelSpec | Mapping[str, Any] | PathLike


class SourceOptions(NamedTuple):
    weights: PathLike | None = None
    names: PathLike | None = None
    size: Size | None = None
    spec: Description | None = None
    family: str | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        given = (self.weights, self.names, self.spec)
        return tuple(Path(file) for file in given if isinstance(file, str | os.PathLike))

    def allow(self, model: object, allowed: Collection[str]) -> None:
        for option, value in self._asdict().items():
            if value is not None and option not in allowed:
                raise YoloDeployError(f"--{option} does not apply to {model}. Leave it out.")
