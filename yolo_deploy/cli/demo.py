"""The `demo` command, which exports, builds and benchmarks the sample model."""

import random
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import yolo_deploy as yd
from yolo_deploy.cli.bench import print_rows
from yolo_deploy.cli.output import note, step, suggest
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.files import ensure_writable_folder

if TYPE_CHECKING:
    from yolo_deploy.core.spec import Precision

CALIBRATION_SCENES, SCORED_SCENES = 64, 300
SIZES_AND_PRECISIONS: tuple[tuple[int, "Precision"], ...] = (
    (192, "fp32"),
    (192, "fp16"),
    (192, "int8"),
    (128, "fp32"),
    (256, "fp32"),
)
_ENGINE_COUNT = 3  # The first three, one of each precision, are also built into engines.
_OUTPUT_PATTERNS = ("scenes", "shapes-*", "report.*", "detections.png")


def demo(
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="Where its files go.")
    ] = Path("out/demo"),
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="The scenes' random seed. [default: a new one]")
    ] = None,
) -> None:
    """Export, build and benchmark a small trained model, on scenes that it has never seen."""
    from yolo_deploy.core.extras import require

    for package in ("torch", "matplotlib", "jinja2"):
        require(package, "cpu,export,bench")
    from yolo_deploy.backends.cuda.device import first_device
    from yolo_deploy.benchmarking.benchmark import benchmark
    from yolo_deploy.sample.scenes import unseen_seeds, write_dataset

    output = _unused_folder(output)
    seed = random.randrange(1_000_000) if seed is None else seed
    note(f"The sample is a small YOLOv4 that finds six shapes. These scenes have seed {seed}.")
    with step("drawing scenes"):
        seeds = unseen_seeds(seed, CALIBRATION_SCENES + SCORED_SCENES)
        data = write_dataset(output / "scenes", seeds[SCORED_SCENES:], seeds[:SCORED_SCENES])

    note("\n1. Export")
    files = [_export(size, precision, data, output) for size, precision in SIZES_AND_PRECISIONS]
    note("\n2. Build")
    runs_engines = _build_engines(files[:_ENGINE_COUNT]) and first_device()
    note("\n3. Benchmark")
    backends = ["onnxruntime", *(["tensorrt"] if runs_engines else [])]
    report = output / "report.html"
    print_rows(benchmark(files, data=data, backends=backends, seconds=0.5, report=report))
    _draw_detections(files[2], data, image := output / "detections.png")
    note(f"The INT8 model's boxes are drawn in {image}.")
    note("\nFor your own model:")
    suggest("export", "my.cfg", "--weights", "my.weights", "--names", "my.names", "--fp16")


def _unused_folder(output: Path) -> Path:
    """Return `output`, or a new folder in it if the demo would replace a file there."""
    ensure_writable_folder(output, "Give -o another folder.")
    folder, numbers = output, count(2)
    while any(any(folder.glob(pattern)) for pattern in _OUTPUT_PATTERNS):
        folder = output / f"demo-{next(numbers)}"
    if folder != output:
        note(f"{output} already has files with the demo's names, so this run writes to {folder}.")
    return folder


def _export(size: int, precision: "Precision", data: Path, folder: Path) -> Path:
    from yolo_deploy.sample import CHECKPOINT

    path, calib = folder / f"shapes-{size}-{precision}.onnx", data if precision == "int8" else None
    return yd.export(CHECKPOINT, size=size, precision=precision, calib=calib, output=path)


def _build_engines(files: list[Path]) -> bool:
    """Build an engine beside each file, and return whether TensorRT could."""
    try:
        for onnx in files:
            yd.build(onnx, output=onnx.with_suffix(".engine"))
    except YoloDeployError as error:
        # A TensorRT that is missing, or does not suit this GPU, must not end the demo.
        note(f"No engine was built: {error}")
        return False
    return True


def _draw_detections(artifact: Path, data: Path, path: Path) -> None:
    """Save the first three validation scenes side by side, with the model's boxes on them."""
    import numpy as np

    from yolo_deploy.io.datasets import load_dataset
    from yolo_deploy.io.drawing import draw
    from yolo_deploy.io.saving import save_annotated

    images = [sample.read() for sample in load_dataset(data).samples[:3]]
    with yd.Detector(artifact) as detector:
        drawn = [*map(draw, images, detector(images))]
    save_annotated(path, np.hstack(drawn))
