"""Time the CPU's copy of a frame into pinned memory for upload, beside a plain copy of it."""

from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from yolo_deploy.backends.cuda.device import open_device
from yolo_deploy.backends.cuda.staging import Staging
from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.benchmarking.timing import measure
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.io.images.reading import as_image

FRAMES, ROUNDS, SECONDS = 4, 5, 0.02
SIZES = ((640, 480), (1920, 1080), (3840, 2160))
NETWORKS = (
    ModelSpec("416", 416, 416, (), ()),
    ModelSpec("608", 608, 608, (), ()),
    ModelSpec("640, letterbox", 640, 640, (), (), fit="rounded-letterbox"),
)


def compare(stream: Stream, spec: ModelSpec, width: int, height: int) -> str:
    """Return a line with the times for BGR, RGB and BGRA frames of this size."""
    random, staging = np.random.default_rng(0), Staging(stream, spec, 1)
    bgr, bgra = (
        cycle(random.integers(0, 256, (FRAMES, height, width, channels), np.uint8))
        for channels in (3, 4)
    )
    pinned = stream.allocate_host_device(height * width * 4).host

    def copy(frames: Any) -> None:
        frame = next(frames).reshape(-1)
        pinned[: len(frame)] = frame

    def stage(frames: Any, step: int = 1) -> None:
        staging.fill([as_image(next(frames))[..., ::step]])

    functions = [partial(copy, bgr), partial(stage, bgr), partial(stage, bgr, -1)]
    functions += [partial(copy, bgra), partial(stage, bgra)]
    rounds = [[measure(function, SECONDS).p50 for function in functions] for _ in range(ROUNDS)]
    bgr_copy, as_bgr, as_rgb, bgra_copy, as_bgra = 1000 * np.median(rounds, 0)
    cases = (("BGR", as_bgr, bgr_copy), ("RGB", as_rgb, bgr_copy), ("BGRA", as_bgra, bgra_copy))
    cells = (f"{name} {us:.0f} us ({us / plain:.2f} of a copy)" for name, us, plain in cases)
    return f"{width}x{height} for {spec.name}: {', '.join(cells)}"


def main() -> None:
    stream = Stream(open_device(0))
    with stream.current():
        for size in SIZES:
            for spec in NETWORKS:
                print(compare(stream, spec, *size), flush=True)


if __name__ == "__main__":
    main()
