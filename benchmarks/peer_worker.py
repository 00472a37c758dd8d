"""Run one pipeline for peers.py or tasks.py, in its own process and Python environment.

The first argument is the job, in JSON. Each line of input is a JSON request, to detect objects in
some images or to time the pipeline, and gets one line of JSON in reply.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import cache
from itertools import cycle, islice
from typing import Any

import cv2
import numpy as np

Job = dict[str, Any]
Boxes = tuple[Any, Any, Any]
"""The boxes of one image: their corners in its pixels, their scores and their classes."""
Detect = Callable[[list[Any], float, float], list[Boxes]]
MAX_DET = 300


def ours(job: Job, batch: int) -> tuple[str, Detect]:
    import yolo_deploy as yd

    detector = yd.Detector(job["file"], backend=job["backend"], batch=batch)

    def detect(images: list[Any], confidence: float, iou: float) -> list[Boxes]:
        found = detector(images, confidence=confidence, iou=iou, max_det=MAX_DET)
        return [(one.xyxy, one.confidence, one.class_id) for one in found]

    return detector.runner.version, detect


def onnxruntime(job: Job) -> tuple[str, Detect]:
    import onnxruntime

    session = onnxruntime.InferenceSession(job["file"])
    network = _usual_pipeline(job, lambda blob: session.run(None, {"images": blob}))
    return f"ONNX Runtime {onnxruntime.__version__}", network


def openvino(job: Job) -> tuple[str, Detect]:
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # It sends telemetry.
    import openvino

    compiled = openvino.Core().compile_model(job["file"], "CPU")
    network = _usual_pipeline(job, lambda blob: compiled(blob).to_tuple())
    return f"OpenVINO {openvino.__version__.partition('-')[0]}", network


def opencv(job: Job) -> tuple[str, Detect]:
    version = f"OpenCV {cv2.__version__}"
    if not job["heads"]:
        net = cv2.dnn.readNet(job["file"])

        def forward(blob: Any) -> Any:
            net.setInput(blob)
            return [net.forward()]

        return version, _usual_pipeline(job, forward)
    model = cv2.dnn.DetectionModel(job["weights"], job["cfg"])
    model.setInputParams(1 / 255, (job["size"], job["size"]), swapRB=True)

    def detect_one(image: Any, confidence: float, iou: float) -> Boxes:
        classes, scores, boxes = model.detect(image, confidence, iou)
        return _corners(np.reshape(boxes, (-1, 4))), scores, classes

    return version, lambda images, *thresholds: [detect_one(image, *thresholds) for image in images]


def ultralytics(job: Job) -> tuple[str, Detect]:
    import ultralytics

    model = ultralytics.YOLO(job["file"], task=job.get("task", "detect"))

    def detect_one(image: Any, confidence: float, iou: float) -> Boxes:
        (result,) = model(image, conf=confidence, iou=iou, retina_masks=True, verbose=False)
        boxes = result.boxes if result.obb is None else result.obb
        return boxes.xyxy.numpy(), boxes.conf.numpy(), boxes.cls.numpy()

    version = f"Ultralytics {ultralytics.__version__}"
    return version, lambda images, *thresholds: [detect_one(image, *thresholds) for image in images]


def _usual_pipeline(job: Job, network: Callable[[Any], Any]) -> Detect:
    """Wrap a network in OpenCV's resize and NMS, and a NumPy decode that thresholds first."""
    size = job["size"]

    def detect_one(image: Any, confidence: float, iou: float) -> Boxes:
        scale, corner = np.array(image.shape[1::-1]) / size, np.zeros(2, int)
        if not job["heads"]:
            scale[:] = scale.max()
            image = cv2.resize(image, (image.shape[1::-1] / scale).round().astype(int).tolist())
            padding = size - np.array(image.shape[1::-1])
            (left, top), (right, bottom) = (corner := padding // 2), padding - corner
            image = cv2.copyMakeBorder(image, top, bottom, left, right, 0, value=[114] * 3)
        outputs = network(cv2.dnn.blobFromImage(image, 1 / 255, (size, size), swapRB=True))
        found = [
            _decode_darknet_head(*pair, size, confidence)
            for pair in zip(outputs, job["heads"], strict=False)
        ]
        columns = zip(*found or [_read_yolov8_output(outputs[0][0], confidence)], strict=True)
        joined: list[Any] = [*map(np.concatenate, columns)]
        boxes, scores, classes = joined
        boxes = (boxes - [*corner, 0, 0]) * np.tile(scale, 2)
        kept = [*cv2.dnn.NMSBoxesBatched(boxes, scores, classes, confidence, iou)][:MAX_DET]
        return _corners(boxes[kept]), scores[kept], classes[kept]

    return lambda images, *thresholds: [detect_one(image, *thresholds) for image in images]


def _decode_darknet_head(raw: Any, head: dict[str, Any], size: int, confidence: float) -> Boxes:
    """Decode a Darknet head into boxes as left, top, width and height."""
    planes = raw.reshape(len(head["anchors"]), -1, *raw.shape[2:])
    anchor, row, column = np.nonzero(planes[:, 4] > np.log(confidence / (1 - confidence)))
    values = planes[anchor, :, row, column]
    sigmoids, scale = 1 / (1 + np.exp(-values)), head["scale_xy"]
    cell = np.stack([column, row], 1) + sigmoids[:, :2] * scale - (scale - 1) / 2
    sides = np.exp(values[:, 2:4]) * np.array(head["anchors"])[anchor]
    boxes = np.hstack([cell * size / head["grid_width"] - sides / 2, sides])
    scores = sigmoids[:, 4:5] * sigmoids[:, 5:]
    box, class_id = np.nonzero(scores > confidence)
    return boxes[box], scores[box, class_id], class_id


def _read_yolov8_output(output: Any, confidence: float) -> Boxes:
    """Read YOLOv8's output, which is already decoded, as left, top, width and height."""
    rows = output[:, output[4:].max(0) > confidence].T
    boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
    return boxes, rows[:, 4:].max(1), rows[:, 4:].argmax(1)


def _corners(boxes: Any) -> Any:
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def main() -> None:
    job, answers = json.loads(sys.argv[1]), sys.stdout
    sys.stdout = sys.stderr  # Some peers print, which would corrupt the replies.
    peers = {peer.__name__: peer for peer in (onnxruntime, openvino, opencv, ultralytics)}

    @cache
    def opened(batch: int) -> tuple[str, Detect]:
        if job["pipeline"] == "ours":
            return ours(job, batch)
        return opened(1) if batch > 1 else peers[job["pipeline"]](job)

    @cache
    def frames(width: int, height: int, batch: int) -> Any:
        images = [
            cv2.resize(np.asarray(cv2.imread(path)), (width, height)) for path in job["frames"]
        ]
        endless = cycle(images)
        batches = cycle([list(islice(endless, batch)) for _ in images])
        opened(batch)[1](images[: min(batch, 2)], 0.25, 0.45)
        return batches

    for request in map(json.loads, sys.stdin):
        (version, detect), thresholds = opened(request.get("batch", 1)), request["thresholds"]
        answer: dict[str, Any] = {"version": version}
        if "images" in request:
            found = (detect([cv2.imread(path)], *thresholds)[0] for path in request["images"])
            answer["detections"] = [[np.asarray(part).tolist() for part in one] for one in found]
        else:
            batches = frames(*request["frame"], request["batch"])
            times = answer["times"] = []
            while sum(times) < request.get("seconds", 0) or len(times) < request.get("calls", 0):
                images, start = next(batches), time.perf_counter()
                detect(images, *thresholds)
                times.append(time.perf_counter() - start)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
