"""The `export` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from yolo_deploy.cli import options
from yolo_deploy.cli.output import note, stdout_to_stderr, suggest, suggest_running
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
            metavar="WxH",
            help="Match the input's aspect ratio to a camera's, to save padding.",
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
    import yolo_deploy as yd
    from yolo_deploy.graph.metadata import OnnxMetadata

    precision: Any = "int8" if int8 else "fp16" if fp16 else "fp32"
    with stdout_to_stderr():
        path = yd.export(
            model,
            spec,
            weights=weights,
            names=names,
            size=size,
            frame=frame,
            family=family,
            max_det=max_det,
            precision=precision,
            calib=calib,
            max_ap_drop=max_ap_drop,
            output=output,
        )
    print(path)
    exported_spec = OnnxMetadata(path).spec
    classes = (
        "1 class" if len(exported_spec.labels) == 1 else f"{len(exported_spec.labels)} classes"
    )
    note(
        f"{exported_spec.width}x{exported_spec.height}, {exported_spec.fit}, {classes}"
        f"{'' if exported_spec.has_names else ' with no names (see --names)'}, "
        f"{path.stat().st_size / 1e6:.1f} MB. Next:"
    )
    suggest_running(exported_spec, path)
    suggest("build", path, *(["--fp16"] if precision == "fp32" else []))
