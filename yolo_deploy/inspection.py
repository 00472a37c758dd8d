"""What an artifact says about itself, and what its graph shows."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolo_deploy.errors import UnavailableError
from yolo_deploy.graph.artifact import load_artifact, remove_tail
from yolo_deploy.graph.size import multiplications, parameter_count
from yolo_deploy.quantization.evidence import EVIDENCE_KEY, Evidence
from yolo_deploy.runtime.opening import is_engine, open_backend, require_runnable
from yolo_deploy.runtime.tensorrt import TensorRtEngine
from yolo_deploy.spec import ModelSpec


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: list[int | str]
    optional: bool = False


@dataclass(frozen=True)
class Inspection:
    spec: ModelSpec
    inputs: list[Tensor]
    outputs: list[Tensor]
    parameters: int | None = None
    flops: int | None = None
    """For one image, two to a multiplication. An engine shows neither."""
    int8: Evidence | None = None


def inspect_artifact(path: Path) -> Inspection:
    require_runnable(path)
    if is_engine(path):
        return _inspect_engine(path)
    model, spec = load_artifact(path)
    inputs, outputs = ([*map(_tensor, side)] for side in (model.graph.inputs, model.graph.outputs))
    stored = model.metadata_props.get(EVIDENCE_KEY)
    remove_tail(model, spec)
    flops = 2 * sum(map(multiplications, model.graph))
    evidence = Evidence(**json.loads(stored)) if stored else None
    return Inspection(spec, inputs, outputs, parameter_count(model), flops, evidence)


def _tensor(value: Any) -> Tensor:
    shape = [
        side if isinstance(side, int) else "rows" if axis else "batch"
        for axis, side in enumerate(value.shape)
    ]
    return Tensor(value.name, value.dtype.numpy().name, shape, value.is_initializer())


def _inspect_engine(path: Path) -> Inspection:
    try:
        engine = open_backend(path, None, None, None)
    except UnavailableError as error:
        raise UnavailableError(
            f"an engine can be read only where it runs: {error} Inspect its ONNX file instead."
        ) from error
    assert isinstance(engine, TensorRtEngine)
    sides: dict[bool, list[Tensor]] = {True: [], False: []}
    for name, is_input, dtype, shape in engine.tensors():
        sides[is_input].append(Tensor(name, dtype, [f"1..{engine.batch}", *shape[1:]]))
    engine.close()
    return Inspection(engine.spec, sides[True], sides[False])
