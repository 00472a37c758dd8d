"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Weights = Annotated[
    Path | None,
    Option(metavar="FILE", help="A .weights file, or a checkpoint for FILE.py:FUNCTION."),
]
Names = Annotated[
    Path | None, Option(metavar="FILE", help="Class names, one a line. [default: the model's]")
]
Size = Annotated[str | None, Option(metavar="N|WxH", help="The input size. [default: the model's]")]
Spec = Annotated[
    Path | None,
    Option(metavar="F.yaml", help="For FILE.py:FUNCTION: its heads. [default: FILE.yaml]"),
]
Family = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="For an ONNX file with no metadata: ultralytics, yolov5, yolov7, yolox, rtdetr, "
        "dfine or deim.",
    ),
]
Backend = Annotated[
    str | None,
    Option(metavar="B", help="onnxruntime, openvino, tensorrt or torch. [default: by file]"),
]
TrustEngine = Annotated[
    bool, Option("--trust-engine", help="Let an engine run the plugin library that it carries.")
]
Sources = Annotated[list[str], Argument(help="Image files, folders and globs.")]
Confidence = Annotated[
    float | None,
    Option("--conf", metavar="C", help="Keep scores above this. [default: the model's]"),
]
Iou = Annotated[
    float | None, Option(metavar="I", help="Suppress overlaps above this. [default: the model's]")
]
Agnostic = Annotated[
    bool | None,
    Option(help="Let boxes of different classes suppress each other. [default: the model's]"),
]
MaxDet = Annotated[
    int | None,
    Option(
        metavar="N",
        min=1,
        help="The most boxes in an image. [default: all on a CPU, and 1,000 on a GPU]",
    ),
]
Threads = Annotated[
    int | None,
    Option(metavar="N", min=1, help="The network's CPU threads. [default: one for each core]"),
]
Device = Annotated[str | None, Option(metavar="D", help="cpu, cuda or cuda:N.")]
Calib = Annotated[
    Path | None,
    Option("--calib", metavar="DATA", help="For --int8: a folder of images, or a dataset."),
]
MaxApDrop = Annotated[
    float | None, Option(metavar="AP", help="For --int8: the AP that it may cost. [default: 0.5]")
]
