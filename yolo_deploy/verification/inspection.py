"""What an artifact says about itself, and what its graph shows."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolo_deploy.backends.registry import is_engine, open_runner, require_runnable
from yolo_deploy.backends.tensorrt.runner import TensorRtRunner
from yolo_deploy.compression.report import REPORT_KEY, QuantizationReport
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph.artifact import load_artifact, remove_postprocess
from yolo_deploy.graph.complexity import multiplications, parameter_count


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: str
    shape: list[int | str]
    optional: bool = False


@dataclass(frozen=True)
class Inspection:
    spec: ModelSpec
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    parameters: int | None = None
    flops: int | None = None
    """For one image, two to a multiplication. An engine shows neither."""
    int8: QuantizationReport | None = None


def inspect_artifact(path: Path) -> Inspection:
    require_runnable(path)
    if is_engine(path):
        return _inspect_engine(path)
    model, spec = load_artifact(path)
    inputs, outputs = ([*map(_tensor, side)] for side in (model.graph.inputs, model.graph.outputs))
    stored = model.metadata_props.get(REPORT_KEY)
    remove_postprocess(model, spec)
    flops = 2 * sum(map(multiplications, model.graph))
    evidence = QuantizationReport(**json.loads(stored)) if stored else None
    return Inspection(spec, inputs, outputs, parameter_count(model), flops, evidence)


def _tensor(value: Any) -> TensorInfo:
    shape = [
        side if isinstance(side, int) else "rows" if axis else "batch"
        for axis, side in enumerate(value.shape)
    ]
    return TensorInfo(value.name, value.dtype.numpy().name, shape, value.is_initializer())


def _inspect_engine(path: Path) -> Inspection:
    try:
        engine = open_runner(path)
    except UnavailableError as error:
        raise UnavailableError(
            f"an engine can be read only where it runs: {error} Inspect its ONNX file instead."
        ) from error
    assert isinstance(engine, TensorRtRunner)
    sides: dict[bool, list[TensorInfo]] = {True: [], False: []}
    for name, is_input, dtype, shape in engine.tensors():
        sides[is_input].append(TensorInfo(name, dtype, [f"1..{engine.batch}", *shape[1:]]))
    engine.close()
    return Inspection(engine.spec, sides[True], sides[False])
