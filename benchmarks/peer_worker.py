"""One runner of cpu_peers.py in a process of its own. Each line of input asks for one turn."""

import json
import sys
import time
from collections.abc import Callable, Sized
from typing import Any

import cv2
import numpy as np

IOU = 0.45
TURN_SECONDS = 0.4
Runner = tuple[str, Callable[[Any], Sized]]


def ours(job: dict[str, Any], file: str = "ours") -> Runner:
    import yolo_deploy as yd

    detector = yd.Detector(job[file], confidence=job["confidence"], iou=IOU)
    return f"yolo-deploy {detector.spec.precision} ({detector.backend.version})", detector


def plain(job: dict[str, Any]) -> Runner:
    """ONNX Runtime's defaults, a NumPy decode that tests objectness first, and OpenCV's NMS."""
    import onnxruntime

    session, size = onnxruntime.InferenceSession(job["plain"]), job["size"]
    confidence = job["confidence"]

    def decode(raw: Any, head: dict[str, Any]) -> tuple[Any, Any, Any]:
        planes = raw.reshape(len(head["anchors"]), -1, *raw.shape[2:])
        anchor, row, column = np.nonzero(planes[:, 4] > np.log(confidence / (1 - confidence)))
        values = planes[anchor, :, row, column]
        chances, scale = 1 / (1 + np.exp(-values)), head["scale_xy"]
        cell = np.stack([column, row], 1) + chances[:, :2] * scale - (scale - 1) / 2
        sides = np.exp(values[:, 2:4]) * np.array(head["anchors"])[anchor]
        boxes = np.hstack([cell * size / head["grid_width"] - sides / 2, sides]) / size
        scores = chances[:, 4:5] * chances[:, 5:]
        box, class_id = np.nonzero(scores > confidence)
        return boxes[box], scores[box, class_id], class_id

    def detect(image: Any) -> Any:
        blob = cv2.dnn.blobFromImage(image, 1 / 255, (size, size), swapRB=True)
        found = map(decode, session.run(None, {"images": blob}), job["heads"])
        columns: list[Any] = [np.concatenate(parts) for parts in zip(*found, strict=True)]
        boxes, scores, classes = columns
        boxes *= image.shape[1::-1] * 2
        return boxes[list(cv2.dnn.NMSBoxesBatched(boxes, scores, classes, confidence, IOU))]

    return f"plain export in ONNX Runtime {onnxruntime.__version__}", detect


def opencv(job: dict[str, Any]) -> Runner:
    model = cv2.dnn.DetectionModel(job["weights"], job["cfg"])
    model.setInputParams(1 / 255, (job["size"], job["size"]), swapRB=True)
    return f"OpenCV DNN {cv2.__version__}", lambda im: model.detect(im, job["confidence"], IOU)[2]


def main() -> None:
    job = json.loads(sys.argv[2])
    peers = {"plain": plain, "opencv": opencv}
    runner = sys.argv[1]
    name, detect = peers[runner](job) if runner in peers else ours(job, runner)
    image = cv2.imread(job["image"])
    for _ in sys.stdin:
        boxes = len(detect(image))  # Not timed: it brings this runner's weights back into cache.
        times: list[float] = []
        while sum(times) < TURN_SECONDS:
            start = time.perf_counter()
            detect(image)
            times.append(time.perf_counter() - start)
        print(json.dumps({"name": name, "times": times, "boxes": boxes}), flush=True)


if __name__ == "__main__":
    main()
