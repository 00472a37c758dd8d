"""Read a recipe, which holds the hyperparameters of a run.

configs/recipes/fine-tune.yaml explains each setting and gives its default.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.validation import validate
from yolo_deploy.io.files import shipped_or_user_yaml
from yolo_deploy.io.yaml_files import read_yaml

BASE = "fine-tune"

BoxLoss = Literal["iou", "giou", "diou", "ciou"]
Share = Annotated[float, Meta(ge=0, le=1)]
Strength = Annotated[float, Meta(ge=0, le=0.9)]
LossWeight = Annotated[float, Meta(ge=0, le=1000)]
Count = Annotated[int, Meta(ge=0, le=100_000)]
BatchSize = Annotated[int, Meta(ge=1, le=4096)]


@dataclass(frozen=True)
class Recipe:
    batch: BatchSize
    accumulate: BatchSize
    optimizer: Literal["adamw", "sgd"]
    learning_rate: Annotated[float, Meta(ge=1e-9, le=1)]
    pretrained_rate: Share
    known_rate: Share
    final_rate: Share
    warm_up: Share
    weight_decay: Share
    ema: Annotated[float, Meta(ge=0, le=0.99999)]
    precision: Literal["auto", "fp32", "bf16", "fp16"]
    patience: Count
    freeze: Count
    batch_norm: Literal["batch", "cross", "frozen"]

    mosaic: Share
    plain_finish: Share
    flip: Share
    scale: Strength
    shift: Strength
    hue: Share
    saturation: Strength
    brightness: Strength
    multi_scale: Annotated[float, Meta(ge=0, le=0.5)]
    anchors: Literal["auto", "fit", "keep"]

    box_loss: BoxLoss
    box_weight: LossWeight
    class_weight: LossWeight
    label_smoothing: Strength
    anchor_iou: Share
    objectness: Literal["one", "iou"]
    background: Literal["objectness", "score"]

    dropout: Strength
    dropblock: Strength
    adversarial: Share
    int8_budget: Annotated[float, Meta(ge=0.01, le=100)]


def read_recipe(names: Sequence[str], settings: Mapping[str, object] | None = None) -> Recipe:
    """Return the base recipe, changed by each named recipe or file and then by `settings`."""
    paths = (shipped_or_user_yaml(name, "configs/recipes", "recipe") for name in (BASE, *names))
    sources: list[tuple[object, Mapping[str, Any]]] = [(path, read_yaml(path)) for path in paths]
    sources.append(("`settings=`", settings or {}))
    values: dict[str, Any] = {}
    # Each source is validated in turn, so that a message names the one with the mistake.
    for source, changes in sources:
        values = asdict(recipe := validate({**values, **changes}, Recipe, source))
    return recipe


def parse_settings(assignments: Iterable[str]) -> dict[str, str]:
    """Return texts such as "mosaic=0.5" as a mapping. The last value of a key wins."""
    settings = {}
    for text in assignments:
        key, equals, value = text.partition("=")
        if not equals:
            raise YoloDeployError(f"`settings=` takes KEY=VALUE, such as mosaic=0.5, not {text!r}.")
        settings[key.strip().replace("-", "_")] = value
    return settings
