"""The build pipeline: turn an exported ONNX file into a TensorRT engine, and check the engine."""

from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from yolo_deploy.backends.cuda.device import first_device
from yolo_deploy.backends.tensorrt.builder import BuildOptions, BuiltEngine, build_engine
from yolo_deploy.backends.tensorrt.engine_check import check_engine
from yolo_deploy.backends.tensorrt.library import Flavor
from yolo_deploy.backends.tensorrt.postprocess import prepare_for_tensorrt
from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph.artifact import load_artifact, remove_postprocess, serialize
from yolo_deploy.graph.metadata import ENGINE_SUFFIXES
from yolo_deploy.graph.passes.fp16 import to_fp16
from yolo_deploy.importers.naming import name_from_run
from yolo_deploy.importers.source import ArtifactSource
from yolo_deploy.io.files import PathLike, checked_output_path, write_atomically
from yolo_deploy.verification.export_check import ExportCheck


def build(
    onnx: PathLike,
    *,
    output: PathLike | None = None,
    fp16: bool = False,
    batch: int = 1,
    opt_batch: int | None = None,
    workspace: int | None = None,
    trt: Flavor | None = None,
    plugins: bool = True,
    embed_plugins: bool = False,
    plugin_library: PathLike | None = None,
    fixed_thresholds: bool | None = None,
    confidence: float | None = None,
    iou: float | None = None,
    agnostic: bool | None = None,
    max_det: int | None = None,
    check: bool = True,
    save_onnx: PathLike | None = None,
) -> Path:
    """Build a TensorRT engine from an exported ONNX file.

    Args:
        onnx: A file from `export`.
        output: The engine to write. The default is NAME.engine.
        fp16: Whether to run an FP32 file's network in FP16, which is faster.
        batch: The largest batch.
        opt_batch: The batch to tune for. The default is the largest.
        workspace: A limit on TensorRT's scratch memory, in MiB.
        trt: "classic" or "rtx". The default is classic TensorRT wherever it can build.
        plugins: If false, the engine has only standard operators, so that any application loads it.
        embed_plugins: Whether to put the C++ plugin library inside the engine.
        plugin_library: The C++ plugin library to build with.
        fixed_thresholds: Whether the thresholds are constants. By default they are constants only
            without plugins.
        confidence: The engine's default confidence threshold.
        iou: Its default IoU threshold for NMS.
        agnostic: Whether boxes of different classes suppress each other by default.
        max_det: The most boxes in an image.
        check: Whether to compare the engine with the ONNX file, where there is a GPU.
        save_onnx: Where to write the graph that TensorRT is given, as for trtexec.

    Returns:
        The path of the engine.

    Raises:
        YoloDeployError: TensorRT is missing or cannot build it, or the engine fails its check.

    Example:
        >>> yd.build("yolov4-tiny-416-fp16.onnx", batch=8)
        PosixPath('yolov4-tiny-416-fp16.engine')
    """
    options = BuildOptions(
        batch=batch,
        opt_batch=opt_batch,
        workspace=workspace,
        trt=trt,
        plugins=plugins,
        embed_plugins=embed_plugins,
        plugin_library=plugin_library,
        fixed_thresholds=fixed_thresholds,
    )
    onnx = Path(onnx)
    default = f"{name_from_run(onnx) or onnx.stem}.engine"
    path = _output_path(output or default, onnx, "build writes an engine", ENGINE_SUFFIXES)
    graph_path = None
    if save_onnx:
        graph_path = _output_path(save_onnx, onnx, "`save_onnx=` writes an ONNX file", (".onnx",))
    model, spec = load_artifact(onnx)
    thresholds = replace(spec.thresholds_with(confidence, iou, agnostic, max_det), max_det=None)
    spec = replace(spec, thresholds=thresholds, max_detections=max_det or spec.rows)
    device = first_device()
    if fp16 and spec.precision == "fp32":
        spec = _convert_to_fp16(model, spec, onnx)
    description = prepare_for_tensorrt(model, spec, plugins, options.thresholds_are_fixed)
    try:
        with progress.step(f"building {path.name}"):
            engine = build_engine(model, spec, description, options, device, onnx)
    finally:
        if graph_path:  # The graph is wanted most when the build fails.
            model.metadata_props.clear()  # It must not be mistaken for an exported file.
            write_atomically(graph_path, serialize(model))
    for note in engine.notes:
        progress.note(note)
    if device and check:
        with progress.step("comparing it with the ONNX file on the CPU"):
            outcome = check_engine(engine, onnx, device)
        progress.note(outcome)
    write_atomically(path, engine.content)
    _describe(engine, options)
    return path


def _output_path(given: PathLike, onnx: Path, purpose: str, suffixes: tuple[str, ...]) -> Path:
    if (path := checked_output_path(given, [onnx])).suffix.lower() not in suffixes:
        raise YoloDeployError(f"{purpose}, so {path} must end in {' or '.join(suffixes)}.")
    return path


def _convert_to_fp16(model: ir.Model, spec: ModelSpec, onnx: Path) -> ModelSpec:
    """Convert the network as an FP16 export does, with the same check for overflow."""
    remove_postprocess(model, spec)
    to_fp16(model, keep_fp32=spec.output_names)
    ExportCheck(ArtifactSource(onnx, spec)).check_fp16(model, "fp16")
    return replace(spec, precision="fp16")


def _describe(engine: BuiltEngine, options: BuildOptions) -> None:
    """Tell the user where the engine loads, and what it cannot do."""
    spec, megabytes = engine.spec, len(engine.content) / 1e6
    progress.note(f"{spec.precision}, batches up to {options.batch}, {megabytes:.1f} MB.")
    progress.note(f"It loads in {engine.loads_on}.")
    if spec.threshold_inputs and options.thresholds_are_fixed:
        confidence, iou = spec.thresholds.confidence, spec.thresholds.iou
        progress.note(f"Its thresholds are fixed at confidence {confidence} and IoU {iou}.")
    if engine.embeds_plugins:
        progress.note("It holds native code, so opening it takes `trust_engine=True`.")
    if spec.precision == "fp32":
        progress.note("Add `fp16=True` for a faster engine.")
