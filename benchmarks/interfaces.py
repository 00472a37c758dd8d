"""Time each command from start to exit, and the work outside the network, for interfaces.md."""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2

import yolo_deploy as yd
from benchmarks.models import Model
from yolo_deploy.benchmarking.timing import describe_cpu
from yolo_deploy.io.datasets import Dataset, load_dataset

RESULTS = Path(__file__).with_suffix(".md")
CPP = Path(__file__).parents[1] / "build/yolo-detect"
COMMAND = (sys.executable, "-m", "yolo_deploy")
PAIRS = 300


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def commands(data: Path, files: Path) -> dict[str, tuple[object, ...]]:
    tiny, large = (Model(name, data, files) for name in ("yolov4-tiny", "yolov4"))
    fp32, int8, openvino = tiny.exported("fp32"), tiny.exported("int8"), ("--backend", "openvino")
    photo, folder, labels = (
        data / n for n in ("media/dog.jpg", "coco-val/images", "coco-val/annotations.json")
    )
    video, calib = data / "media/car-detection.mp4", ("--int8", "--calib", data / "coco-train")
    detect, export = (*COMMAND, "detect"), (*COMMAND, "export")
    return {
        "`from yolo_deploy import Detector`": (
            sys.executable,
            "-c",
            "from yolo_deploy import Detector",
        ),
        "`--help`": (*COMMAND, "--help"),
        "`detect`, one image": (*detect, fp32, photo),
        "`detect`, one image, INT8": (*detect, int8, photo),
        "`detect`, one image, INT8 on OpenVINO": (*detect, int8, photo, *openvino),
        "`detect`, one image, YOLOv4": (*detect, large.exported("fp32"), photo),
        "`detect`, 500 images": (*detect, fp32, folder),
        "`detect`, 500 images, INT8": (*detect, int8, folder),
        "`detect`, 500 images, INT8 on OpenVINO": (*detect, int8, folder, *openvino),
        "`detect`, 377 frames of video": (*detect, fp32, video),
        "`detect`, 377 frames, INT8 on OpenVINO": (*detect, int8, video, *openvino),
        "C++ `yolo-detect`, one image": (CPP, fp32, photo),
        "C++ `yolo-detect`, 500 images": (CPP, fp32, folder),
        "C++ `yolo-detect`, 500 images, INT8": (CPP, int8, folder),
        "`export`": (*export, tiny.source),
        "`export`, YOLOv4-608": (*export, large.source, "--weights", large.weights),
        "`export --int8`, 64 images": (*export, tiny.source, *calib),
        "`build`, FP16 with TensorRT-RTX": (*COMMAND, "build", tiny.exported("fp16")),
        "`bench`, with AP on 500 images": (
            *COMMAND,
            "bench",
            fp32,
            "--backend",
            "onnxruntime",
            "--data",
            labels,
        ),
        "`train`, one epoch of 400 images and two scorings of 100": (
            *(*COMMAND, "train", tiny.source, "--data", labels, "--epochs", 1, "-o", "run"),
        ),
    }


def command_rows(data: Path, files: Path) -> Iterator[str]:
    yield "| yolov4-tiny 416 in FP32, unless it says otherwise | Seconds |\n|---|---|"
    for title, command in commands(data, files).items():
        times: list[float] = []
        while sum(times) < 3 and len(times) < 5:
            with TemporaryDirectory() as folder:
                run = partial(subprocess.run, [*map(str, command)], cwd=folder, check=True)
                times.append(seconds_of(partial(run, capture_output=True)))
        median = statistics.median(times)
        yield f"| {title} | {median:.{(median < 10) + (median < 1)}f} |"


def overhead_rows(tiny: Model, dataset: Dataset) -> Iterator[str]:
    """Yield a table of the time that a call spends outside the network.

    Whole calls alternate with runs of the network alone, so that both meet the same noise.
    """
    yield "| All but the network, yolov4-tiny, 640x480 | At 0.25 | At 0.005 |\n|---|---|---|"
    frames = [cv2.resize(sample.read(), (640, 480)) for sample in dataset.samples[-50:]]
    for backend, path in (
        ("onnxruntime", tiny.exported("fp32")),
        ("openvino", tiny.exported("int8")),
    ):
        detector = yd.Detector(path, backend=backend)
        network, cells = detector.runner.stages(frames[:1]).network, []  # type: ignore[arg-type]
        for confidence in (0.25, 0.005):
            calls = (partial(detector, frames[n % 50], confidence=confidence) for n in range(PAIRS))
            pairs = [(seconds_of(call), seconds_of(network)) for call in calls]
            extra = statistics.median(whole - alone for whole, alone in pairs)
            share = extra / statistics.median(whole for whole, _ in pairs)
            cells.append(f"{1000 * extra:.2f} ms, {share:.1%}")
        yield f"| {detector.spec.precision.upper()} on {backend} | {' | '.join(cells)} |"


def frame_rows(models: list[Model], dataset: Dataset) -> Iterator[str]:
    """Yield a table of AP and time on wide images, with a square input and with a wide one."""
    wide = [s for s in dataset.samples if s.size and s.size[0] >= 1.48 * s.size[1]]
    yield f"| `--frame 3x2`, on {len(wide)} wide images | Square | Wide |\n|---|---|---|"
    dataset, frame = replace(dataset, samples=tuple(wide)), wide[0].read()
    for model in models:
        with TemporaryDirectory() as folder:
            wide_onnx = yd.export(model.source, frame="3x2", output=Path(folder, "wide.onnx"))
            both = [yd.Detector(model.exported("fp32")), yd.Detector(wide_onnx)]
        rounds = [[seconds_of(partial(detector, frame)) for detector in both] for _ in range(60)]
        cells = (
            f"{d.spec.width}x{d.spec.height}: {d.evaluate(dataset)['ap']:.1f} AP, "
            f"{1000 * statistics.median(times):.1f} ms"
            for d, times in zip(both, zip(*rounds, strict=True), strict=True)
        )
        yield f"| {model.name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path, help="where the exported files go")
    data, files = (path.absolute() for path in vars(parser.parse_args()).values())
    dataset = load_dataset(data / "coco-val/annotations.json")
    tiny, modern = (Model(name, data, files) for name in ("yolov4-tiny", "yolov8n"))
    page = [
        "# Each interface, on a CPU\n",
        f"On {describe_cpu()}. `make bench-interfaces` writes this page. Commands are timed",
        "from start to exit; one that takes under three seconds is the median of up to five runs.",
    ]
    for table in (
        command_rows(data, files),
        overhead_rows(tiny, dataset),
        frame_rows([tiny, modern], dataset),
    ):
        page.append("")
        for line in table:
            print(line, flush=True)
            page.append(line)
    RESULTS.write_text("\n".join(page) + "\n")


if __name__ == "__main__":
    main()
