"""yolo-deploy detect"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from yolo_deploy.cli import options
from yolo_deploy.cli.output import note, printable, table
from yolo_deploy.cli.running import for_each_image, model_to_run

if TYPE_CHECKING:
    from yolo_deploy.detections import Detections
    from yolo_deploy.media.images import Image


def detect(
    artifact: Annotated[
        str, Argument(help="An exported .onnx file or an engine; a source with --backend torch.")
    ],
    sources: options.Sources,
    confidence: options.Confidence = None,
    iou: options.Iou = None,
    agnostic: options.Agnostic = None,
    backend: options.Backend = None,
    device: options.Device = None,
    weights: options.Weights = None,
    names: options.Names = None,
    spec: options.Spec = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON line an image.")] = False,
    save: Annotated[Path | None, Option(metavar="DIR", help="Save annotated images here.")] = None,
) -> None:
    """Find the objects in images."""
    from yolo_deploy.media.drawing import annotate
    from yolo_deploy.media.images import find_images
    from yolo_deploy.media.saving import destinations, save_annotated
    from yolo_deploy.runtime.detector import Detector

    paths = find_images(sources)
    targets = destinations(paths, save) if save else {}
    describe, saved = _json_line if as_json else _table, []
    detector = Detector(
        model_to_run(artifact, backend, device, weights, names, spec),
        confidence=confidence,
        iou=iou,
        agnostic=agnostic,
        backend=backend,
        device=device,
    )

    def report(path: Path, image: "Image", found: "Detections") -> None:
        print(describe(path, image, found, detector.labels), flush=True)
        if save:
            save_annotated(targets[path], annotate(image, found, detector.labels))
            saved.append(path)

    try:
        for_each_image("detecting", paths, detector, report)
    finally:
        if saved:
            note(f"Annotated images are in {save}.")


def _rows(found: "Detections") -> "zip[tuple[list[float], float, int]]":
    return zip(found.xyxy.tolist(), found.confidence.tolist(), found.class_id.tolist(), strict=True)


def _json_line(path: Path, image: "Image", found: "Detections", labels: tuple[str, ...]) -> str:
    detections = [
        {
            "xyxy": [round(side, 2) for side in box],
            "confidence": round(confidence, 5),
            "class_id": class_id,
            "label": labels[class_id],
        }
        for box, confidence, class_id in _rows(found)
    ]
    size = {"width": image.shape[1], "height": image.shape[0]}
    return json.dumps({"source": str(path), "frame": 0, **size, "detections": detections})


def _table(path: Path, image: "Image", found: "Detections", labels: tuple[str, ...]) -> str:
    count = {0: "no objects", 1: "1 object"}.get(len(found), f"{len(found)} objects")
    title = printable(f"{path} ({image.shape[1]}x{image.shape[0]}): {count}")
    rows = [
        [f"  {labels[class_id]}", f"{confidence:.3f}", *(f"{side:.0f}" for side in box)]
        for box, confidence, class_id in _rows(found)
    ]
    header = ["  label", "confidence", "left", "top", "right", "bottom"]
    return f"{title}\n{table(header, rows, text_columns=1)}" if rows else title
