"""Compare our results with the Ultralytics predictor's, for its .pt files and its ONNX files.

This script needs that package, so `make check-ultralytics` gives it an environment of its own. The
models are made from the package's own architectures, with seeded weights. A .pt file is compared
twice: with the package's layers in PyTorch, and exported with our own, as if it were not installed.
"""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

import yolo_deploy as yd
from yolo_deploy.core.masks import Masks
from yolo_deploy.core.spec import task_of
from yolo_deploy.core.tolerances import TOLERANCES
from yolo_deploy.importers.loading import SourceOptions, load_source
from yolo_deploy.io.finding import find_images
from yolo_deploy.io.images.reading import Image, read_image
from yolo_deploy.verification.comparison import Matches

SIZE = 320
MAX_DET = 300
_TASKS = "ultralytics.nn.tasks"
TASK_MODELS = [
    f"{family}-{task}"
    for task in ("seg", "pose", "obb", "cls")
    for family in ("yolov8n", "yolo11n", "yolo26n")
]
NMS_FREE = {"nms": False}
# Each case is an architecture, a format, and the options of Ultralytics' exporter and predictor.
CASES: list[tuple[str, str, dict[str, Any]]] = [
    *(
        (name, suffix, {})
        for name in ("yolov8n", "yolo11n", "yolo26n", *TASK_MODELS)
        for suffix in (".pt", ".onnx")
    ),
    *((name, ".pt", {}) for name in ("yolov5n", "yolov10n", "yolov8n-pose-p6")),
    *(
        (name, suffix, NMS_FREE)
        for name in ("yolov10n", "yolo26n", "yolo26n-seg", "yolo26n-pose", "yolo26n-obb")
        for suffix in (".pt", ".onnx")
    ),
    ("yolo26n", ".onnx", {"nms": False, "dynamic": True, "simplify": False}),
    ("yolo11n", ".onnx", {"dynamic": True}),
    ("yolo11n", ".onnx", {"nms": True}),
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
                # One class has fewer chances to pass the threshold than many have.
                layer.bias.data.fill_(-3.0 if layer.out_channels > 1 else -2.0)
            elif isinstance(layer, torch.nn.Linear):
                layer.weight.data *= 30  # Otherwise every class would be about as likely.
        resize = torch.nn.functional.interpolate
        pixels = [resize(torch.tensor(i).permute(2, 0, 1)[None] / 255, SIZE) for i in images]
        with torch.no_grad():
            model.model.train()(torch.cat(pixels))
        model.ckpt = {}
        model.save(path)
    return path


def nms_free_checkpoint(yolo: Any, path: Path) -> Path:
    """Save a model without its one-to-many branch, which is what fusing an NMS-free one leaves."""
    model = yolo(path)
    model.model.end2end = True
    model.model.fuse(verbose=False)
    model.save(fused := path.with_stem(f"{path.stem}-fused"))
    return fused


def as_our_result(result: Any) -> yd.Detections | yd.Classification:
    result = result.numpy()
    if result.probs is not None:
        return yd.Classification(result.probs.data)
    boxes = result.boxes if result.obb is None else result.obb
    height, width = result.orig_shape
    xyxy = boxes.xyxy.clip(0, (width, height) * 2).astype(np.float32)
    more: dict[str, Any] = {}
    if result.obb is not None:
        more["xywhr"] = boxes.xywhr
    if result.keypoints is not None:
        more["keypoints"] = result.keypoints.data
    if result.masks is not None:
        edges = np.ceil(xyxy).astype(np.int32)
        pairs = zip(result.masks.data, edges, strict=True)
        crops = [mask[y1:y2, x1:x2] > 0 for mask, (x1, y1, x2, y2) in pairs]
        more["mask"] = Masks(crops, edges[:, :2], (height, width))
    return yd.Detections(xyxy, boxes.conf, boxes.cls.astype(np.int32), **more)


def compare(expected: list[Any], model: Any, images: list[Image], **options: Any) -> Matches:
    matches = Matches(TOLERANCES["fp32"])
    has_boxes = isinstance(expected[0], yd.Detections)
    limit: dict[str, Any] = {"max_det": MAX_DET} if has_boxes else {}
    with (yd.Detector if has_boxes else yd.Classifier)(model, **options) as predictor:
        for theirs, image in zip(expected, images, strict=True):
            found = task_of(predictor.spec).compare(
                theirs,
                predictor(image, **limit),
                matches.tolerance,
                predictor.spec.thresholds.confidence,
                fixed_thresholds=(False, False),
            )
            matches.matched += found.matched
            matches.unmatched += found.unmatched
            matches.score_drifts += found.score_differences
            matches.corner_shifts += found.corner_differences
    return matches


def check_case(
    yolo: Any, source: Path, suffix: str, options: dict[str, Any], images: list[Image]
) -> Iterator[tuple[str, Matches]]:
    """Yield each way in which we read the model, with how its results compare."""
    task, output = yolo(source).task, source.with_name("ours.onnx")
    if suffix == ".onnx":
        source = yolo(source).export(format="onnx", imgsz=SIZE, **options)
    elif options == NMS_FREE:
        source = nms_free_checkpoint(yolo, source)
    # Without rect it pads to the whole input, as it does for any file of a fixed size.
    predict = partial(yolo(source, task=task), imgsz=SIZE, rect=False, retina_masks=True)
    expected = [as_our_result(predict(image, max_det=MAX_DET)[0]) for image in images]
    how = ", ".join([suffix, *(f"{key}={value}" for key, value in options.items())])
    if suffix == ".pt":
        loaded = load_source(source, SourceOptions(size=SIZE))
        yield f"{how}, its layers", compare(expected, loaded, images, backend="torch")
    # None in place of a module makes its import fail.
    tasks, sys.modules[_TASKS] = sys.modules[_TASKS], None  # type: ignore[assignment]
    try:
        artifact = yd.export(source, size=SIZE, output=output)
    finally:
        sys.modules[_TASKS] = tasks
    yield how, compare(expected, artifact, images)


def main() -> int:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns such as '*-seg.pt'")
    parser.add_argument("--count", type=int, default=16, help="the number of images")
    arguments = parser.parse_args()
    images = [read_image(path) for path in find_images([arguments.images])[: arguments.count]]
    os.environ |= {
        "YOLO_OFFLINE": "true",
        "ORT_DISABLE_TELEMETRY": "1",
        "YOLO_AUTOINSTALL": "0",
        "YOLO_VERBOSE": "0",
    }
    from ultralytics import YOLO, __version__

    print(f"ultralytics {__version__}, {len(images)} images\n")
    print("| Model | From | Results matched | Largest corner shift, px | Largest score drift |")
    print("|---|---|---|---|---|")
    agree = True
    with TemporaryDirectory() as folder:
        for name, suffix, options in CASES:
            if not any(fnmatch(name + suffix, pattern) for pattern in arguments.only):
                continue
            source = seeded_checkpoint(YOLO, name, images, Path(folder))
            for how, found in check_case(YOLO, source, suffix, options, images):
                agree &= found.agree and found.matched > 0
                print(
                    f"| {name} | {how} | {found.matched:,} of {found.matched + found.unmatched:,} "
                    f"| {max(found.corner_shifts, default=0):.4f} "
                    f"| {max(found.score_drifts, default=0):.1e} |",
                    flush=True,
                )
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
