"""The way of a model: Darknet files -> PyTorch -> ONNX network -> + decode and NMS -> a file."""

from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from yolo_deploy.darknet.model import DarknetModel, load_darknet
from yolo_deploy.errors import YoloDeployError
from yolo_deploy.extras import require
from yolo_deploy.files import PathLike, output_file, write_atomically
from yolo_deploy.graph.artifact import serialize, stamp
from yolo_deploy.graph.fp16 import fp32_output, to_fp16
from yolo_deploy.graph.mish import split_mish
from yolo_deploy.graph.simplify import name_outputs, simplify
from yolo_deploy.graph.sparse_tail import append_sparse_tail
from yolo_deploy.spec import CLASSIFIER_OUTPUT, ModelSpec, Precision, Size


def export(
    model: PathLike,
    *,
    weights: PathLike | None = None,
    names: PathLike | None = None,
    size: Size | None = None,
    precision: Precision = "fp32",
    output: PathLike | None = None,
) -> Path:
    """Write a Darknet cfg or a built-in architecture as an ONNX artifact, and return its path."""
    return export_model(load_darknet(model, weights, names, size), precision, output)


def export_model(source: DarknetModel, precision: Precision, output: PathLike | None) -> Path:
    spec = replace(source.spec, precision=precision)
    path = output_file(output or f"{artifact_name(spec)}.onnx", source.files)
    if path.suffix.lower() != ".onnx":
        raise YoloDeployError(f"export writes an ONNX file, so {path} must end in .onnx.")
    model = _network(source)
    simplify(model)
    split_mish(model)
    name_outputs(model, spec.head_names or [CLASSIFIER_OUTPUT])
    if precision == "fp16":
        to_fp16(model)
    if spec.heads:
        append_sparse_tail(model, spec)
    else:
        fp32_output(model)
    stamp(model, spec)
    write_atomically(path, serialize(model))
    return path


def artifact_name(spec: ModelSpec) -> str:
    size = spec.width if spec.width == spec.height else f"{spec.width}x{spec.height}"
    return f"{spec.name}-{size}-{spec.precision}"


def _network(source: DarknetModel) -> ir.Model:
    require("torch", "export")
    from yolo_deploy.models.network import inference_network
    from yolo_deploy.models.tracing import trace

    return trace(inference_network(source.architecture, source.weights), source.spec)
