"""yolo-deploy classify"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from yolo_deploy.cli import options
from yolo_deploy.cli.output import printable, table
from yolo_deploy.cli.running import exit_on_failures, for_each_image, model_to_run

if TYPE_CHECKING:
    from yolo_deploy.detections import Classification
    from yolo_deploy.media.images import Image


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
    trust_engine: options.TrustEngine = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON line an image.")] = False,
) -> None:
    """Name the likeliest classes of images."""
    from yolo_deploy.media.finding import find_images
    from yolo_deploy.runtime.classifier import Classifier

    paths = find_images(sources)
    model = model_to_run(artifact, backend, device, weights, names, spec)
    classifier = Classifier(model, backend=backend, device=device, trust_engine=trust_engine)

    def report(path: Path, image: "Image", result: "Classification") -> None:
        labels, (height, width) = classifier.labels, image.shape[:2]
        best = [(i, labels[i], float(result.probabilities[i])) for i in result.top(top).tolist()]
        if as_json:
            classes = [{"confidence": round(p, 5), "class_id": i, "label": n} for i, n, p in best]
            line = {"source": str(path), "frame": 0, "width": width, "height": height}
            print(json.dumps(line | {"classes": classes}), flush=True)
        else:
            rows = [[f"  {label}", f"{probability:.3f}"] for _, label, probability in best]
            print(printable(f"{path} ({width}x{height})"))
            print(table(["  label", "confidence"], rows, text_columns=1), flush=True)

    with classifier:
        failures = for_each_image("classifying", paths, classifier, report)
    exit_on_failures(failures, len(paths), "images")
