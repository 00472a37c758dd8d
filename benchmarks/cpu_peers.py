"""Array to boxes on the CPU: ours, a plain ONNX export and OpenCV DNN, taking turns in one run."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

import yolo_deploy as yd
from yolo_deploy.bench.machine import processor
from yolo_deploy.darknet.model import DarknetModel, load_darknet
from yolo_deploy.models.network import inference_network

WORKER = Path(__file__).with_name("peer_worker.py")
ROUNDS = 12
SETTLE_SECONDS = 0.2  # Lets one runner's idle threads stop spinning before the next is timed.


def plain_export(model: DarknetModel, path: Path) -> None:
    """What torch.onnx.export gives with its defaults."""
    example = torch.zeros(1, 3, model.spec.height, model.spec.width)
    network = inference_network(model.architecture, model.weights)
    torch.onnx.export(network, (example,), path, input_names=["images"], verbose=False)


def confidence_that_leaves(boxes: int, artifact: Path, image: str) -> float:
    scores = yd.Detector(artifact, confidence=0.005)(image).confidence
    return float(scores[min(boxes, len(scores) - 1)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("cfg", "weights", "image"):
        parser.add_argument(name)
    parser.add_argument("--size", type=int, default=416)
    parser.add_argument("--boxes", type=int, help="time at the confidence that leaves this many")
    parser.add_argument("--opencv-python", required=True, help="a Python that has OpenCV 4")
    parser.add_argument("--calib", help="also time our INT8 export, calibrated on this")
    parser.add_argument("--max-ap-drop", type=float)
    given = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        ours, plain = Path(folder, "ours.onnx"), Path(folder, "plain.onnx")
        yd.export(given.cfg, weights=given.weights, size=given.size, output=ours)
        model = load_darknet(given.cfg, given.weights, size=given.size)
        plain_export(model, plain)
        confidence = confidence_that_leaves(given.boxes, ours, given.image) if given.boxes else 0.25
        job = vars(given) | {"ours": str(ours), "plain": str(plain), "confidence": confidence}
        job["heads"] = [asdict(head) for head in model.spec.heads]
        pythons = {"ours": sys.executable, "plain": sys.executable, "opencv": given.opencv_python}
        if given.calib:
            int8 = {"precision": "int8", "calib": given.calib, "max_ap_drop": given.max_ap_drop}
            job["int8"] = file = str(Path(folder, "int8.onnx"))
            yd.export(given.cfg, weights=given.weights, size=given.size, output=file, **int8)
            pythons = {"int8": sys.executable, **pythons}
        workers, names, turns = {}, {}, {runner: list[float]() for runner in pythons}
        for runner, python in pythons.items():
            command = [python, WORKER, runner, json.dumps(job)]
            worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            workers[runner] = stack.enter_context(worker)
            names[runner] = _take_turn(worker)["name"]
        boxes = {}
        for _ in range(ROUNDS):
            for runner, worker in workers.items():
                time.sleep(SETTLE_SECONDS)
                result = _take_turn(worker)
                turns[runner] += result["times"]
                boxes[runner] = result["boxes"]

    print(f"\n{model.spec.name} at {given.size}, confidence {confidence:.3f}, on {processor()}")
    medians = {runner: statistics.median(times) for runner, times in turns.items()}
    for runner, median in medians.items():
        ours_by_name = {"FP32": "ours", "INT8": "int8"}.items()
        ratio = ", ".join(
            f"{median / medians[r]:.2f}x our {n}" for n, r in ours_by_name if r in medians
        )
        print(f"{names[runner]:42} {1000 * median:7.1f} ms {boxes[runner]:4} boxes  {ratio}")


def _take_turn(worker: "subprocess.Popen[bytes]") -> dict[str, Any]:
    assert worker.stdin
    assert worker.stdout
    worker.stdin.write(b"\n")
    worker.stdin.flush()
    result: dict[str, Any] = json.loads(worker.stdout.readline())
    return result


if __name__ == "__main__":
    main()
