"""The `bench` command, which prints what `yd.benchmark` measures."""

import re
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from yolo_deploy.cli import options, output
from yolo_deploy.core.terminal import printable

if TYPE_CHECKING:
    from yolo_deploy.benchmarking.benchmark import BenchmarkResult


class ListOptions(TyperCommand):
    """A command that reads `--size 416 608` and `--size 416,608` as `--size 416 --size 608`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        expanded: list[str] = []
        option = ""
        split = (a.split("=", 1) if a.startswith(("--size=", "--batch=")) else [a] for a in args)
        for word in chain.from_iterable(split):
            if option and re.fullmatch(r"\d[\dxX,]*", word):
                if expanded[-1] == option:
                    expanded.pop()
                expanded += [part for value in word.split(",") if value for part in (option, value)]
            else:
                option = word if word in ("--size", "--batch") else ""
                expanded.append(word)
        return super().parse_args(ctx, expanded)


def bench(
    models: Annotated[
        list[str] | None, Argument(help="Anything that export takes, exported files or engines.")
    ] = None,
    plan: Annotated[
        str | None, Option(metavar="F|NAME", help="A YAML plan, which other options override.")
    ] = None,
    weights: Annotated[
        Path | None, Option(metavar="PATH", help="The weights, or a folder of NAME.weights.")
    ] = None,
    names: options.Names = None,
    spec: options.Spec = None,
    family: options.Family = None,
    data: Annotated[
        Path | None,
        Option("--data", metavar="DATA", help="A dataset for AP, or a folder per class."),
    ] = None,
    fp16: Annotated[bool, Option("--fp16", help="Add FP16 rows beside the FP32 ones.")] = False,
    int8: Annotated[bool, Option("--int8", help="Add INT8 rows.")] = False,
    calib: options.Calib = None,
    max_ap_drop: options.MaxApDrop = None,
    size: Annotated[list[str] | None, Option(metavar="N|WxH...", help="Input sizes.")] = None,
    batch: Annotated[list[int] | None, Option(metavar="N...", help="[default: 1]")] = None,
    backend: Annotated[
        list[str] | None,
        Option(metavar="B", help="torch, onnxruntime, openvino or tensorrt. [default: all]"),
    ] = None,
    device: options.Device = None,
    seconds: Annotated[float, Option(min=0, max=3600, help="How long to time each row.")] = 3.0,
    as_json: Annotated[bool, Option("--json", help="Print the rows as JSON.")] = False,
    report: Annotated[
        Path | None, Option(metavar="F.html", help="Write a page, and PNG, JSON and CSV beside it.")
    ] = None,
    min_fps: Annotated[
        float | None, Option(min=0, help="Keep the most accurate artifact that is this fast.")
    ] = None,
    min_ap: Annotated[
        float | None, Option(min=0, max=100, help="Keep the fastest artifact with this AP.")
    ] = None,
) -> None:
    """Measure FPS and AP on each back end that this machine has."""
    from yolo_deploy.benchmarking.benchmark import BenchmarkResult, benchmark

    result = BenchmarkResult()

    def remember(so_far: BenchmarkResult) -> None:
        nonlocal result
        result = so_far

    try:
        with output.stdout_to_stderr():
            result = benchmark(
                models or (),
                plan=plan,
                weights=weights,
                names=names,
                spec=spec,
                family=family,
                data=data,
                fp16=fp16,
                int8=int8,
                calib=calib,
                max_ap_drop=max_ap_drop,
                sizes=size or (),
                batches=batch or (),
                backends=backend or (),
                device=device,
                seconds=seconds,
                report=report,
                min_fps=min_fps,
                min_ap=min_ap,
                callback=remember,
            )
    except BaseException:
        # A failure or Ctrl-C must not lose the rows that are already measured.
        if result.rows:
            print_rows(result, as_json)
            output.note(
                "The rows measured so far are kept: the same sweep will carry on from them."
            )
        raise
    print_rows(result, as_json)
    if result.recommendation:
        (output.note if as_json else print)(printable(result.recommendation))


def print_rows(result: "BenchmarkResult", as_json: bool = False) -> None:
    """Print a benchmark's rows, and say where its report is."""
    print(result.to_json() if as_json else printable(result.table()))
    if result.report:
        output.note(f"The report is {result.report}, with PNG, JSON and CSV beside it.")
