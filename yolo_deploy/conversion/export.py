"""The way of a model: its source -> an ONNX network -> + decode and NMS -> a checked file."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import onnx
import onnx_ir as ir

from yolo_deploy.compression.quantize import quantize
from yolo_deploy.compression.report import REPORT_KEY
from yolo_deploy.compression.request import Int8Options, int8_options
from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import ModelSpec, Precision, Size, check_max_det
from yolo_deploy.graph.artifact import serialize, stamp
from yolo_deploy.graph.metadata import SPEC_KEY, OnnxMetadata
from yolo_deploy.graph.passes.cpu import store_cpu_form
from yolo_deploy.graph.passes.fp16 import to_fp16
from yolo_deploy.graph.passes.gpu import tune_for_gpu
from yolo_deploy.graph.passes.qdq import QatState
from yolo_deploy.graph.passes.standardize import standardize
from yolo_deploy.graph.postprocess.dynamic import append_dynamic_postprocess
from yolo_deploy.importers.loading import Source, SourceOptions, load_for_frames
from yolo_deploy.importers.options import Description
from yolo_deploy.io.files import PathLike, numbered_names, output_file, write_atomically
from yolo_deploy.verification.export_check import ExportCheck

if TYPE_CHECKING:
    from torch import nn

_ORIGIN_KEY = "yolo_deploy.origin"


def export(
    model: "PathLike | nn.Module",
    spec: Description | None = None,
    *,
    weights: PathLike | None = None,
    names: PathLike | None = None,
    size: Size | None = None,
    frame: Size | None = None,
    family: str | None = None,
    max_det: int | None = None,
    precision: Precision = "fp32",
    calib: PathLike | None = None,
    max_ap_drop: float | None = None,
    output: PathLike | None = None,
) -> Path:
    """Write a model as an ONNX artifact, and return its path.

    `model` is a cfg, a built-in name, an ONNX or .pt file, "FILE.py:FUNCTION" or an nn.Module. The
    last two need `spec`: a dictionary or a YAML file that describes the heads, or a ModelSpec.
    `max_det` limits the boxes of one image, and gives the outputs a fixed shape.
    """
    check_max_det(max_det)
    int8 = int8_options(precision == "int8", calib, max_ap_drop)
    source = load_for_frames(model, SourceOptions(weights, names, size, spec, family), frame)
    return export_model(source, precision, output, int8, max_det)


def export_model(
    source: Source,
    precision: Precision,
    output: PathLike | None,
    int8: Int8Options | None,
    max_det: int | None = None,
) -> Path:
    source.spec.thresholds_with(max_det=max_det)
    limit = max_det or source.spec.max_detections
    spec = replace(source.spec, precision=precision, max_detections=limit)
    origin = hashlib.sha256(b"\0".join(bytes(file.resolve()) for file in source.files)).hexdigest()
    path = output_file(output or _default_path(spec, origin), source.files)
    if path.suffix.lower() != ".onnx":
        raise YoloDeployError(f"export writes an ONNX file, so {path} must end in .onnx.")
    if (tuning := source.qat_state) and not int8:
        progress.note(f"What --qat taught {spec.name} is for INT8 alone. Add --int8 to use it.")
    with progress.step(f"exporting {artifact_name(spec)}", None):
        if int8 and tuning:
            model = _tuned_network(tuning, spec)
        else:
            standardize(model := source.network(), spec)
    check = ExportCheck(source)
    if precision != "fp32":
        check.in_fp32(model)
    if int8:
        evidence = quantize(model, spec, int8, tuning.calibration if tuning else None)
        model.metadata_props[REPORT_KEY] = json.dumps(asdict(evidence))
        progress.note("\n".join(evidence.lines()))
        # On a GPU its float layers will run in FP16, so an overflow there is looked for now.
        tune_for_gpu(on_a_gpu := model.clone(), spec)
        check.rounded(on_a_gpu, precision)
    if precision == "fp16":
        to_fp16(model, keep_fp32=spec.output_names)
    append_dynamic_postprocess(model, spec)
    stamp(model, spec)
    if not output:
        model.metadata_props[_ORIGIN_KEY] = origin
    if precision == "fp32":
        check.in_fp32(model)
    elif precision == "fp16":
        check.rounded(model, precision)
    store_cpu_form(model)
    write_atomically(path, serialize(model))
    return path


def _default_path(spec: ModelSpec, origin: str) -> Path:
    """Return the model's own file name, with a number if another model's export has taken it.

    An earlier export of the same source is replaced, or scripts would go on reading the stale one.
    `origin` is a digest of the source's paths, which themselves must stay out of the file.
    """

    def is_free(path: Path) -> bool:
        with suppress(YoloDeployError):
            metadata = OnnxMetadata(path).metadata
            return SPEC_KEY in metadata and metadata.get(_ORIGIN_KEY, origin) == origin
        return not path.exists()

    return next(filter(is_free, map(Path, numbered_names(artifact_name(spec), ".onnx"))))


def _tuned_network(tuning: QatState, spec: ModelSpec) -> ir.Model:
    if tuning.size != (spec.width, spec.height):
        raise YoloDeployError(
            f"{spec.name} was tuned for INT8 at {tuning.size[0]}x{tuning.size[1]}. Leave out "
            "--size, or run `train --qat` at the size that you want."
        )
    return ir.from_proto(onnx.load_from_string(tuning.network))


def artifact_name(spec: ModelSpec) -> str:
    size = spec.width if spec.width == spec.height else f"{spec.width}x{spec.height}"
    return f"{spec.name}-{size}-{spec.precision}"
