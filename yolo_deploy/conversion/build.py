"""The build pipeline: an ONNX artifact -> the graph for TensorRT -> a checked engine file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from yolo_deploy.backends.cuda.device import Device, first_device
from yolo_deploy.backends.registry import ENGINE_SUFFIXES
from yolo_deploy.backends.tensorrt.builder import BuildOptions, BuiltEngine, build_engine
from yolo_deploy.backends.tensorrt.engine_check import check_engine
from yolo_deploy.backends.tensorrt.postprocess import prepare_for_tensorrt
from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph.artifact import load_artifact, remove_postprocess, serialize
from yolo_deploy.graph.passes.fp16 import to_fp16
from yolo_deploy.importers.naming import name_from_run
from yolo_deploy.importers.source import ArtifactSource
from yolo_deploy.io.files import PathLike, output_file, write_atomically
from yolo_deploy.verification.export_check import ExportCheck


def build(onnx: PathLike, *, output: PathLike | None = None, **options: Any) -> Path:
    """Build an engine and return its path. The options are the fields of BuildOptions."""
    return build_file(Path(onnx), output, BuildOptions(**options))[0]


def build_file(
    onnx: Path,
    output: PathLike | None,
    options: BuildOptions,
    device: Device | None = None,
) -> tuple[Path, BuiltEngine]:
    path = output_file(output or f"{name_from_run(onnx) or onnx.stem}.engine", [onnx])
    if path.suffix.lower() not in ENGINE_SUFFIXES:
        raise YoloDeployError(
            f"build writes an engine, so {path} must end in {' or '.join(ENGINE_SUFFIXES)}."
        )
    graph_path = output_file(options.save_onnx, [onnx]) if options.save_onnx else None
    if graph_path and graph_path.suffix.lower() != ".onnx":
        raise YoloDeployError(
            f"--save-onnx writes an ONNX file, so {graph_path} must end in .onnx."
        )
    model, spec = load_artifact(onnx)
    thresholds = spec.thresholds_with(options.confidence, options.iou, options.agnostic)
    spec.thresholds_with(max_det=options.max_det)
    spec = replace(spec, thresholds=thresholds, max_detections=options.max_det or spec.rows)
    device = device or first_device()
    if options.fp16 and spec.precision == "fp32":
        spec = _convert_to_fp16(model, spec, onnx)
    description = prepare_for_tensorrt(model, spec, options.plugins, options.thresholds_are_fixed)
    try:
        with progress.step(f"building {path.name}", None):
            plan = build_engine(model, spec, description, options, device, onnx)
    finally:
        if graph_path:  # It is wanted most when the build fails.
            model.metadata_props.clear()  # It is no longer an artifact, and must not pass for one.
            write_atomically(graph_path, serialize(model))
    for note in plan.notes:
        progress.note(note)
    if device and options.check:
        with progress.step("comparing it with the ONNX file on the CPU", None):
            verdict = check_engine(plan, onnx, device)
        progress.note(verdict)
    write_atomically(path, plan.content)
    return path, plan


def _convert_to_fp16(model: ir.Model, spec: ModelSpec, onnx: Path) -> ModelSpec:
    """As `export --fp16` does, with the same check for overflow."""
    remove_postprocess(model, spec)
    to_fp16(model, keep_fp32=spec.output_names)
    ExportCheck(ArtifactSource(onnx, spec)).rounded(model, "fp16")
    return replace(spec, precision="fp16")
