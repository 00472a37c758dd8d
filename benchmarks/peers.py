"""Compare our time from array to boxes on the CPU, and our AP, with those of other tools.

Each pipeline runs in a process of its own. They are timed in alternation, on the same images.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

import numpy as np

import yolo_deploy as yd
from benchmarks.models import SEEDED_BOXES, SIZES, Model
from benchmarks.peers_report import CASES, RESULTS, Case, write_report
from yolo_deploy.benchmarking.timing import describe_cpu
from yolo_deploy.core.spec import ModelSpec, Precision
from yolo_deploy.graph.metadata import OnnxMetadata
from yolo_deploy.io.datasets import Dataset, load_dataset
from yolo_deploy.io.datasets.average_precision import average_precision
from yolo_deploy.io.datasets.classes import match_classes

WORKER = Path(__file__).with_name("peer_worker.py")
FRAMES = 8
ROUND_SECONDS, MAX_ROUNDS = 0.15, 30
SETTLE_SECONDS = 0.06  # One pipeline's idle threads must stop spinning before the next is timed.


class Worker:
    """A process that runs peer_worker.py, and answers requests in JSON."""

    def __init__(self, python: str, job: dict[str, Any], stack: ExitStack) -> None:
        command = [python, str(WORKER), json.dumps(job, default=str)]
        # Ultralytics would report its use, and install what it lacks.
        offline = os.environ | {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
        offline["ORT_DISABLE_TELEMETRY"] = "1"
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = stack.enter_context(subprocess.Popen(command, env=offline, **pipes))

    def ask(self, **request: Any) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps(request, default=str).encode() + b"\n")
        self._process.stdin.flush()
        answer: dict[str, Any] = json.loads(self._process.stdout.readline())
        return answer


def worker_jobs(model: Model) -> dict[str, dict[str, Any]]:
    """Return the settings of each worker for a model, by the name of its pipeline."""
    jobs: dict[str, dict[str, Any]] = {}
    for backend in ("onnxruntime", "openvino"):
        ours = {"pipeline": "ours", "backend": backend}
        for precision in get_args(Precision):
            if (backend, precision) != ("onnxruntime", "fp16"):  # That would run as FP32 does.
                jobs[f"ours, {backend}, {precision}"] = ours | {"file": model.exported(precision)}
        if model.name == "yolov4":
            jobs[f"without Mish, {backend}"] = ours | {"file": model.without_mish()}
    peers = ["onnxruntime", "openvino", "opencv", *([] if model.is_darknet else ["ultralytics"])]
    return jobs | {peer: {"pipeline": peer, "file": model.plain_onnx()} for peer in peers}


def time_workers(
    workers: dict[str, Worker], case: Case, thresholds: Any, seconds: float
) -> dict[str, float]:
    """Return each pipeline's milliseconds an image in its best round, as noise only adds time."""
    request = {"frame": case.frame, "batch": case.batch, "thresholds": thresholds}
    times, deadline = {name: list[float]() for name in workers}, time.monotonic() + seconds
    for finished in range(MAX_ROUNDS):
        if finished >= 1 + (case.batch == 1) and time.monotonic() > deadline:
            break
        for name, worker in workers.items():
            time.sleep(SETTLE_SECONDS)
            round_times = worker.ask(**request, seconds=ROUND_SECONDS)["times"]
            times[name].append(statistics.median(round_times))
    return {name: 1000 * min(own) / case.batch for name, own in times.items()}


def measure_ap(worker: Worker, spec: ModelSpec, dataset: Dataset) -> float:
    thresholds = (spec.scoring_thresholds.confidence, spec.scoring_thresholds.iou)
    answer = worker.ask(images=[s.path for s in dataset.samples], thresholds=thresholds)
    found = [
        yd.Detections(
            np.reshape(boxes, (-1, 4)).clip(0, (sample.size or ()) * 2),
            np.array(scores),
            np.array(ids, np.int32),
        )
        for sample, (boxes, scores, ids) in zip(dataset.samples, answer["detections"], strict=True)
    ]
    annotations = [sample.objects for sample in dataset.samples]
    return average_precision(found, annotations, match_classes(spec, dataset)).ap


def measure(model: Model, dataset: Dataset, args: argparse.Namespace) -> list[dict[str, Any]]:
    """Return a row for each pipeline, with its time in each case and its AP."""
    spec, jobs = OnnxMetadata(model.exported("fp32")).spec, worker_jobs(model)
    frames = [sample.path for sample in dataset.samples[-FRAMES:]]
    common = {
        "size": SIZES[model.name],
        "cfg": model.is_darknet and model.cfg_for_opencv(),
        "weights": model.weights,
    }
    heads = [asdict(head) for head in spec.heads] if model.is_darknet else []
    confidences = {confidence: confidence for confidence in SEEDED_BOXES}
    if not model.is_trained:
        scores = yd.Detector(model.exported("fp32"), confidence=0.005)(frames[0]).confidence
        confidences = {usual: float(scores[:n][-1]) for usual, n in SEEDED_BOXES.items()}
    pythons = {"opencv": args.opencv_python, "ultralytics": args.ultralytics_python}
    with ExitStack() as stack:
        workers = {
            name: Worker(
                pythons.get(name, sys.executable),
                job | common | {"heads": heads, "frames": frames},
                stack,
            )
            for name, job in jobs.items()
        }
        rows: dict[str, dict[str, Any]] = {
            name: {"model": model.name, "pipeline": name, "ms": {}}
            | {"version": worker.ask(images=frames[:2], thresholds=(0.9, 0.45))["version"]}
            for name, worker in workers.items()
        }
        for case in CASES:
            print(f"{model.name}: {case.title}", file=sys.stderr)
            thresholds = (confidences[case.confidence], spec.thresholds.iou)
            seconds = args.seconds * (3 if case is CASES[0] else 1)
            for name, ms in time_workers(workers, case, thresholds, seconds).items():
                rows[name]["ms"][case.title] = round(ms, 2)
        for name, worker in workers.items():
            rows[name]["ap"] = (
                round(measure_ap(worker, spec, dataset), 2) if model.is_trained else None
            )
    return list(rows.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path, help="where the exported files go")
    parser.add_argument("--models", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--seconds", type=float, default=10, help="how long to time each case")
    parser.add_argument("--opencv-python", required=True, help="a Python that has OpenCV 4")
    parser.add_argument("--ultralytics-python", required=True)
    args = parser.parse_args()
    dataset = load_dataset(args.data / "coco-val/annotations.json")
    models = [Model(name, args.data, args.folder) for name in args.models]
    rows = [row for model in models for row in measure(model, dataset, args)]
    write_report(rows, describe_cpu())
    print(RESULTS.read_text())


if __name__ == "__main__":
    main()
