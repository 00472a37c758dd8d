"""The GPU time of decode and NMS together, on FP16 heads with the shapes of YOLOv4-608."""

from functools import partial

import numpy as np

from yolo_deploy.bench.timing import measure
from yolo_deploy.darknet.architectures import yolov4
from yolo_deploy.darknet.model import describe
from yolo_deploy.gpu import kernels
from yolo_deploy.gpu.device import open_device
from yolo_deploy.gpu.parameters import CANDIDATES
from yolo_deploy.gpu.stream import Stream
from yolo_deploy.graph.topology import Array
from yolo_deploy.spec import ModelSpec

REPEATS = 20  # In one graph, so that the launch and the wait count for little.


def put(stream: Stream, array: Array) -> int:
    mirror = stream.mirror(array.nbytes)
    mirror.host[:] = array.ravel().view(np.uint8)
    stream.upload(mirror, array.nbytes)
    return mirror.device


def time_tail(stream: Stream, spec: ModelSpec, batch: int, threshold: float) -> str:
    random, heads = np.random.default_rng(0), []
    for head in spec.heads:
        values = random.normal(0, 1, (batch, 3, 5 + len(spec.labels), head.cells))
        # About as many candidates at each threshold as a trained model gives on a busy picture.
        values[:, :, 4] = 3 * values[:, :, 4] - 11
        values[:, :, 5:] = 3 * values[:, :, 5:] - 6
        heads.append((put(stream, values.astype(np.float16)), True))
    confidence, iou, agnostic = (
        put(stream, np.full(batch, value, np.float32)) for value in (threshold, 0.45, 0)
    )
    workspace = stream.allocate(kernels.decode_workspace_bytes(batch))
    mirrors = [*map(stream.mirror, kernels.box_table_bytes(batch, CANDIDATES))]
    found = [mirror.device for mirror in mirrors]
    kept = [*map(stream.allocate, kernels.box_table_bytes(batch, spec.max_detections))]
    decode, nms = kernels.DecodeSettings.of(spec), kernels.NmsSettings.of(spec)

    def enqueue(repeats: int) -> None:
        for _ in range(repeats):
            kernels.enqueue_decode(
                stream.launch, decode, batch, heads, confidence, workspace, found
            )
            kernels.enqueue_nms(stream.launch, nms, batch, [*found, iou, agnostic], kept)

    enqueue(1)
    stream.download(mirrors[0], 4 * batch)
    graph = stream.capture(partial(enqueue, REPEATS))

    def run() -> None:
        graph.replay()
        stream.synchronize()

    microseconds = 1000 * measure(run, seconds=0.5).p50 / REPEATS
    return (
        f"batch {batch}, confidence {threshold}, {mirrors[0].host.view(np.int32).mean():.0f} "
        f"candidates an image: {microseconds:.1f} us a batch, {microseconds / batch:.1f} an image"
    )


def main() -> None:
    stream = Stream(open_device(0))
    with stream.current():
        for batch in (1, 8):
            for threshold in (0.25, 0.005):
                print(time_tail(stream, describe(yolov4()), batch, threshold), flush=True)


if __name__ == "__main__":
    main()
