"""Measure each command's time and peak memory at a usual size of input, and at ten times that.

The functions that write a command's input do so in the current folder.
"""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

Command = tuple[object, ...]
_DISTINCT_SCENES = 50


def write_scenes(count: int) -> None:
    """Write a labelled dataset of `count` images, which are links to a few distinct scenes."""
    from yolo_deploy.sample.scenes import unseen_seeds, write_dataset

    write_dataset(Path(), unseen_seeds(0, _DISTINCT_SCENES), [])
    Path("val").mkdir(exist_ok=True)
    for number in range(count):
        scene = Path(f"train/{number % _DISTINCT_SCENES:04}.jpg")
        Path(f"val/{number}.jpg").hardlink_to(scene)
        Path(f"val/{number}.txt").write_text(scene.with_suffix(".txt").read_text())
    Path("data.yaml").write_text(
        Path("data.yaml").read_text().replace("train: train", "train: val")
    )


def write_clip(frames: int) -> None:
    from yolo_deploy.io.video.recording import VideoWriter
    from yolo_deploy.sample.scenes import labelled_scene

    images = [labelled_scene(seed)[0] for seed in range(_DISTINCT_SCENES)]
    with VideoWriter("clip.mp4", overwrite=True) as video:
        for number in range(frames):
            video.write(images[number // 10 % len(images)])


def write_network(layers: int, classes: int) -> None:
    """Write a residual Darknet model with random weights."""
    from yolo_deploy.importers.darknet.cfg import read_cfg
    from yolo_deploy.importers.darknet.random_weights import random_weights
    from yolo_deploy.importers.darknet.weights import write_weights

    def convolution(filters: int, settings: str) -> str:
        return f"[convolutional]\nfilters={filters}\npad=1\n{settings}\n".replace(" ", "\n")

    block = convolution(16, "size=3 batch_normalize=1 activation=leaky") + "[shortcut]\nfrom=-2\n"
    (cfg := Path("m.cfg")).write_text(
        "[net]\nwidth=256\nheight=256\n"
        + convolution(16, "size=9 stride=8 batch_normalize=1 activation=leaky")
        + block * (layers // 2 - 2)
        + convolution(classes + 5, "activation=linear")
        + f"[yolo]\nclasses={classes}\nanchors=32,32\n"
    )
    write_weights(cfg.with_suffix(".weights"), random_weights(read_cfg(cfg)))


def write_crowded_image(objects: int) -> None:
    """Write an image and a model for it, sized so that half of their cells hold an object."""
    from benchmarks.crowds import write_cell_finder, write_crowd

    cells = math.ceil(math.sqrt(2 * objects))
    write_crowd(Path(), cells, objects)
    run(("export", write_cell_finder(Path(), cells), "-o", "m.onnx"))


def write_deep_network(layers: int) -> None:
    write_network(layers, 80)


def write_wide_network(classes: int) -> None:
    write_network(20, classes)


def cases(model: Path, source: Path) -> dict[str, tuple[Callable[[int], None], int, Command]]:
    """Return each case's input writer, its usual size and its command, by the case's title."""
    bench = ("bench", model, "--data", "data.yaml", "--backend", "onnxruntime", "--seconds", 0)
    train = ("train", source, "--data", "data.yaml", "--epochs", 1, "-o", "run")
    return {
        "`detect --save`, images": (
            write_scenes,
            500,
            ("detect", model, "val", "--json", "--save", "o"),
        ),
        "`detect --save`, frames": (
            write_clip,
            1000,
            ("detect", model, "clip.mp4", "--json", "--save", "o"),
        ),
        "`verify`, images": (write_scenes, 100, ("verify", source, model, "val")),
        "`bench`, images": (write_scenes, 500, bench),
        "`detect`, objects in one image": (
            write_crowded_image,
            2000,
            ("detect", "m.onnx", "crowd.png", "--json"),
        ),
        "`bench`, objects in one image": (
            write_crowded_image,
            2000,
            ("bench", "m.onnx", "--data", "crowd.json", *bench[4:]),
        ),
        "`train`, images": (write_scenes, 200, train),
        "`export`, layers": (write_deep_network, 200, ("export", "m.cfg")),
        "`export`, classes": (write_wide_network, 1000, ("export", "m.cfg")),
    }


def run(command: Command) -> tuple[float, float]:
    """Run a command, and return its seconds, with Python's start-up, and its peak megabytes."""
    start, words = time.monotonic(), [sys.executable, "-m", "yolo_deploy", *map(str, command)]
    with Path("log").open("w") as log:
        child = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=log)
    _, child.returncode, usage = os.wait4(child.pid, 0)
    if child.returncode:
        sys.exit(Path("log").read_text())
    return time.monotonic() - start, usage.ru_maxrss / 1000


def measure(prepare: Callable[[int], None], size: int, command: Command) -> tuple[float, float]:
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        # Another process writes the input, since a child's peak memory starts at its parent's.
        with get_context("fork").Pool(1) as pool:
            pool.apply(prepare, (size,))
        return run(command)


def main() -> None:
    from yolo_deploy.sample import CHECKPOINT

    with TemporaryDirectory() as folder:
        os.chdir(folder)
        run(("export", CHECKPOINT, "-o", model := Path(folder, "m.onnx")))
        print("| Command, and what grows | Size | Seconds | Peak MB |\n|---|---|---|---|")
        for title, (prepare, size, command) in cases(model, CHECKPOINT).items():
            (seconds, memory), (longer, more) = (
                measure(prepare, n, command) for n in (size, 10 * size)
            )
            times, peaks = f"{seconds:.1f} → {longer:.1f}", f"{memory:,.0f} → {more:,.0f}"
            print(f"| {title} | {size:,} → {10 * size:,} | {times} | {peaks} |", flush=True)


if __name__ == "__main__":
    main()
