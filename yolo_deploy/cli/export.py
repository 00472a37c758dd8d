"""yolo-deploy export"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from yolo_deploy.cli import options
from yolo_deploy.cli.output import note, suggest, task


def export(
    model: Annotated[str, Argument(help="A Darknet .cfg, or a built-in name such as yolov4.")],
    weights: options.Weights = None,
    names: options.Names = None,
    size: Annotated[
        str | None, Option(metavar="N|WxH", help="The input size. [default: the model's]")
    ] = None,
    fp16: Annotated[bool, Option("--fp16", help="Store and run the network in FP16.")] = False,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="F.onnx", help="[default: NAME-SIZE-PRECISION.onnx]"),
    ] = None,
) -> None:
    """Write a model as one ONNX file, with its decode, NMS and labels."""
    from yolo_deploy.darknet.model import load_darknet

    source = load_darknet(model, weights, names, size)
    spec = source.spec
    with task(f"exporting {spec.name}"):
        from yolo_deploy.exporter import export_model

        path = export_model(source, "fp16" if fp16 else "fp32", output)
    print(path)
    note(
        f"{spec.width}x{spec.height}, {spec.fit}, {len(spec.labels)} classes"
        f"{'' if spec.has_names else ' with no names (see --names)'}, "
        f"{path.stat().st_size / 1e6:.1f} MB. Next:"
    )
    if spec.task == "detect":
        suggest("detect", path, "photo.jpg", "--save", "out")
    suggest("build", path)
