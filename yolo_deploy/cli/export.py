"""yolo-deploy export"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from yolo_deploy.cli import options
from yolo_deploy.cli.output import note, results_only, suggest, suggest_running
from yolo_deploy.core.errors import YoloDeployError


def export(
    model: Annotated[
        str,
        Argument(help="A .cfg, .onnx or .pt file, a built-in name, or FILE.py:FUNCTION."),
    ],
    weights: options.Weights = None,
    names: options.Names = None,
    size: options.Size = None,
    frame: Annotated[
        str | None,
        Option(
            metavar="WxH", help="Your camera's size: the network takes its shape, and less time."
        ),
    ] = None,
    spec: options.Spec = None,
    family: options.Family = None,
    max_det: options.MaxDet = None,
    fp16: Annotated[bool, Option("--fp16", help="Store and run the network in FP16.")] = False,
    int8: Annotated[bool, Option("--int8", help="Quantize it, within an AP budget.")] = False,
    calib: options.Calib = None,
    max_ap_drop: options.MaxApDrop = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="F.onnx", help="[default: NAME-SIZE-PRECISION.onnx]"),
    ] = None,
) -> None:
    """Write a model as one ONNX file, with its decode, NMS and labels."""
    if fp16 and int8:
        raise YoloDeployError("choose --fp16 or --int8. An INT8 file's other layers are FP16.")
    from yolo_deploy.compression.request import int8_options
    from yolo_deploy.conversion.export import export_model
    from yolo_deploy.importers.loading import SourceOptions, load_for_frames

    request = int8_options(int8, calib, max_ap_drop)
    precision: Any = "int8" if int8 else "fp16" if fp16 else "fp32"
    with results_only():
        given = SourceOptions(weights, names, size, spec, family)
        source = load_for_frames(model, given, frame)
        path = export_model(source, precision, output, request, max_det)
    print(path)
    made = source.spec
    classes = "1 class" if len(made.labels) == 1 else f"{len(made.labels)} classes"
    note(
        f"{made.width}x{made.height}, {made.fit}, {classes}"
        f"{'' if made.has_names else ' with no names (see --names)'}, "
        f"{path.stat().st_size / 1e6:.1f} MB. Next:"
    )
    suggest_running(made.task, path)
    suggest("build", path, *(["--fp16"] if precision == "fp32" else []))
