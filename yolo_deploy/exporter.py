"""The way of a model: Darknet files -> PyTorch -> ONNX network -> + decode and NMS -> a file."""

import json
from dataclasses import asdict, replace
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
from yolo_deploy.progress import LogReporter, Reporter
from yolo_deploy.quantization.evidence import EVIDENCE_KEY
from yolo_deploy.quantization.quantize import quantize
from yolo_deploy.quantization.request import Int8Request, int8_request
from yolo_deploy.spec import CLASSIFIER_OUTPUT, ModelSpec, Precision, Size


def export(
    model: PathLike,
    *,
    weights: PathLike | None = None,
    names: PathLike | None = None,
    size: Size | None = None,
    precision: Precision = "fp32",
    calib: PathLike | None = None,
    max_ap_drop: float | None = None,
    output: PathLike | None = None,
) -> Path:
    """Write a Darknet cfg or a built-in architecture as an ONNX artifact, and return its path."""
    int8 = int8_request(precision == "int8", calib, max_ap_drop)
    source = load_darknet(model, weights, names, size)
    return export_model(source, precision, output, int8, LogReporter())


def export_model(
    source: DarknetModel,
    precision: Precision,
    output: PathLike | None,
    int8: Int8Request | None,
    reporter: Reporter,
) -> Path:
    spec = replace(source.spec, precision=precision)
    path = output_file(output or f"{artifact_name(spec)}.onnx", source.files)
    if path.suffix.lower() != ".onnx":
        raise YoloDeployError(f"export writes an ONNX file, so {path} must end in .onnx.")
    if int8 and not spec.heads:
        raise YoloDeployError(f"INT8 is judged by AP, which {spec.name}, a classifier, lacks.")
    with reporter.task(f"exporting {artifact_name(spec)}", None):
        model = _network(source)
        simplify(model)
        split_mish(model)
        name_outputs(model, spec.head_names or [CLASSIFIER_OUTPUT])
    if int8:
        evidence = quantize(model, spec, int8, reporter)
        model.metadata_props[EVIDENCE_KEY] = json.dumps(asdict(evidence))
        reporter.note("\n".join(evidence.lines()))
    if precision != "fp32":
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
