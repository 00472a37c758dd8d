"""Measure a video stream's FPS, beside decoding alone and inference alone, and its memory."""

import resource
import statistics
import time
from argparse import ArgumentParser
from collections import deque
from collections.abc import Callable
from pathlib import Path

import yolo_deploy as yd
from yolo_deploy.io.video.sources import as_video

ROUNDS = 5


def resident_megabytes() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 1e6


def report(artifact: str, video: str, repeats: int) -> None:
    """Print one model's row of the table."""
    images = [image for image, _ in as_video(video).frames()]
    with yd.Detector(artifact) as detector:
        work: dict[str, Callable[[], object]] = {
            "decoding": lambda: deque(as_video(video).frames(), 0),
            "inference": lambda: deque(map(detector, images), 0),
            "stream": lambda: deque(detector.stream(video), 0),
        }
        times: dict[str, list[float]] = {name: [] for name in work}
        for _ in range(ROUNDS):
            for name, run in work.items():
                start = time.perf_counter()
                run()
                times[name].append(time.perf_counter() - start)
        decoding, inference, stream = map(statistics.median, times.values())
        # On a CPU they share the cores, so their times add.
        bound = max(decoding, inference) if detector.runner.gpu else decoding + inference
        rates = (f"{len(images) / seconds:.1f}" for seconds in (decoding, inference, stream))
        before = resident_megabytes()
        for _ in range(repeats):
            work["stream"]()
        growth = f"{resident_megabytes() - before:+.0f} MB over {repeats * len(images):,} frames"
        print(f"| {Path(artifact).stem} | {' | '.join(rates)} | {bound / stream:.0%} | {growth} |")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("video")
    parser.add_argument("artifacts", nargs="+")
    parser.add_argument("--repeats", type=int, default=10)
    args = parser.parse_args()
    print("| Model | Decoding, FPS | Inference | Stream | Share of the bound | Memory |")
    print("|---|---|---|---|---|---|")
    for path in args.artifacts:
        report(path, args.video, args.repeats)
