"""yolo-deploy export"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from yolo_deploy.cli import options
from yolo_deploy.cli import output as reporter
from yolo_deploy.cli.output import note, suggest
from yolo_deploy.errors import YoloDeployError


def export(
    model: Annotated[str, Argument(help="A Darknet .cfg, or a built-in name such as yolov4.")],
    weights: options.Weights = None,
    names: options.Names = None,
    size: Annotated[
        str | None, Option(metavar="N|WxH", help="The input size. [default: the model's]")
    ] = None,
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
    from yolo_deploy.darknet.model import load_darknet

    if fp16 and int8:
        raise YoloDeployError("choose --fp16 or --int8. An INT8 file's other layers are FP16.")
    source = load_darknet(model, weights, names, size)
    spec = source.spec
    from yolo_deploy.exporter import export_model
    from yolo_deploy.quantization.request import int8_request

    request = int8_request(int8, calib, max_ap_drop)
    precision: Any = "int8" if int8 else "fp16" if fp16 else "fp32"
    path = export_model(source, precision, output, request, reporter)
    print(path)
    note(
        f"{spec.width}x{spec.height}, {spec.fit}, {len(spec.labels)} classes"
        f"{'' if spec.has_names else ' with no names (see --names)'}, "
        f"{path.stat().st_size / 1e6:.1f} MB. Next:"
    )
    if spec.task == "detect":
        suggest("detect", path, "photo.jpg", "--save", "out")
    suggest("build", path)
