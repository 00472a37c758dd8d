"""The export pipeline: trace a model, set its precision, add decode and NMS, and check it."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import onnx
import onnx_ir as ir

from yolo_deploy.compression.options import Int8Options, int8_options
from yolo_deploy.compression.quantize import quantize
from yolo_deploy.compression.report import REPORT_KEY
from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import ModelSpec, Precision, Size, check_max_det
from yolo_deploy.graph.artifact import attach_spec, serialize
from yolo_deploy.graph.metadata import SPEC_KEY, OnnxMetadata
from yolo_deploy.graph.passes.cpu import store_cpu_form
from yolo_deploy.graph.passes.fp16 import to_fp16
from yolo_deploy.graph.passes.gpu import tune_for_gpu
from yolo_deploy.graph.passes.qdq import QatState
from yolo_deploy.graph.passes.standardize import standardize
from yolo_deploy.graph.postprocess.dynamic import append_dynamic_postprocess
from yolo_deploy.importers.loading import Source, SourceOptions, load_for_frames
from yolo_deploy.importers.options import Description
from yolo_deploy.io.files import PathLike, checked_output_path, numbered_names, write_atomically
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
    """Write a model as one ONNX file that has its decode, NMS, preprocessing and labels.

    The export is first compared with the original model, and is written only if the two agree.

    Args:
        model: A Darknet cfg, a built-in name such as "yolov4", a third-party ONNX file, a .pt file,
            "FILE.py:FUNCTION" or an nn.Module.
        spec: For the last two, the heads, described in a dictionary, a YAML file or a ModelSpec.
        weights: A .weights file, or a checkpoint for a module.
        names: A file with one class name on each line. By default the model's own are used.
        size: The input size, as 416, "640x384" or (640, 384). By default it is the model's.
        frame: A camera's size. The network gets its aspect ratio, so less of the input is padding.
        family: For an ONNX file with no metadata: "ultralytics", "yolov5", "yolov7", "yolox",
            "rtdetr", "dfine" or "deim".
        max_det: The most boxes in an image. It gives the outputs a fixed shape.
        precision: "fp32", "fp16" or "int8".
        calib: For INT8, a folder of images or a dataset. They need no labels.
        max_ap_drop: For INT8, the points of AP that it may cost. The default is 0.5.
        output: The file to write. The default is NAME-SIZE-PRECISION.onnx.

    Returns:
        The path of the file.

    Raises:
        YoloDeployError: The model cannot be read, or the export's results differ from the model's.

    Example:
        >>> yd.export("yolov4-tiny.cfg", weights="yolov4-tiny.weights", precision="fp16")
        PosixPath('yolov4-tiny-416-fp16.onnx')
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
    """Export a model that is already loaded."""
    source.spec.thresholds_with(max_det=max_det)  # This refuses a limit for a classifier.
    limit = max_det or source.spec.max_detections
    spec = replace(source.spec, precision=precision, max_detections=limit)
    origin = hashlib.sha256(b"\0".join(bytes(file.resolve()) for file in source.files)).hexdigest()
    path = checked_output_path(output or _default_path(spec, origin), source.files)
    if path.suffix.lower() != ".onnx":
        raise YoloDeployError(f"export writes an ONNX file, so {path} must end in .onnx.")
    if (qat_state := source.qat_state) and not int8:
        progress.note(f"{spec.name} was trained for INT8. Add `precision='int8'` to gain from it.")
    with progress.step(f"exporting {artifact_name(spec)}", None):
        if int8 and qat_state:
            model = _qat_network(qat_state, spec)
        else:
            standardize(model := source.network(), spec)
    checker = ExportCheck(source)
    if precision != "fp32":
        checker.check_fp32(model)
    if int8:
        report = quantize(model, spec, int8, qat_state.calibration if qat_state else None)
        model.metadata_props[REPORT_KEY] = json.dumps(asdict(report))
        progress.note("\n".join(report.lines()))
        # On a GPU its float layers will run in FP16, so an overflow there is looked for now.
        tune_for_gpu(gpu_model := model.clone(), spec)
        checker.check_fp16(gpu_model, precision)
    if precision == "fp16":
        to_fp16(model, keep_fp32=spec.output_names)
    append_dynamic_postprocess(model, spec)
    attach_spec(model, spec)
    if not output:
        model.metadata_props[_ORIGIN_KEY] = origin
    if precision == "fp32":
        checker.check_fp32(model)
    elif precision == "fp16":
        checker.check_fp16(model, precision)
    store_cpu_form(model)
    write_atomically(path, serialize(model))
    return path


def _default_path(spec: ModelSpec, origin: str) -> Path:
    """Return the default file name, with a numeric suffix if another model's export has it.

    An earlier export of the same model is replaced, so that scripts do not read a stale one.
    `origin` is a hash of the model's file paths, which must not themselves appear in the export.
    """

    def is_free(path: Path) -> bool:
        with suppress(YoloDeployError):
            metadata = OnnxMetadata(path).metadata
            return SPEC_KEY in metadata and metadata.get(_ORIGIN_KEY, origin) == origin
        return not path.exists()

    return next(filter(is_free, map(Path, numbered_names(artifact_name(spec), ".onnx"))))


def _qat_network(state: QatState, spec: ModelSpec) -> ir.Model:
    if state.size != (spec.width, spec.height):
        raise YoloDeployError(
            f"{spec.name} was trained for INT8 at {state.size[0]}x{state.size[1]}. Leave out "
            "`size=`, or run `yd.train(qat=True)` at the size that you want."
        )
    return ir.from_proto(onnx.load_from_string(state.network))


def artifact_name(spec: ModelSpec) -> str:
    """Return the default name of an exported file, such as yolov4-608-fp16."""
    size = spec.width if spec.width == spec.height else f"{spec.width}x{spec.height}"
    return f"{spec.name}-{size}-{spec.precision}"
