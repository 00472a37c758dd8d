"""Time each decode and NMS kernel on a GPU, on trained models' FP16 heads for photographs."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from yolo_deploy.backends.cuda import kernels
from yolo_deploy.backends.cuda.device import open_device
from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.benchmarking.timing import measure
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import Head, ModelSpec, index_labels
from yolo_deploy.importers.loading import SourceOptions, load_source
from yolo_deploy.io.finding import images_under
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.reading import read_image

PHOTOS = 9
CONFIDENCES = (0.25, 0.005, 0.0)
SECONDS = 0.02

Launch = tuple[Any, ...]
"""The arguments of one call of `Stream.launch`, starting with the kernel's name."""


def upload(stream: Stream, array: Array) -> int:
    """Upload an array, and return its address on the GPU."""
    mirror = stream.allocate_host_device(array.nbytes)
    mirror.host[:] = array.ravel().view(np.uint8)
    stream.upload(mirror, array.nbytes)
    return mirror.device


def microseconds(stream: Stream, launches: Sequence[Launch], repeats: int) -> float:
    """Return the GPU time of a sequence of launches.

    They are repeated in one CUDA graph, so that its start and the wait count for little.
    """

    def enqueue() -> None:
        for launch in [*launches] * repeats:
            stream.launch(*launch)

    def run() -> None:
        graph.replay()
        stream.synchronize()

    graph = stream.capture(enqueue)
    try:
        return 1000 * measure(run, SECONDS).p50 / repeats
    finally:
        graph.destroy()


def describe_launches(stream: Stream, launches: Sequence[Launch], repeats: int) -> str:
    """Return each kernel's microseconds. It needs those before it, so this is what it adds."""
    cumulative = [microseconds(stream, launches[: n + 1], repeats) for n in range(len(launches))]
    parts = zip(launches, np.diff(cumulative, prepend=0), strict=True)
    return ", ".join(f"{launch[0][5:]} {time:.1f}" for launch, time in parts)


class RecordedBatch:
    """Uploads a batch of heads, runs decode and NMS once, and records the kernels' launches."""

    def __init__(
        self, stream: Stream, spec: ModelSpec, heads: list[Array], confidence: float
    ) -> None:
        size, self.launches = len(heads[0]), list[Launch]()
        inputs = [(upload(stream, head.astype(np.float16)), True) for head in heads]
        values = (confidence, spec.thresholds.iou, 0)
        confidence_input, *nms_inputs = (
            upload(stream, np.full(size, value, np.float32)) for value in values
        )
        workspace = stream.allocate(kernels.decode_workspace_bytes(size))
        counts, rows = stream.allocate_host_device(4 * size), kernels.candidate_rows(spec)
        decode, nms = kernels.DecodeSettings.of(spec), kernels.NmsSettings.of(spec)
        candidates = [
            counts.device,
            *map(stream.allocate, kernels.output_bytes(size, rows, box_values=nms.box_values)[1:]),
        ]
        kept = [
            *map(stream.allocate, kernels.output_bytes(size, spec.rows, box_values=nms.box_values))
        ]
        flags = stream.allocate(nms.workspace_bytes(size, rows))

        def record(*launch: Any) -> None:
            self.launches.append(launch)
            stream.launch(*launch)

        kernels.enqueue_decode(
            record, decode, size, inputs, confidence_input, workspace, candidates
        )
        kernels.enqueue_nms(record, nms, size, rows, [*candidates, *nms_inputs], kept, flags)
        stream.download(counts, 4 * size)
        stream.synchronize()
        self.candidates = int(counts.host.view(np.int32).mean())


def profile(spec: ModelSpec, photos: list[list[Array]], confidence: float, repeats: int) -> str:
    """Return a line with the kernels' times, given each photograph's heads."""
    stream = Stream(open_device(0))
    with stream.current():
        singles = [RecordedBatch(stream, spec, heads, confidence) for heads in photos]
        times = [microseconds(stream, single.launches, repeats) for single in singles]
        together = RecordedBatch(
            stream, spec, [*map(np.concatenate, zip(*photos, strict=True))], confidence
        )
        in_a_batch = microseconds(stream, together.launches, repeats) / len(photos)
        worst = singles[int(np.argmax(times))]
        parts = describe_launches(stream, worst.launches, repeats)
    stream.close()
    return (
        f"  confidence {confidence}: median {np.median(times):.1f} us, {in_a_batch:.1f} an image "
        f"in a batch of {len(photos)}; worst {max(times):.1f}, with {worst.candidates} candidates ("
        f"{parts})"
    )


def seeded_rotated_heads() -> tuple[ModelSpec, list[Array]]:
    """Return heads like YOLOv8-OBB's at 1024. Few boxes overlap, which is the slow case."""
    heads = tuple(Head("rotated", 1024 // s, 1024 // s, ((s, s),), bins=16) for s in (8, 16, 32))
    spec = ModelSpec("seeded", 1024, 1024, index_labels(15), heads, "obb", best_class=True)
    random = np.random.default_rng(0)
    raw = [random.normal(size=(1, 80, head.grid_height, head.grid_width)) for head in heads]
    for values in raw:
        values[:, :64:16] += 8
        values[:, 65:] = 1.5 * values[:, 65:] - 5.5
    return replace(spec, thresholds=replace(spec.thresholds, iou=0.7)), raw


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the test data, or the GPU kit's part of it")
    parser.add_argument("--repeats", type=int, default=50, help="of the kernels in each graph")
    parser.add_argument("--photos", type=int, default=PHOTOS)
    args = parser.parse_args()
    photos = [*map(read_image, images_under(args.data / "coco-val/images")[:PHOTOS])]
    tiles = np.array([cv2.resize(photo, (400, 400)) for photo in photos])
    mosaic: Any = tiles.reshape(3, 3, 400, 400, 3).swapaxes(1, 2).reshape(1200, 1200, 3)
    for model, size, images in (
        ("yolov4-tiny.cfg", None, photos[: args.photos]),
        ("yolov8n.onnx", None, photos[: args.photos]),
        # A crowded scene, with about as many boxes as YOLOv4 predicts at 608.
        ("yolov4-tiny.cfg", 1216, [mosaic]),
    ):
        source = load_source(args.data / "models" / model, SourceOptions(size=size))
        heads = [source.heads(preprocess([image], source.spec)) for image in images]
        print(f"{model} at {source.spec.width}, {source.spec.predictions:,} boxes:", flush=True)
        for confidence in CONFIDENCES:
            repeats = args.repeats if confidence else 1
            print(profile(source.spec, heads, confidence, repeats), flush=True)
    spec, raw = seeded_rotated_heads()
    print(f"Seeded rotated heads at {spec.width}, {spec.predictions:,} boxes:", flush=True)
    for confidence in (0.25, 0.1, 0.005):
        print(profile(spec, [raw], confidence, args.repeats), flush=True)


if __name__ == "__main__":
    main()
