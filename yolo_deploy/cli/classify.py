"""yolo-deploy classify"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from yolo_deploy.cli import options
from yolo_deploy.cli.output import table
from yolo_deploy.cli.running import (
    BitDepth,
    exit_on_failures,
    for_each_image,
    open_model,
    page_title,
)

if TYPE_CHECKING:
    from yolo_deploy.core.results import Classification
    from yolo_deploy.io.images.reading import Page


def classify(
    artifact: Annotated[
        str, Argument(help="An exported .onnx file or an engine; a source with --backend torch.")
    ],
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
    classifier = open_model(
        Classifier,
        artifact,
        weights,
        names,
        spec,
        backend=backend,
        device=device,
        threads=threads,
        trust_engine=trust_engine,
    )

    def report(path: Path, page: "Page", result: "Classification") -> None:
        labels, (height, width) = classifier.labels, page.image.shape[:2]
        best = [(i, labels[i], float(result.probabilities[i])) for i in result.top(top).tolist()]
        if as_json:
            classes = [{"confidence": round(p, 5), "class_id": i, "label": n} for i, n, p in best]
            line = {"source": str(path), "frame": page.number, "width": width, "height": height}
            print(json.dumps(line | {"classes": classes}), flush=True)
        else:
            rows = [[f"  {label}", f"{probability:.3f}"] for _, label, probability in best]
            print(page_title(path, page))
            print(table(["  label", "confidence"], rows, text_columns=1), flush=True)

    with classifier:
        failures = for_each_image("classifying", paths, classifier, report, bit_depth)
    exit_on_failures(failures, len(paths), "images")
