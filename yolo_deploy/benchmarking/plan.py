"""Describe what a benchmark measures, and read that description from a YAML file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, get_args

from msgspec import Meta, Struct
from msgspec.structs import asdict

from yolo_deploy.backends.registry import BACKENDS
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import Precision, Size, check_batch
from yolo_deploy.core.validation import validate
from yolo_deploy.importers.darknet.architectures import BUILT_IN
from yolo_deploy.importers.loading import SourceOptions, options_for, options_for_one_model
from yolo_deploy.importers.options import Description
from yolo_deploy.io.files import shipped_or_user_yaml, sibling_file, with_forward_slashes
from yolo_deploy.io.yaml_files import read_yaml

MAX_SECONDS = 3600


@dataclass(frozen=True)
class BenchmarkPlan:
    """The settings of a benchmark, which has a row for each combination of its lists."""

    models: Sequence[str] = ()
    weights: Path | None = None
    """One model's weights, or a folder that has NAME.weights for each model."""
    names: Path | None = None
    spec: Description | None = None
    family: str | None = None
    data: Path | None = None
    calib: Path | None = None
    max_ap_drop: float | None = None
    sizes: Sequence[Size] = ()
    precisions: Sequence[Precision] = ("fp32",)
    batches: Sequence[int] = (1,)
    backends: Sequence[str] = ()
    """The back ends that must run. If there are none, every back end is tried."""
    device: str | None = None
    seconds: float = 3.0

    def __post_init__(self) -> None:
        if not self.models:
            raise YoloDeployError("name at least one model, or a plan with `plan=`.")
        for batch in self.batches:
            check_batch(batch)
        for what, given, known in (
            ("back end", self.backends, BACKENDS.names()),
            ("precision", self.precisions, get_args(Precision)),
        ):
            if unknown := set(given) - set(known):
                raise YoloDeployError(f"{unknown.pop()} is not a {what}: use {', '.join(known)}.")
        if not 0 <= self.seconds <= MAX_SECONDS:
            raise YoloDeployError(
                f"`seconds=` must be from 0 to {MAX_SECONDS:,}, not {self.seconds}."
            )
        models_with_weights = [model for model in self.models if "weights" in options_for(model)]
        if len(models_with_weights) > 1 and self.weights and not self.weights.is_dir():
            raise YoloDeployError("for several models, give `weights=` a folder of NAME.weights.")

    def source_options(self, model: str, size: Size | None) -> SourceOptions:
        """Return the options with which one of the plan's models is loaded."""
        weights = self.weights
        if weights and weights.is_dir():
            expected = weights / f"{Path(model).stem}.weights"
            weights = sibling_file(expected, ".weights") or expected
        given = SourceOptions(weights, self.names, size, self.spec, self.family)
        return options_for_one_model(model, self.models, given)


def _list_of(items: str) -> Meta:
    return Meta(min_length=1, description=f"a list of {items}")


_Text = Annotated[str, Meta(min_length=1)]
_PathText = Annotated[str, Meta(min_length=1, description="one path")]
_LIST_KEYS = ("models", "sizes", "precisions", "batches", "backends")


class _PlanFile(Struct):
    """The keys that a plan's YAML file may set."""

    models: Annotated[list[_Text], _list_of("models, such as [yolov4, my.cfg]")] | None = None
    sizes: Annotated[list[_Text], _list_of("sizes, such as [416, 640x384]")] | None = None
    precisions: Annotated[list[Precision], _list_of("fp32, fp16 or int8")] | None = None
    batches: Annotated[list[int], _list_of("whole numbers, such as [1, 8]")] | None = None
    backends: Annotated[list[_Text], _list_of("back ends, such as [onnxruntime]")] | None = None
    weights: _PathText | None = None
    names: _PathText | None = None
    spec: _PathText | None = None
    data: _PathText | None = None
    calib: _PathText | None = None


def read_plan(name: str) -> dict[str, Any]:
    """Return the fields of a BenchmarkPlan that a YAML file, or a shipped plan, sets.

    The paths in the file are relative to its own folder.
    """
    path = shipped_or_user_yaml(name, "configs", "plan")
    content = {
        key: [value] if key in _LIST_KEYS and isinstance(value, str) else value
        for key, value in read_yaml(path).items()
    }
    settings: dict[str, Any] = {
        key: value if key in _LIST_KEYS else path.parent / with_forward_slashes(value)
        for key, value in asdict(validate(content, _PlanFile, path)).items()
        if value is not None
    }
    if models := settings.get("models"):
        settings["models"] = [
            model if model in BUILT_IN else str(path.parent / with_forward_slashes(model))
            for model in models
        ]
    return settings
