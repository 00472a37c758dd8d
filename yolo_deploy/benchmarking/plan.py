"""What to benchmark: from options, from a plan file, or from both."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from yolo_deploy.backends.registry import BACKENDS, is_artifact
from yolo_deploy.core.errors import YoloDeployError, require_known_key
from yolo_deploy.core.spec import Precision, check_batch
from yolo_deploy.importers.darknet.architectures import BUILT_IN
from yolo_deploy.importers.loading import SourceOptions, options_for, own_options
from yolo_deploy.io.files import beside, existing_file, portable, shipped_or_own
from yolo_deploy.io.yaml_files import read_yaml

_PATHS = ("weights", "names", "spec", "data", "calib")
_LISTS = ("models", "sizes", "precisions", "batches", "backends")


@dataclass(frozen=True)
class BenchmarkPlan:
    models: Sequence[str] = ()
    weights: Path | None = None
    """One model's file, or a folder with NAME.weights for each."""
    names: Path | None = None
    spec: Path | None = None
    family: str | None = None
    data: Path | None = None
    calib: Path | None = None
    max_ap_drop: float | None = None
    sizes: Sequence[str] = ()
    precisions: Sequence[Precision] = ("fp32",)
    batches: Sequence[int] = (1,)
    backends: Sequence[str] = ()
    """Those that must run. With none named, all are tried, and one that cannot start is noted."""
    device: str | None = None
    seconds: float = 3.0

    def __post_init__(self) -> None:
        if not self.models:
            raise YoloDeployError("name at least one model, or a plan with --plan.")
        for batch in self.batches:
            check_batch(batch)
        for what, given, known in (
            ("back end", self.backends, BACKENDS.names()),
            ("precision", self.precisions, get_args(Precision)),
        ):
            if unknown := set(given) - set(known):
                raise YoloDeployError(f"{unknown.pop()} is not a {what}: use {', '.join(known)}.")
        artifacts = [existing_file(m) for m in self.models if is_artifact(Path(m))]
        sources = len(self.models) - len(artifacts)
        if len(self._takers_of_weights) > 1 and self.weights and not self.weights.is_dir():
            raise YoloDeployError("for several models, give --weights a folder of NAME.weights.")
        changes = (self.weights, self.names, self.sizes, self.spec, self.family)
        if not sources and (any(changes) or len(self.precisions) > 1):
            raise YoloDeployError(
                f"{artifacts[0]} is finished, so --weights, --names, --size, --fp16, --int8 and "
                "the like cannot change it. Leave them out, or name its source."
            )

    @property
    def _takers_of_weights(self) -> list[str]:
        return [model for model in self.models if "weights" in options_for(model)]

    def source_options(self, model: str, size: str | None) -> SourceOptions:
        weights = self.weights
        if weights and weights.is_dir():
            expected = weights / f"{Path(model).stem}.weights"
            weights = beside(expected, ".weights") or expected
        given = SourceOptions(weights, self.names, size, self.spec, self.family)
        return own_options(model, self.models, given)


def read_plan(name: str) -> dict[str, Any]:
    """The fields that a YAML file sets. Its paths start from its own folder."""
    path = shipped_or_own(name, "configs", "plan")
    fields: dict[str, Any] = {}
    for key, value in read_yaml(path).items():
        require_known_key(key, (*_LISTS, *_PATHS), path)
        words = value if isinstance(value, list) and key in _LISTS else [value]
        if not (words and all(isinstance(word, str) and word for word in words)):
            expected = "a list, such as [a, b]" if key in _LISTS else "one path"
            raise YoloDeployError(f"{key} in {path} must be {expected}.")
        if key == "batches" and not all(word.isdecimal() and len(word) < 9 for word in words):
            raise YoloDeployError(f"batches in {path} must be whole numbers.")
        if key in _PATHS:
            fields[key] = path.parent / portable(value)
        elif key == "models":
            fields[key] = [
                word if word in BUILT_IN else str(path.parent / portable(word)) for word in words
            ]
        else:
            fields[key] = [int(word) for word in words] if key == "batches" else words
    return fields
