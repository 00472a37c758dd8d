"""yolo-deploy demo"""

from pathlib import Path
from typing import Annotated

from typer import Option

from yolo_deploy.cli.bench import bench
from yolo_deploy.cli.build import build
from yolo_deploy.cli.export import export
from yolo_deploy.cli.output import note, suggest
from yolo_deploy.errors import UnavailableError

MODEL = "yolov4-tiny"


def demo(
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="Where its files go.")
    ] = Path("out/demo"),
) -> None:
    """Export, build and benchmark a built-in network with random weights."""
    from yolo_deploy.darknet.architectures import BUILT_IN
    from yolo_deploy.darknet.weights import write_weights
    from yolo_deploy.extras import require
    from yolo_deploy.files import output_file

    require("torch", "export")
    from yolo_deploy.models.untrained import random_weights

    note(f"This {MODEL} has random weights: its speed is real, and it has no AP to report.")
    weights = output_file(output / f"{MODEL}-random.weights", [])
    write_weights(weights, random_weights(BUILT_IN[MODEL]()))
    onnx = weights.with_suffix(".onnx")

    note("\n1. Export")
    export(MODEL, weights=weights, fp16=True, output=onnx)
    note("\n2. Build")
    try:
        build(onnx, output=onnx.with_suffix(".engine"))
    except UnavailableError as error:
        note(f"No engine was built: {error}")
    note("\n3. Benchmark")
    bench([MODEL], weights=weights, fp16=True, seconds=1.5)
    note("\nFor your own model:")
    suggest("export", "my.cfg", "--weights", "my.weights", "--names", "my.names", "--fp16")
