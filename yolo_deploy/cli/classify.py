"""The `classify` command, which prints the likeliest classes of images."""

import json
from typing import TYPE_CHECKING, Annotated

from typer import Option

from yolo_deploy.cli import options
from yolo_deploy.cli.output import stdout_to_stderr
from yolo_deploy.cli.running import Artifact, BitDepth, exit_on_failures, image_title, report_images
from yolo_deploy.core.terminal import table

if TYPE_CHECKING:
    from yolo_deploy.core.results import Classification
    from yolo_deploy.inference.files import FileResult


def classify(
    artifact: Artifact,
    sources: options.Sources,
    top: Annotated[int, Option(metavar="K", min=1, help="How many classes to show.")] = 5,
    backend: options.Backend = None,
    device: options.Device = None,
    weights: options.Weights = None,
    names: options.Names = None,
    spec: options.Spec = None,
    threads: options.Threads = None,
    trust_engine: options.TrustEngine = False,
    bit_depth: BitDepth = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON line an image.")] = False,
) -> None:
    """Name the likeliest classes of images."""
    from yolo_deploy.inference.classifier import Classifier
    from yolo_deploy.io.finding import find_images

    paths = find_images(sources)
    with stdout_to_stderr():
        classifier = Classifier(
            artifact,
            backend=backend,
            device=device,
            threads=threads,
            trust_engine=trust_engine,
            weights=weights,
            names=names,
            spec=spec,
        )

    def report(item: "FileResult") -> None:
        text = json.dumps(item.to_dict(count=top)) if as_json else _image_table(item, top)
        print(text, flush=True)

    with classifier:
        failures = report_images("classifying", paths, classifier, report, bit_depth)
    exit_on_failures(failures, len(paths), "images")


def _image_table(item: "FileResult", top: int) -> str:
    """Return an image's title, and below it a row for each of its likeliest classes."""
    result: Classification = item.result
    rows = [
        [f"  {result.class_names[class_id]}", f"{float(result.probabilities[class_id]):.3f}"]
        for class_id in result.top(top).tolist()
    ]
    return f"{image_title(item)}\n{table(['  label', 'confidence'], rows, text_columns=1)}"
