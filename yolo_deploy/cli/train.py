"""The `train` command, which prints the result of `yd.train`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from yolo_deploy.cli import options
from yolo_deploy.cli.output import note, suggest

if TYPE_CHECKING:
    from yolo_deploy.training.history import TrainingResult


def train(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where its files go.")],
    model: Annotated[
        str | None, Argument(help="A .cfg, a built-in name, or an earlier run's best.pt.")
    ] = None,
    data: Annotated[
        Path | None,
        Option("--data", metavar="DATA", help="A dataset. For --qat, images are enough."),
    ] = None,
    val: Annotated[
        Path | None,
        Option(metavar="DATA", help="What to score on. [default: the dataset's own, or a fifth]"),
    ] = None,
    epochs: Annotated[
        int | None, Option(min=1, max=100_000, metavar="N", help="[default: 30]")
    ] = None,
    weights: Annotated[
        Path | None, Option(metavar="FILE", help="Start from these: whole, or a backbone's.")
    ] = None,
    names: Annotated[
        Path | None, Option(metavar="FILE", help="The classes of those weights, one a line.")
    ] = None,
    pretrained: Annotated[
        bool | None,
        Option(
            "--pretrained/--scratch",
            help="Download a built-in's weights, or use none. [default: any beside the cfg]",
        ),
    ] = None,
    classes: Annotated[
        str | None, Option(metavar="A,B,...", help="Train only these. [default: the dataset's]")
    ] = None,
    size: options.Size = None,
    recipe: Annotated[
        str | None, Option(metavar="F|NAME", help="A YAML file of settings, or yolov4.")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one of the settings.")
    ] = None,
    batch: Annotated[int | None, Option(metavar="N", help="Short for --set batch=N.")] = None,
    qat: Annotated[
        bool, Option("--qat", help="Train the model to keep its FP32 results in INT8.")
    ] = False,
    seed: Annotated[int, Option(min=0, max=2**32, metavar="N")] = 0,
    resume: Annotated[bool, Option("--resume", help="Carry on with the run in DIR.")] = False,
    device: options.Device = None,
    workers: Annotated[
        int | None,
        Option(min=0, max=256, metavar="N", help="Threads that prepare images. [default: auto]"),
    ] = None,
) -> None:
    """Train or fine-tune a Darknet network, into a checkpoint that export takes."""
    from yolo_deploy.training.recipe import parse_settings
    from yolo_deploy.training.train import train as train_model

    result = train_model(
        model,
        data,
        output,
        epochs=epochs,
        val=val,
        weights=weights,
        names=names,
        pretrained=pretrained,
        classes=classes,
        size=size,
        recipe=recipe,
        settings=parse_settings(settings or ()),
        batch=batch,
        qat=qat,
        seed=seed,
        resume=resume,
        device=device,
        workers=workers,
    )
    from yolo_deploy.training.distributed import is_distributed, is_main_process

    if is_main_process():
        _print_result(result)
    if is_distributed():
        # Python's own exit aborts if a gloo thread still wants the GIL to free its last tensors.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)


def _print_result(result: "TrainingResult") -> None:
    print(result.checkpoint)
    note(f"The best was epoch {result.best_epoch}: {result.history[result.best_epoch].summary()}.")
    if result.is_worse_than_start:
        note(f"The starting weights did better: {result.history[0].summary()}.")
    folder = result.checkpoint.parent
    note(f"See {folder / 'progress.png'} and {folder / 'batch.jpg'}. Next:")
    flags = ("--int8", "--calib", result.data) if result.qat else ("--fp16",)
    suggest("export", result.checkpoint, *flags)
