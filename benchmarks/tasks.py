"""Compare our time from array to masks, keypoints and rotated boxes with Ultralytics', on the CPU.

Both run the same ONNX file's network in FP32, in processes of their own that are timed in turns.
"""

import argparse
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import yolo_deploy as yd
from benchmarks.peers import FRAMES, SETTLE_SECONDS, Worker
from yolo_deploy.benchmarking.timing import describe_cpu
from yolo_deploy.graph.metadata import OnnxMetadata

IMAGES = {
    "yolo11n-dq": "coco-val",
    "yolo11n-seg-dq": "coco-val",
    "yolo26n-seg-dq": "coco-val",
    "yolo11n-pose": "coco-val",
    "yolo26n-pose-dq": "coco-val",
    "yolov8n-obb-dq": "dota8",
}
FRAME_SIZES = ((640, 480), (1920, 1080), (3840, 2160))
THRESHOLDS = (0.25, 0.7)


def time_workers(
    workers: dict[str, Worker], frame: tuple[int, int], rounds: int
) -> dict[str, float]:
    """Return each pipeline's milliseconds a frame in its best round.

    A round is the mean over all the frames, because a frame's time depends on its number of masks.
    """
    times = {name: list[float]() for name in workers}
    for _ in range(rounds):
        for name, worker in workers.items():
            time.sleep(SETTLE_SECONDS)
            answer = worker.ask(frame=frame, batch=1, thresholds=THRESHOLDS, calls=FRAMES)
            times[name].append(1000 * statistics.mean(answer["times"]))
    return {name: min(own) for name, own in times.items()}


def measure(name: str, args: argparse.Namespace) -> list[str]:
    """Return the model's cells in the table: both times and their ratio, for each frame size."""
    original = args.data / "models" / f"{name}.onnx"
    exported = yd.export(original, output=args.folder / f"{name}.onnx")
    job = {"frames": sorted((args.data / IMAGES[name]).rglob("*.jpg"))[-FRAMES:]}
    ours = {"pipeline": "ours", "backend": "onnxruntime", "file": exported}
    peer = {"pipeline": "ultralytics", "task": OnnxMetadata(exported).spec.task, "file": original}
    cells = []
    with ExitStack() as stack:
        workers = {
            "ours": Worker(sys.executable, job | ours, stack),
            "peer": Worker(args.ultralytics_python, job | peer, stack),
        }
        for frame in FRAME_SIZES:
            ms = time_workers(workers, frame, args.rounds)
            cells.append(f"{ms['ours']:.1f} / {ms['peer']:.1f} ({ms['peer'] / ms['ours']:.2f}x)")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path, help="where the exported files go")
    parser.add_argument("--models", nargs="+", default=list(IMAGES), choices=IMAGES)
    parser.add_argument("--rounds", type=int, default=3, help="how often each pipeline is timed")
    parser.add_argument("--ultralytics-python", required=True)
    args = parser.parse_args()
    print(f"Milliseconds, ours / Ultralytics', on {describe_cpu()}\n")
    print("| Model |", " | ".join(f"{width}x{height}" for width, height in FRAME_SIZES), "|")
    print("|---" * (1 + len(FRAME_SIZES)) + "|")
    for name in args.models:
        print(f"| {name} |", " | ".join(measure(name, args)), "|", flush=True)


if __name__ == "__main__":
    main()
