"""yolo-deploy bench"""

import re
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from yolo_deploy.cli import options, output
from yolo_deploy.core.errors import YoloDeployError, some_of

if TYPE_CHECKING:
    from yolo_deploy.benchmarking.choice import Need
    from yolo_deploy.benchmarking.rows import Row
    from yolo_deploy.benchmarking.sweep import Sweep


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
    from yolo_deploy.benchmarking.choice import Need
    from yolo_deploy.benchmarking.plan import BenchmarkPlan, read_plan
    from yolo_deploy.benchmarking.report import check_report
    from yolo_deploy.benchmarking.sweep import Sweep

    lists = {"models": models, "sizes": size, "batches": batch, "backends": backend}
    paths = {"weights": weights, "names": names, "spec": spec, "data": data, "calib": calib}
    given = (
        lists
        | paths
        | {"family": family, "device": device, "max_ap_drop": max_ap_drop, "seconds": seconds}
    )
    fields: dict[str, Any] = read_plan(plan) if plan else {}
    fields |= {key: value for key, value in given.items() if value not in (None, [])}
    added = [precision for precision, flag in (("fp16", fp16), ("int8", int8)) if flag]
    fields["precisions"] = [*fields.get("precisions", ["fp32"]), *added]
    if (need := Need(min_fps, min_ap)) and "data" not in fields:
        raise YoloDeployError("--min-fps and --min-ap choose by AP, so they need --data.")
    with output.results_only():
        sweep = Sweep(BenchmarkPlan(**fields))
    if report:
        check_report(report, sweep.inputs)
    try:
        _run(sweep, as_json, report, need)
    except BaseException:
        if sweep.journal.rows:
            output.note(
                "The rows measured so far are kept: the same sweep will carry on from them."
            )
        raise
    sweep.journal.discard()


def _run(sweep: "Sweep", as_json: bool, page: Path | None, need: "Need") -> None:
    from yolo_deploy.benchmarking import chart, report, summary
    from yolo_deploy.io.fonts import INSTALL_A_FONT

    rows, chosen = sweep.rows, None
    try:
        with output.results_only():
            sweep.run()
        if need:
            need = replace(need, metric=rows[0].metric)
            chosen = need.best(rows, sweep.files)
            kept = " and ".join(map(str, sweep.keep(chosen, page.parent if page else Path())))
            row = rows[chosen]
            verdict = (
                f"For at least {need}, ship {kept}: {summary.describe(row)}, "
                f"with {row.accuracy:.2f} {row.metric} at {row.fps:.1f} FPS."
            )
    finally:
        # A failure or Ctrl-C does not cost the rows already measured.
        try:  # The report first, since a closed pipe would end the command.
            if rows and page and sweep.is_finished:
                report.write_report(page, rows, need, chosen)
        finally:
            if rows:
                print(report.as_json(rows) if as_json else _in_words(rows))
        if rows and page and sweep.is_finished:
            output.note(f"The report is {page}, with PNG, JSON and CSV beside it.")
            if names := chart.undrawable_names(rows):
                output.note(f"The PNG may lack the letters of {some_of(names)}. {INSTALL_A_FONT}.")
    if need:
        (output.note if as_json else print)(output.printable(verdict))


def _in_words(rows: "list[Row]") -> str:
    from yolo_deploy.benchmarking import summary

    table = output.table(*summary.cells(rows), summary.TEXT_COLUMNS)
    return "\n".join([table, "", *map(output.printable, summary.method(rows))])
