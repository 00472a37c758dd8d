"""The `build` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from yolo_deploy.cli import options
from yolo_deploy.cli.output import note, suggest_running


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
    import yolo_deploy as yd
    from yolo_deploy.graph.metadata import OnnxMetadata

    flavor: Any = trt
    path = yd.build(
        onnx,
        output=output,
        fp16=fp16,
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
        check=check,
        save_onnx=save_onnx,
    )
    print(path)
    note("Next, on that GPU:")
    spec = OnnxMetadata(onnx).spec
    suggest_running(spec, path, *(["--trust-engine"] if embed_plugins else []))
