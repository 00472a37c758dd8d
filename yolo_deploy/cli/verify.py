"""yolo-deploy verify"""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from yolo_deploy.cli import options, output
from yolo_deploy.cli.running import exit_on_failures

if TYPE_CHECKING:
    from yolo_deploy.verification.comparison import VerificationReport


def verify(
    first: Annotated[str, Argument(help="Anything that export takes, an .onnx file or an engine.")],
    second: Annotated[str, Argument(help="Another stage of the same model.")],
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
    """Compare two stages of a model on your images, and find where they part."""
    from yolo_deploy.importers.loading import SourceOptions
    from yolo_deploy.io.finding import find_images
    from yolo_deploy.verification.comparison import verify as compare
    from yolo_deploy.verification.stages import open_stages

    paths = find_images(sources)
    with output.results_only():
        given = SourceOptions(weights, names, size, spec, family)
        stages = open_stages((first, second), given, backend, device)
        leader = next((stage for stage in stages if stage.backend.fixed_thresholds), stages[0])
        thresholds = leader.spec.thresholds.override(confidence, iou, None)
        verdict = compare(*stages, paths, thresholds)
    first, second = (stage.name for stage in stages)
    text = json.dumps(asdict(verdict), indent=2) if as_json else _in_words(verdict, first, second)
    print(output.printable(text))
    for problem in verdict.unread:
        output.note(f"error: {problem}")
    exit_on_failures(len(verdict.unread), len(paths), "images")
    if not verdict.agree:
        raise Exit(1)


def _in_words(verdict: "VerificationReport", first: str, second: str) -> str:
    things = "boxes" if verdict.task == "detect" else "results"
    total, layers = verdict.matched + verdict.unmatched, verdict.layers_compared
    facts = {
        "images": f"{verdict.images:,}",
        f"matched {things}": f"{verdict.matched:,} of {total:,}, by {verdict.precision}'s bounds",
        "score drift": f"{verdict.mean_score_drift:.2g} mean, {verdict.max_score_drift:.2g} max",
        "corner shift": f"{verdict.max_corner_shift:.2g} pixels max" if things == "boxes" else "",
        "worst image": verdict.worst_image if verdict.unmatched else "",
        "layers": f"{layers} compared; first to diverge: {verdict.first_diverging_layer or 'none'}"
        if layers
        else "not compared",
    }
    lines = [f"  {key:16} {value}" for key, value in facts.items() if value] + verdict.notes
    if verdict.agree:
        outcome = "agree."
    elif verdict.causes or total:
        outcome = "DISAGREE" + (":" if verdict.causes else ".")
    else:
        outcome = "could not be compared."
    lines += [f"{first} and {second} {outcome}", *(f"  {cause}" for cause in verdict.causes)]
    return "\n".join(lines)
