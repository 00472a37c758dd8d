"""yolo-deploy detect"""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from yolo_deploy.cli import options
from yolo_deploy.cli.output import note, printable, table, task
from yolo_deploy.errors import YoloDeployError

if TYPE_CHECKING:
    from yolo_deploy.detections import Detections
    from yolo_deploy.media.images import Image
    from yolo_deploy.runtime.backend import Backend


def detect(
    artifact: Annotated[
        Path, Argument(help="An .onnx file or an engine; a .cfg with --backend torch.")
    ],
    sources: Annotated[list[str], Argument(help="Image files, folders and globs.")],
    confidence: options.Confidence = None,
    iou: options.Iou = None,
    agnostic: options.Agnostic = False,
    backend: Annotated[
        str | None, Option(metavar="B", help="onnxruntime, tensorrt or torch. [default: by file]")
    ] = None,
    device: options.Device = None,
    weights: options.Weights = None,
    names: options.Names = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON line an image.")] = False,
    save: Annotated[Path | None, Option(metavar="DIR", help="Save annotated images here.")] = None,
) -> None:
    """Find the objects in images."""
    from yolo_deploy.media.batches import read_batches
    from yolo_deploy.media.drawing import annotate
    from yolo_deploy.media.images import find_images
    from yolo_deploy.media.saving import destinations, save_annotated
    from yolo_deploy.runtime.detector import Detector

    if (weights or names) and backend != "torch":
        raise YoloDeployError(
            "--weights and --names are for --backend torch; an artifact has both."
        )
    paths = find_images(sources)
    targets = destinations(paths, save) if save else {}
    describe, failures = _json_line if as_json else _table, 0
    detector = Detector(
        _torch_backend(artifact, weights, names, device) if backend == "torch" else artifact,
        confidence=confidence,
        iou=iou,
        agnostic=agnostic or None,
        backend=backend,
        device=device,
    )
    bar = task("detecting", len(paths)) if len(paths) > 1 else nullcontext(lambda _: None)
    with detector, bar as advance:
        for batch in read_batches(paths, detector.backend.batch):
            for error in batch.errors:
                note(f"error: {error}")
            failures += len(batch.errors)
            results = detector(batch.images)
            for path, image, found in zip(batch.paths, batch.images, results, strict=True):
                print(describe(path, image, found, detector.labels), flush=True)
                if save:
                    try:
                        save_annotated(targets[path], annotate(image, found, detector.labels))
                    except YoloDeployError as error:
                        note(f"error: {error}")
                        failures += 1
            advance(len(batch.paths) + len(batch.errors))
    if save and failures < len(paths):
        note(f"Annotated images are in {save}.")
    if failures:
        note(f"error: {failures} of {len(paths)} images failed.")
        raise Exit(1)


def _torch_backend(
    cfg: Path, weights: Path | None, names: Path | None, device: str | None
) -> "Backend":
    from yolo_deploy.darknet.model import load_darknet
    from yolo_deploy.extras import require

    if cfg.suffix.lower() != ".cfg":
        raise YoloDeployError(f"the torch back end runs the source model: name its cfg, not {cfg}.")
    model = load_darknet(cfg, weights, names)
    require("torch", "export")
    from yolo_deploy.baseline import open_torch

    return open_torch(model, "fp32", device or "cpu", 1)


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
