"""The options that say how to load a model, as a user gives them and as an importer gets them."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import ModelSpec, Size, parse_size
from yolo_deploy.io.files import PathLike
from yolo_deploy.io.text_files import read_names

Description = ModelSpec | Mapping[str, Any] | PathLike
"""The input and heads of a PyTorch module: a YAML file, a dictionary of its keys, or a spec."""


class NamesFile(NamedTuple):
    """The class names that were read from a file."""

    path: Path
    labels: tuple[str, ...]

    @classmethod
    def read(cls, path: PathLike) -> "NamesFile":
        return cls(Path(path), read_names(path))

    def apply(self, spec: ModelSpec, model: object) -> ModelSpec:
        """Return the spec with these class names. `model` names the model in an error message."""
        if len(self.labels) != len(spec.labels):
            raise YoloDeployError(
                f"{self.path} has {len(self.labels)} names but {model} has {len(spec.labels)} "
                "classes. Use the file that it was trained with, one name on each line."
            )
        return spec.with_names(self.labels)


class ParsedOptions(NamedTuple):
    """SourceOptions with the names file read, and the size parsed as a width and a height."""

    weights: PathLike | None = None
    names: NamesFile | None = None
    size: tuple[int, int] | None = None
    spec: Description | None = None
    family: str | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that these options name."""
        given = (self.weights, self.names.path if self.names else None, self.spec)
        return tuple(Path(file) for file in given if isinstance(file, str | os.PathLike))


class SourceOptions(NamedTuple):
    """The arguments of `yd.export` that say how to load a model. None means "not given"."""

    weights: PathLike | None = None
    names: PathLike | None = None
    size: Size | None = None
    spec: Description | None = None
    family: str | None = None

    def allow(self, model: object, allowed: Collection[str]) -> None:
        """Refuse any option that was given and is not allowed, since it would be ignored."""
        for option, value in self._asdict().items():
            if value is not None and option not in allowed:
                raise YoloDeployError(f"`{option}=` does not apply to {model}. Leave it out.")

    def parse(self) -> ParsedOptions:
        for option, value in (("weights", self.weights), ("names", self.names)):
            if not isinstance(value, str | os.PathLike | None):
                raise YoloDeployError(
                    f"`{option}=` takes the path of a file, not a {type(value).__name__}."
                )
        names = NamesFile.read(self.names) if self.names else None
        size = None if self.size is None else parse_size(self.size)
        return ParsedOptions(self.weights, names, size, self.spec, self.family)
