"""How to train. configs/recipes/fine-tune.yaml explains each setting and gives its default."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, get_args, get_origin

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.settings import Settings
from yolo_deploy.io.files import shipped_or_own
from yolo_deploy.io.yaml_files import read_yaml
from yolo_deploy.training.iou import BoxLoss

BASE = "fine-tune"

# Each number carries its least and its greatest value.
Share = Annotated[float, 0, 1]
Spread = Annotated[float, 0, 0.9]
Amount = Annotated[float, 0, 1000]
Count = Annotated[int, 0, 100_000]
Images = Annotated[int, 1, 4096]


@dataclass(frozen=True)
class Recipe:
    batch: Images
    accumulate: Images
    optimizer: Literal["adamw", "sgd"]
    learning_rate: Annotated[float, 1e-9, 1]
    pretrained_rate: Share
    known_rate: Share
    final_rate: Share
    warm_up: Share
    weight_decay: Share
    ema: Annotated[float, 0, 0.99999]
    precision: Literal["auto", "fp32", "bf16", "fp16"]
    patience: Count
    freeze: Count
    batch_norm: Literal["batch", "cross", "frozen"]

    mosaic: Share
    plain_finish: Share
    flip: Share
    scale: Spread
    shift: Spread
    hue: Share
    saturation: Spread
    brightness: Spread
    multi_scale: Annotated[float, 0, 0.5]
    anchors: Literal["auto", "fit", "keep"]

    box_loss: BoxLoss
    box_weight: Amount
    class_weight: Amount
    label_smoothing: Spread
    anchor_iou: Share
    objectness: Literal["one", "iou"]
    background: Literal["objectness", "score"]

    dropout: Spread
    dropblock: Spread
    adversarial: Share
    int8_budget: Annotated[float, 0.01, 100]


_KINDS = {field.name: field.type for field in fields(Recipe)}


def read_recipe(names: Sequence[str], changes: Sequence[str] = ()) -> Recipe:
    """The base, then each of these shipped recipes or files, then changes as key=value."""
    paths = (shipped_or_own(name, "configs/recipes", "recipe") for name in (BASE, *names))
    layers = [Settings(read_yaml(path), str(path)) for path in paths]
    layers.append(Settings(dict(map(_change, changes)), "--set"))
    values: dict[str, Any] = {}
    for layer in layers:
        layer.allow(_KINDS)
        values |= {key: _value(layer, key) for key in _KINDS if key in layer}
    return Recipe(**values)


def _change(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise YoloDeployError(f"--set takes KEY=VALUE, such as mosaic=0.5, not {text!r}.")
    return key.strip().replace("-", "_"), value


def _value(settings: Settings, key: str) -> Any:
    if get_origin(kind := _KINDS[key]) is Literal:
        return settings.choice(key, get_args(kind), "")
    number, least, most = get_args(kind)
    value = settings.number(key, 0)
    if not least <= value <= most or number(value) != value:
        what = "a whole number " if number is int else ""
        raise settings.error(key, f"must be {what}from {least:g} to {most:g}, not {value:g}")
    return number(value)
