"""The `verify` command, which prints the report of `yd.verify()`."""

import json
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from yolo_deploy.cli import options, output
from yolo_deploy.cli.running import exit_on_failures
from yolo_deploy.cli.wording import to_cli_syntax
from yolo_deploy.core.terminal import printable

if TYPE_CHECKING:
    from yolo_deploy.verification.comparison import VerificationReport


def verify(
    first: Annotated[str, Argument(help="Anything that export takes, an .onnx file or an engine.")],
    second: Annotated[str, Argument(help="Another form of the same model.")],
    sources: options.Sources,
    weights: options.Weights = None,
    names: options.Names = None,
    size: options.Size = None,
    spec: options.Spec = None,
    family: options.Family = None,
    confidence: options.Confidence = None,
    iou: options.Iou = None,
    backend: Annotated[
        str | None,
        Option(
            metavar="B",
            help="What runs the .onnx file, or the second of two: onnxruntime, openvino or "
            "tensorrt. [default: onnxruntime]",
        ),
    ] = None,
    device: options.Device = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Compare two forms of a model on your images, and find where they diverge."""
    from yolo_deploy.verification import comparison

    with output.stdout_to_stderr():
        report = comparison.verify(
            first,
            second,
            sources,
            weights=weights,
            names=names,
            size=size,
            spec=spec,
            family=family,
            confidence=confidence,
            iou=iou,
            backend=backend,
            device=device,
        )
    notes, unread = ([*map(to_cli_syntax, texts)] for texts in (report.notes, report.unread))
    report = replace(report, notes=notes, unread=unread)
    print(printable(json.dumps(asdict(report), indent=2) if as_json else _format(report)))
    for problem in unread:
        output.note(f"error: {problem}")
    exit_on_failures(len(unread), report.images + len(unread), "images")
    if not report.agree:
        raise Exit(1)


def _format(report: "VerificationReport") -> str:
    from yolo_deploy.core.spec import TASKS

    has_boxes = TASKS[report.task].has_boxes
    noun = "boxes" if has_boxes else "results"
    total, layers = report.matched + report.unmatched, report.layers_compared
    rows = {
        "images": f"{report.images:,}",
        f"matched {noun}": f"{report.matched:,} of {total:,}, by {report.precision}'s bounds",
        "score drift": f"{report.mean_score_drift:.2g} mean, {report.max_score_drift:.2g} max",
        "corner shift": f"{report.max_corner_shift:.2g} pixels max" if has_boxes else "",
        "worst image": report.worst_image if report.unmatched else "",
        "layers": f"{layers} compared; first to diverge: {report.first_diverging_layer or 'none'}"
        if layers
        else "not compared",
    }
    lines = [f"  {title:16} {text}" for title, text in rows.items() if text] + report.notes
    if report.agree:
        outcome = "agree."
    elif report.causes or total:
        outcome = "DISAGREE" + (":" if report.causes else ".")
    else:
        outcome = "could not be compared."
    lines.append(f"{report.first} and {report.second} {outcome}")
    return "\n".join([*lines, *(f"  {cause}" for cause in report.causes)])
