"""Store a model's spec in its engine's name, which is the only text that TensorRT keeps."""

import json
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import ModelSpec

MAX_ENGINE_NAME_BYTES = 4095
LABELS_OUTPUT = "labels"
_PREFIXES = {True: "yolo-deploy plugins ", False: "yolo-deploy standard "}


@dataclass(frozen=True)
class EngineDescription:
    """An engine's spec, and whether it uses our plugins."""

    spec: ModelSpec
    plugins: bool
    has_labels: bool = True
    """Whether the name holds the labels. If they are too long, an extra output holds them."""

    @classmethod
    def fit_to_name_limit(cls, spec: ModelSpec, plugins: bool) -> "EngineDescription":
        """Return a description that fits in an engine's name, with the labels if there is room."""
        for description in (cls(spec, plugins), cls(spec, plugins, has_labels=False)):
            if len(description.to_name().encode()) <= MAX_ENGINE_NAME_BYTES:
                return description
        raise YoloDeployError(
            f"the anchors of {spec.name} overflow the {MAX_ENGINE_NAME_BYTES:,} bytes in which "
            "an engine describes itself. Write them with fewer digits."
        )

    def to_name(self) -> str:
        return _PREFIXES[self.plugins] + self.spec.to_json(self.has_labels)

    @classmethod
    def from_name(cls, name: str, source: object) -> "EngineDescription":
        for plugins, prefix in _PREFIXES.items():
            if name.startswith(prefix):
                spec = ModelSpec.from_json(name.removeprefix(prefix), source, needs_labels=False)
                return cls(spec, plugins, bool(spec.labels))
        raise YoloDeployError(
            f"{source} does not describe its preprocessing. Make it with `yd.build()`."
        )


def pack_labels(labels: tuple[str, ...]) -> NDArray[np.int32]:
    """Return the labels' JSON text as int32, which every TensorRT can store and output."""
    text = json.dumps(labels).encode()
    return np.frombuffer(text + b" " * (-len(text) % 4), "<i4")


def unpack_labels(packed: bytes) -> tuple[str, ...]:
    return tuple(json.loads(packed))
