"""yolo-deploy bench"""

import json
import re
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from yolo_deploy.cli import options, output

if TYPE_CHECKING:
    from yolo_deploy.bench.rows import Row


class ListOptions(TyperCommand):
    """Reads `--size 416 608` and `--size 416,608` as `--size 416 --size 608`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        option = ""
        split = (a.split("=", 1) if a.startswith(("--size=", "--batch=")) else [a] for a in args)
        for word in chain.from_iterable(split):
            if option and re.fullmatch(r"\d[\dxX,]*", word):
                if spread[-1] == option:
                    spread.pop()
                spread += [part for value in word.split(",") if value for part in (option, value)]
            else:
                option = word if word in ("--size", "--batch") else ""
                spread.append(word)
        return super().parse_args(ctx, spread)


def bench(
    models: Annotated[list[str], Argument(help="cfgs, built-in names, .onnx files or engines.")],
    weights: options.Weights = None,
    names: options.Names = None,
    data: Annotated[
        Path | None, Option(metavar="FILE", help="COCO annotations to score AP on.")
    ] = None,
    fp16: Annotated[bool, Option("--fp16", help="Add FP16 rows beside the FP32 ones.")] = False,
    size: Annotated[list[str] | None, Option(metavar="N|WxH...", help="Input sizes.")] = None,
    batch: Annotated[list[int] | None, Option(metavar="N...", help="[default: 1]")] = None,
    backend: Annotated[
        list[str] | None,
        Option(metavar="B", help="torch, onnxruntime or tensorrt. [default: all that work]"),
    ] = None,
    device: options.Device = None,
    seconds: Annotated[float, Option(min=0, max=3600, help="How long to time each row.")] = 3.0,
    as_json: Annotated[bool, Option("--json", help="Print the rows as JSON.")] = False,
) -> None:
    """Measure FPS and AP on each back end that this machine has."""
    from yolo_deploy.bench.sweep import Sweep, run_sweep
    from yolo_deploy.datasets import load_dataset

    sweep = Sweep(
        models,
        weights,
        names,
        sizes=size or (),
        precisions=("fp32", "fp16") if fp16 else ("fp32",),
        batches=batch or (1,),
        backends=backend or (),
        device=device,
        seconds=seconds,
    )
    rows: list[Row] = []
    try:
        for row in run_sweep(sweep, load_dataset(data) if data else None, output):
            rows.append(row)
    finally:
        # A failure or Ctrl-C does not cost the rows already measured.
        if rows:
            print(json.dumps([*map(asdict, rows)], indent=2) if as_json else report(rows))


def report(rows: "list[Row]") -> str:
    from yolo_deploy.bench.accuracy import METRICS

    scored = [row for row in rows if row.ap_images]
    header = ["model", "size", "backend", "device", "precision", "batch"]
    header += ["network", "p99", "to boxes", "p99", "FPS"]
    header += ["AP", "AP50", "AP75", "APs", "APm", "APl"] if scored else []
    lines = []
    for row in rows:
        times = (row.network_ms, row.network_p99_ms, row.latency_ms, row.latency_p99_ms)
        scores = [getattr(row, metric) for metric in METRICS] if scored else []
        lines.append(
            [
                *(row.model, row.size, row.backend, row.device),
                row.precision + (" emulated" if row.emulated else ""),
                str(row.batch),
                *(f"{time:.2f}" for time in times),
                f"{row.fps:.1f}",
                *("-" if score is None else f"{score:.2f}" for score in scores),
            ]
        )
    method = [
        *(
            f"Times are ms a batch, median and p99, at confidence {r.confidence} and IoU {r.iou}; "
            "FPS is from array to boxes."
            for r in rows
        ),
        *(
            f"AP is COCO's, on {r.ap_images} images and {r.ap_classes} classes, at confidence "
            f"{r.ap_confidence} and IoU {r.ap_iou}."
            for r in scored
        ),
        *(
            "Emulated rows compute in FP32 on FP16 values, so their speed is not FP16's."
            for r in rows
            if r.emulated
        ),
        *(
            "An engine's network time includes its decode and NMS."
            for r in rows
            if r.backend == "tensorrt"
        ),
        *(f"{r.backend} on {r.device}: {r.version}, {r.hardware}." for r in rows),
    ]
    return "\n".join([output.table(header, lines, text_columns=5), "", *dict.fromkeys(method)])
