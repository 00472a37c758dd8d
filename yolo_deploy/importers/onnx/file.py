"""Open a third-party ONNX file, check that it can be imported, and read its input and metadata."""

import ast
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import INPUT, MAX_INPUT_DIM, MAX_METADATA, ModelSpec
from yolo_deploy.graph.artifact import read_onnx
from yolo_deploy.graph.metadata import PRODUCER, SPEC_KEY, missing_spec_error
from yolo_deploy.graph.passes.fp16 import to_fp32
from yolo_deploy.graph.passes.input_shape import set_input_shape
from yolo_deploy.graph.passes.simplify import lift_constants
from yolo_deploy.graph.topology import add_constant
from yolo_deploy.importers import families

_DEFAULT_STRIDE = 32
_OLDEST_OPSET = 11
_SIZES_INPUT = "orig_target_sizes"
_QUANTIZED_OPS = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv"}


class ThirdPartyFile:
    """An ONNX file that another tool exported.

    `requested_size` matters only if the file has no static size and no `imgsz` metadata.
    """

    def __init__(self, path: Path, requested_size: tuple[int, int] | None) -> None:
        self.path, self.model = path, read_onnx(path)
        metadata, graph = self.model.metadata_props, self.model.graph
        if SPEC_KEY in metadata:
            raise YoloDeployError(
                f"{path} is already exported. For another size or precision, export its source."
            )
        if self.model.producer_name == PRODUCER:
            raise missing_spec_error(path)
        self.task = metadata.get("task")
        """The task that the metadata gives, if any."""
        families.require_known_task(self.task or "detect", path)
        if (opset := self.model.opset_imports.get("", 0)) < _OLDEST_OPSET:
            raise YoloDeployError(
                f"{path} has opset {opset}. Make it again with opset 12 or later."
            )
        if any(node.op_type in _QUANTIZED_OPS for node in graph):
            raise YoloDeployError(
                f"{path} is quantized. Export the float model, with `precision='int8'`."
            )
        inputs = [value for value in graph.inputs if not value.is_initializer()]
        sizes = inputs.pop() if [value.name for value in inputs[1:]] == [_SIZES_INPUT] else None
        self.takes_sizes = sizes is not None
        """Whether it had a DETR's second input, by which its post-processor scales the boxes."""
        shape = inputs[0].shape if len(inputs) == 1 else None
        if not (shape and len(shape) == 4 and _is_float(inputs[0])) or shape[3] in (1, 3):
            found = " and ".join(f"{value.dtype} {value.shape}" for value in inputs)
            raise YoloDeployError(
                f"{path} must have one input, of float images as [batch, 3, height, width]. "
                f"It has {found}."
            )
        batch, self.channels, height, width = (
            dim if isinstance(dim, int) and dim > 0 else 0 for dim in shape
        )
        self.has_dynamic_size = not (width and height)
        self.batch, self.channels = batch or 1, self.channels or 3
        families.require_color_or_gray(self.channels, path)
        # Ultralytics' description says "trained on" and the dataset, if there was one.
        description = metadata.get("description", "")
        was_trained = not description.startswith("Ultralytics") or "trained on" in description
        self.labels = families.class_names(self._metadata("names"), was_trained)
        """The class names, which are empty if the file has no real ones."""
        self.has_metadata = "names" in metadata
        """Whether it has metadata, as only files from Ultralytics, YOLOv5 and YOLOv9 do."""
        self.size = (width, height) if width and height else self._choose_size(requested_size)
        """A width and height at which the whole graph runs, with its own decode."""
        if max(self.size) > MAX_INPUT_DIM:
            raise YoloDeployError(
                f"{self.size[0]}x{self.size[1]} is past the limit of {MAX_INPUT_DIM:,} a side."
            )
        if sizes:
            constant = np.array([self.size], (sizes.dtype or ir.DataType.INT64).numpy())
            sizes.replace_all_uses_with(add_constant(graph, f"{_SIZES_INPUT}/fixed", constant))
            graph.inputs.remove(sizes)
        _standardize(self.model)

    def _choose_size(self, requested: tuple[int, int] | None) -> tuple[int, int]:
        match self._metadata("imgsz"):
            case [int(height), int(width)]:
                pass
            case _:
                width, height = requested or families.DEFAULT_SIZE
        stride = self._metadata("stride")
        stride = stride if isinstance(stride, int) and stride > 0 else _DEFAULT_STRIDE
        families.require_multiple(width, height, stride, self.path)
        return width, height

    def at_size(self, width: int, height: int) -> ir.Model:
        """Return a copy of the graph whose input has this static size."""
        set_input_shape(model := self.model.clone(), (self.batch, self.channels, height, width))
        return model

    def with_color(self, spec: ModelSpec) -> ModelSpec:
        """Return the spec, for gray images if the file takes one channel."""
        return replace(spec, color="gray") if self.channels == 1 else spec

    def with_labels(self, spec: ModelSpec) -> ModelSpec:
        """Return the spec with the file's class names, if it has any."""
        if len(self.labels) not in (0, len(spec.labels)):
            raise YoloDeployError(
                f"{self.path} names {len(self.labels)} classes, but predicts {len(spec.labels)}. "
                "Its outputs hold more than classes, or its metadata belongs to another model."
            )
        return spec.with_names(self.labels) if self.labels else spec

    def _metadata(self, key: str) -> Any:
        """Return a value from the metadata, where Ultralytics writes Python literals."""
        if (text := self.model.metadata_props.get(key)) is None:
            return None
        if len(text) > MAX_METADATA:
            raise YoloDeployError(
                f"the {key} in {self.path} is over the limit of {MAX_METADATA >> 20} MiB."
            )
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError) as error:
            raise YoloDeployError(
                f"the {key} in the metadata of {self.path} is damaged."
            ) from error


def _standardize(model: ir.Model) -> None:
    """Give the model FP32 weights in memory, one input called `images` and a name on each node."""
    graph = model.graph
    ir.external_data.load_to_model(model)
    for weight in [value for value in graph.inputs if value.is_initializer()]:
        graph.inputs.remove(weight)
    lift_constants(model)
    to_fp32(model)
    graph.inputs[0].name = INPUT
    for node in graph:
        node.name = node.name or f"{node.op_type}_{node.outputs[0].name}"


def _is_float(value: ir.Value) -> bool:
    return value.dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16)
