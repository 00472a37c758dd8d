"""yolo-deploy build"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from yolo_deploy.cli import options
from yolo_deploy.cli.output import note, suggest, suggest_running


def build(
    onnx: Annotated[Path, Argument(help="A file from `yolo-deploy export`.")],
    fp16: Annotated[
        bool, Option("--fp16", help="Run an FP32 file's network in FP16, which is faster.")
    ] = False,
    batch: Annotated[int, Option(metavar="MAX", help="The largest batch.")] = 1,
    opt_batch: Annotated[
        int | None, Option(metavar="N", help="The batch to tune for. [default: the largest]")
    ] = None,
    workspace: Annotated[
        int | None, Option(metavar="MIB", help="Limit TensorRT's scratch memory.")
    ] = None,
    trt: Annotated[
        str | None, Option(metavar="classic|rtx", help="[default: classic where it can build]")
    ] = None,
    plugins: Annotated[
        bool, Option(help="Without them the engine has standard operators only, for other hosts.")
    ] = True,
    embed_plugins: Annotated[
        bool, Option("--embed-plugins", help="Put the C++ plugin library inside the engine.")
    ] = False,
    plugin_library: Annotated[
        Path | None,
        Option(metavar="F.so", help="Build with this C++ plugin library. [default: search for it]"),
    ] = None,
    fixed_thresholds: Annotated[
        bool | None,
        Option(help="Make the thresholds constants. [default: only with --no-plugins]"),
    ] = None,
    confidence: options.Confidence = None,
    iou: options.Iou = None,
    agnostic: options.Agnostic = None,
    max_det: options.MaxDet = None,
    check: Annotated[
        bool, Option(help="Where there is a GPU, compare the engine with the file on the CPU.")
    ] = True,
    save_onnx: Annotated[
        Path | None,
        Option(metavar="F.onnx", help="Also write the graph that TensorRT is given, for trtexec."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="F.engine", help="[default: NAME.engine]")
    ] = None,
) -> None:
    """Build a TensorRT engine with our decode and NMS plugins."""
    from yolo_deploy.backends.tensorrt.builder import BuildOptions
    from yolo_deploy.conversion.build import build_file

    flavor: Any = trt
    chosen = BuildOptions(
        batch=batch,
        opt_batch=opt_batch,
        workspace=workspace,
        trt=flavor,
        plugins=plugins,
        embed_plugins=embed_plugins,
        plugin_library=plugin_library,
        fixed_thresholds=fixed_thresholds,
        confidence=confidence,
        iou=iou,
        agnostic=agnostic,
        max_det=max_det,
        fp16=fp16,
        save_onnx=save_onnx,
        check=check,
    )
    path, plan = build_file(onnx, output, chosen)
    print(path)
    note(f"{plan.spec.precision}, batches up to {batch}, {len(plan.content) / 1e6:.1f} MB.")
    note(f"It loads in {plan.loads_on}.")
    if plan.spec.task == "detect" and chosen.thresholds_are_fixed:
        fixed = plan.spec.thresholds
        note(f"Its thresholds are fixed at confidence {fixed.confidence} and IoU {fixed.iou}.")
    if plan.embeds_plugins:
        note("It holds native code, which runs when it is loaded. We ask for --trust-engine.")
    if plan.spec.precision == "fp32":
        note("Add --fp16 for a faster engine.")
    note("Next, on that GPU:")
    if plan.embeds_plugins:
        suggest("detect", path, "photo.jpg", "--trust-engine")
    else:
        suggest_running(plan.spec.task, path)
