"""Send images to a model from `yolo-deploy package --triton`, and print what `detect --json` does.

    pip install "tritonclient[http]"
    python examples/triton_client.py yolov4 dog.jpg street.jpg --conf 0.5

The client needs neither yolo-deploy nor any of the model's settings.
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException


def tensor(name: str, value: object, kind: str, dtype: type) -> triton.InferInput:
    """A batch of one. The server gathers the requests of all its clients into larger batches."""
    return triton.InferInput(name, [1, 1], kind).set_data_from_numpy(np.array([[value]], dtype))


def detect(url: str, model: str, path: Path, thresholds: dict[str, float]) -> dict[str, object]:
    inputs = [tensor("image", path.read_bytes(), "BYTES", object)]
    inputs += [tensor(name, value, "FP32", np.float32) for name, value in thresholds.items()]
    with triton.InferenceServerClient(url) as client:  # A client belongs to one thread.
        result = client.infer(model, inputs)
    names = ("image_size", "det_boxes", "det_scores", "det_classes", "det_labels")
    (width, height), *columns = (result.as_numpy(name)[0].tolist() for name in names)
    detections = [
        {
            "xyxy": [round(side, 2) for side in box],
            "confidence": round(score, 5),
            "class_id": class_id,
            "label": label.decode(),
        }
        for box, score, class_id, label in zip(*columns, strict=True)
    ]
    size = {"width": width, "height": height}
    return {"source": str(path), "frame": 0, **size, "detections": detections}


def main() -> int:
    parser = argparse.ArgumentParser(description="Find the objects in images through Triton.")
    parser.add_argument("model")
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--url", default="127.0.0.1:8000", help="the server's HTTP address")
    parser.add_argument("--clients", type=int, default=8, help="requests to have under way")
    parser.add_argument("--conf", type=float)
    parser.add_argument("--iou", type=float)
    parser.add_argument("--agnostic", action=argparse.BooleanOptionalAction)
    args = parser.parse_args()
    given = {"confidence": args.conf, "iou": args.iou, "agnostic": args.agnostic}
    thresholds = {name: value for name, value in given.items() if value is not None}

    status = 0
    with ThreadPoolExecutor(max(args.clients, 1)) as pool:
        calls = [pool.submit(detect, args.url, args.model, p, thresholds) for p in args.images]
        for path, call in zip(args.images, calls, strict=True):
            try:
                print(json.dumps(call.result()))
            except ConnectionError as error:
                print(f"error: {path}: {args.url}: {error}. Is Triton running?", file=sys.stderr)
                status = 1
            except (InferenceServerException, OSError) as error:
                print(f"error: {path}: {error}", file=sys.stderr)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
