"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Weights = Annotated[
    Path | None, Option(metavar="FILE", help="The .weights file. [default: beside the cfg]")
]
Names = Annotated[
    Path | None, Option(metavar="FILE", help="Class names, one a line. [default: beside the cfg]")
]
Confidence = Annotated[
    float | None, Option("--conf", metavar="C", help="Keep scores above this. [default: 0.25]")
]
Iou = Annotated[
    float | None, Option(metavar="I", help="Suppress overlaps above this. [default: 0.45]")
]
Agnostic = Annotated[
    bool, Option("--agnostic", help="Let boxes of different classes suppress each other.")
]
Device = Annotated[str | None, Option(metavar="D", help="cpu, cuda or cuda:N.")]
Calib = Annotated[
    Path | None,
    Option("--calib", metavar="DATA", help="For --int8: a folder of images, or a dataset."),
]
MaxApDrop = Annotated[
    float | None, Option(metavar="AP", help="For --int8: the AP that it may cost. [default: 0.5]")
]
