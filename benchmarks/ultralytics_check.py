"""Compare our boxes with the Ultralytics predictor's, for its .pt files and its ONNX files.

This script needs that package, so `make check-ultralytics` gives it an environment of its own. The
models are made from the package's own architectures, with seeded weights.
"""

import os
import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

import yolo_deploy as yd
from yolo_deploy.core.spec import task_of
from yolo_deploy.core.tolerances import TOLERANCES
from yolo_deploy.io.finding import find_images
from yolo_deploy.io.images.reading import Image, read_image
from yolo_deploy.verification.comparison import Matches

SIZE = 320
# Each case is an architecture and the options of its ONNX export. With None we read the .pt file.
CASES: list[tuple[str, dict[str, Any] | None]] = [
    *((name, None) for name in ("yolov8n", "yolov10n", "yolo11n", "yolo26n")),
    *((name, {}) for name in ("yolov8n", "yolo11n", "yolo26n")),
    ("yolov10n", {"nms": False}),
    ("yolo26n", {"nms": False}),
    ("yolo26n", {"nms": False, "dynamic": True, "simplify": False}),
    ("yolo11n", {"dynamic": True}),
    ("yolo11n", {"nms": True}),
]


def seeded_checkpoint(yolo: Any, name: str, images: list[Image], folder: Path) -> Path:
    """Save a model with seeded weights, and return its path.

    Batch norm takes its statistics from the images, so that the scores depend on the image.
    """
    path = folder / f"seeded-{name}.pt"
    if not path.exists():
        torch.manual_seed(0)
        model = yolo(f"{name}.yaml")
        for layer_name, layer in model.model.named_modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
                layer.bias.data.fill_(1.0)
            elif (
                "cv3." in layer_name
                and isinstance(layer, torch.nn.Conv2d)
                and layer.bias is not None
            ):
                layer.bias.data.fill_(-3.0)
        resize = torch.nn.functional.interpolate
        pixels = [resize(torch.tensor(i).permute(2, 0, 1)[None] / 255, SIZE) for i in images]
        with torch.no_grad():
            model.model.train()(torch.cat(pixels))
        model.ckpt = {}
        model.save(path)
    return path


def compare(predictor: Any, artifact: Path, images: list[Image]) -> Matches:
    matches = Matches(TOLERANCES["fp32"])
    with yd.Detector(artifact) as detector:
        for image in images:
            # Without rect it pads to the whole input, as it does for any file of a fixed size.
            boxes = predictor(image, imgsz=SIZE, rect=False)[0].boxes.numpy()
            theirs = yd.Detections(boxes.xyxy, boxes.conf, boxes.cls.astype(np.int32))
            found = task_of(detector.spec).compare(
                theirs,
                detector(image),
                matches.tolerance,
                detector.thresholds.confidence,
                fixed_thresholds=(False, False),
            )
            matches.matched += found.matched
            matches.unmatched += found.unmatched
            matches.score_drifts += found.score_differences
            matches.corner_shifts += found.corner_differences
    return matches


def main() -> int:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("images")
    images = [read_image(path) for path in find_images([parser.parse_args().images])[:16]]
    os.environ |= {
        "YOLO_OFFLINE": "true",
        "ORT_DISABLE_TELEMETRY": "1",
        "YOLO_AUTOINSTALL": "0",
        "YOLO_VERBOSE": "0",
    }
    from ultralytics import YOLO, __version__

    print(f"ultralytics {__version__}, {len(images)} images\n")
    print("| Model | From | Boxes matched | Largest corner shift, px | Largest score drift |")
    print("|---|---|---|---|---|")
    agree = True
    with TemporaryDirectory() as folder:
        for name, options in CASES:
            source = seeded_checkpoint(YOLO, name, images, Path(folder))
            if options is not None:
                source = YOLO(source).export(format="onnx", imgsz=SIZE, **options)
            artifact = yd.export(source, size=SIZE, output=Path(folder, "ours.onnx"))
            found = compare(YOLO(source, task="detect"), artifact, images)
            agree &= found.agree and found.matched > 0
            how = ", ".join(["ONNX", *(f"{k}={v}" for k, v in (options or {}).items())])
            print(
                f"| {name} | {'.pt' if options is None else how} | {found.matched:,} of "
                f"{found.matched + found.unmatched:,} | {max(found.corner_shifts, default=0):.4f} "
                f"| {max(found.score_drifts, default=0):.1e} |",
                flush=True,
            )
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
