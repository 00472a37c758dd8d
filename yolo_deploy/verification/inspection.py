"""`inspect`: read the spec, inputs, outputs and size of an exported file or an engine."""

import json
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolo_deploy.backends.base import TensorInfo
from yolo_deploy.backends.registry import is_engine, open_runner, require_runnable
from yolo_deploy.compression.report import REPORT_KEY, QuantizationReport
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph.artifact import load_artifact, remove_postprocess
from yolo_deploy.graph.complexity import multiplications, parameter_count
from yolo_deploy.io.files import PathLike


@dataclass(frozen=True)
class Inspection:
    """The result of `yd.inspect()`.

    Attributes:
        spec: The model's preprocessing, heads, classes and thresholds.
        inputs: The name, type and shape of each input.
        outputs: The name, type and shape of each output.
        parameters: The number of weights, with batch norm folded in. It is None for an engine.
        flops: The operations for one image, at two for each multiplication. It is None for an
            engine.
        int8: What was quantized and what that cost, for an INT8 ONNX file.
    """

    spec: ModelSpec
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    parameters: int | None = None
    flops: int | None = None
    int8: QuantizationReport | None = None


def inspect(artifact: PathLike) -> Inspection:
    """Describe an exported file or an engine.

    Args:
        artifact: An .onnx file that `export` wrote, or an engine that `build` wrote.

    Returns:
        Its spec, its inputs and outputs and, for an ONNX file, its parameters and FLOPs.

    Raises:
        YoloDeployError: The file is not one of those, or is an engine that cannot load here.

    Example:
        >>> found = yd.inspect("yolov4-tiny.onnx")
        >>> found.spec.width, found.inputs[0].shape
        (416, ['batch', 3, 416, 416])
    """
    require_runnable(path := Path(artifact))
    if is_engine(path):
        return _inspect_engine(path)
    model, spec = load_artifact(path)
    inputs, outputs = (
        [*map(_tensor_info, model.graph.inputs)],
        [*map(_tensor_info, model.graph.outputs)],
    )
    stored = model.metadata_props.get(REPORT_KEY)
    remove_postprocess(model, spec)
    flops = 2 * sum(map(multiplications, model.graph))
    report = QuantizationReport(**json.loads(stored)) if stored else None
    return Inspection(spec, inputs, outputs, parameter_count(model), flops, report)


def _tensor_info(value: Any) -> TensorInfo:
    shape = [
        length if isinstance(length, int) else "rows" if axis else "batch"
        for axis, length in enumerate(value.shape)
    ]
    return TensorInfo(value.name, value.dtype.numpy().name, shape, value.is_initializer())


def _inspect_engine(path: Path) -> Inspection:
    try:
        runner = open_runner(path)
    except UnavailableError as error:
        raise UnavailableError(
            f"an engine can be read only where it runs: {error} Inspect its ONNX file instead."
        ) from error
    with closing(runner):
        return Inspection(runner.spec, *runner.tensors())
