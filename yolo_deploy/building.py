"""The build pipeline: an ONNX artifact -> the graph for TensorRT -> a checked engine file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from yolo_deploy.engine import ENGINE_SUFFIXES
from yolo_deploy.engine.builder import BuildOptions, Plan, build_plan
from yolo_deploy.engine.tail import swap_tail
from yolo_deploy.errors import YoloDeployError
from yolo_deploy.files import PathLike, output_file, write_atomically
from yolo_deploy.gpu.device import Device, first_device
from yolo_deploy.graph.artifact import load_artifact, remove_tail, serialize
from yolo_deploy.graph.fp16 import fp32_output, to_fp16
from yolo_deploy.progress import LogReporter, Reporter
from yolo_deploy.runtime.self_check import check_engine
from yolo_deploy.sources.naming import name_from_run
from yolo_deploy.sources.source import ArtifactSource
from yolo_deploy.spec import ModelSpec
from yolo_deploy.verification.export_check import ExportCheck


def build(onnx: PathLike, *, output: PathLike | None = None, **options: Any) -> Path:
    """Build an engine and return its path. The options are the fields of BuildOptions."""
    return build_file(Path(onnx), output, BuildOptions(**options), LogReporter())[0]


def build_file(
    onnx: Path,
    output: PathLike | None,
    options: BuildOptions,
    reporter: Reporter,
    device: Device | None = None,
) -> tuple[Path, Plan]:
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
    thresholds = spec.thresholds.override(options.confidence, options.iou, options.agnostic)
    spec = replace(spec, thresholds=thresholds, max_detections=options.max_det or spec.rows)
    device = device or first_device()
    if options.fp16 and spec.precision == "fp32":
        spec = _convert_to_fp16(model, spec, onnx, reporter)
    description = swap_tail(model, spec, options.plugins, options.thresholds_are_fixed)
    try:
        with reporter.task(f"building {path.name}", None):
            plan = build_plan(model, spec, description, options, device, onnx)
    finally:
        if graph_path:  # It is wanted most when the build fails.
            model.metadata_props.clear()  # It is no longer an artifact, and must not pass for one.
            write_atomically(graph_path, serialize(model))
    for note in plan.notes:
        reporter.note(note)
    if device and options.check:
        with reporter.task("comparing it with the ONNX file on the CPU", None):
            verdict = check_engine(plan, onnx, device)
        reporter.note(verdict)
    write_atomically(path, plan.content)
    return path, plan


def _convert_to_fp16(model: ir.Model, spec: ModelSpec, onnx: Path, reporter: Reporter) -> ModelSpec:
    """As `export --fp16` does, with the same check for overflow."""
    remove_tail(model, spec)
    to_fp16(model)
    if not spec.heads:
        fp32_output(model)
    ExportCheck(ArtifactSource(onnx, spec), reporter).rounded(model, "fp16")
    return replace(spec, precision="fp16")
