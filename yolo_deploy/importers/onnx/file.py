"""What another exporter's ONNX file says about itself."""

import ast
from pathlib import Path
from typing import Any

import onnx_ir as ir

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import MAX_METADATA, MAX_SIDE
from yolo_deploy.graph.artifact import read_onnx
from yolo_deploy.graph.metadata import PRODUCER, SPEC_KEY, lost_description
from yolo_deploy.graph.passes.input_shape import set_input_shape
from yolo_deploy.importers import families
from yolo_deploy.importers.onnx import surgery

_USUAL_STRIDE = 32
_OLDEST_OPSET = 11
_QUANTIZED = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv"}


class ThirdPartyFile:
    def __init__(self, path: Path) -> None:
        self.path, self.model = path, read_onnx(path)
        metadata, graph = self.model.metadata_props, self.model.graph
        if SPEC_KEY in metadata:
            raise YoloDeployError(
                f"{path} is already exported. For another size or precision, export its source."
            )
        if self.model.producer_name == PRODUCER:
            raise lost_description(path)
        families.require_detection(metadata.get("task", "detect"), path)
        if (opset := self.model.opset_imports.get("", 0)) < _OLDEST_OPSET:
            raise YoloDeployError(
                f"{path} has opset {opset}. Make it again with opset 12 or later."
            )
        if any(node.op_type in _QUANTIZED for node in graph):
            raise YoloDeployError(f"{path} is quantized. Export the float model, with --int8.")
        inputs = [value for value in graph.inputs if not value.is_initializer()]
        shape = inputs[0].shape if len(inputs) == 1 else None
        if not (shape and len(shape) == 4 and _is_float(inputs[0])) or shape[3] in (1, 3):
            found = " and ".join(f"{value.dtype} {value.shape}" for value in inputs)
            raise YoloDeployError(
                f"{path} must have one input, of float images as [batch, 3, height, width]. "
                f"It has {found}."
            )
        batch, self.channels, self._height, self._width = (
            side if isinstance(side, int) and side > 0 else 0 for side in shape
        )
        self._batch, self.channels = batch or 1, self.channels or 3
        families.require_color_or_gray(self.channels, path)
        # Ultralytics' description says "trained on" and the dataset, if there was one.
        about = metadata.get("description", "")
        was_trained = not about.startswith("Ultralytics") or "trained on" in about
        self.labels = families.class_names(self._literal("names"), was_trained)
        """The class names, which are empty if the file has no real ones."""
        self.has_metadata = "names" in metadata
        """The exporters of Ultralytics, YOLOv5 and YOLOv9 write metadata, and the others do not."""
        surgery.tidy(self.model)

    def own_size(self, asked: tuple[int, int] | None) -> tuple[int, int]:
        """One that all of the file takes, its decode included."""
        width, height = self._width, self._height
        if not (width and height):
            width, height = self._chosen_size(asked)
        if max(width, height) > MAX_SIDE:
            raise YoloDeployError(f"{width}x{height} is past the limit of {MAX_SIDE:,} a side.")
        return width, height

    def _chosen_size(self, asked: tuple[int, int] | None) -> tuple[int, int]:
        match self._literal("imgsz"):
            case [int(height), int(width)]:
                pass
            case _:
                width, height = asked or (families.USUAL_SIDE, families.USUAL_SIDE)
        stride = self._literal("stride")
        stride = stride if isinstance(stride, int) and stride > 0 else _USUAL_STRIDE
        families.require_multiple(width, height, stride, self.path)
        return width, height

    def at_size(self, width: int, height: int) -> ir.Model:
        set_input_shape(model := self.model.clone(), (self._batch, self.channels, height, width))
        return model

    def _literal(self, key: str) -> Any:
        """Ultralytics writes Python literals."""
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


def _is_float(value: ir.Value) -> bool:
    return value.dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16)
