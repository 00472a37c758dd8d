"""The `package` command, which writes a folder for Triton or DeepStream and says what to run."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from yolo_deploy.cli import options
from yolo_deploy.cli.output import note
from yolo_deploy.core.errors import YoloDeployError, shell_quoted


def package(
    onnx: Annotated[Path, Argument(help="A model from `yolo-deploy export`.")],
    triton: Annotated[bool, Option("--triton", help="Write Triton model repositories.")] = False,
    deepstream: Annotated[
        bool, Option("--deepstream", help="Write an nvinfer config, labels and a parser.")
    ] = False,
    batch: Annotated[int, Option(metavar="MAX", help="The largest batch.")] = 8,
    plugins: Annotated[
        bool, Option(help="Without them the engine has standard operators only.")
    ] = True,
    name: Annotated[
        str | None,
        Option(metavar="N", help="What Triton's clients call it. [default: the model's]"),
    ] = None,
    confidence: options.Confidence = None,
    iou: options.Iou = None,
    agnostic: options.Agnostic = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="[default: NAME-triton or NAME-deepstream]"),
    ] = None,
) -> None:
    """Package a model for Triton Inference Server or DeepStream."""
    if triton == deepstream:
        raise YoloDeployError("a package is for one target. Give either --triton or --deepstream.")
    from yolo_deploy.serving import packager

    written = packager.package(
        onnx,
        "triton" if triton else "deepstream",
        batch=batch,
        plugins=plugins,
        name=name,
        confidence=confidence,
        iou=iou,
        agnostic=agnostic,
        output=output,
    )
    print(written.folder)
    for warning in written.warnings:
        note(f"warning: {warning}")
    note("Next:")
    for command in (f"cd {shell_quoted(written.folder.absolute())}", *written.next_steps):
        note(f"  {command}")
