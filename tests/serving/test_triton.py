"""The Triton package, in a real Triton server."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest

import yolo_deploy as yd
from tests.support import triton
from tests.support.boxes import assert_same_boxes, output_rows, rows_of
from tests.support.packages import AWKWARD, shapes_of, with_spec
from yolo_deploy.backends.tensorrt.description import pack_labels
from yolo_deploy.core.spec import BOX_OUTPUTS
from yolo_deploy.io.images.synthetic import generated_scene
from yolo_deploy.serving.packager import package

pytestmark = triton.needs_server

LABELS = (AWKWARD, "dog", "")


@pytest.fixture(scope="module")
def artifact(small, tmp_path_factory):
    path = tmp_path_factory.mktemp("artifact") / "m.onnx"
    return with_spec(small(), path, labels=LABELS, fit="letterbox")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    paths = [folder / f"{seed}.{'png' if seed % 2 else 'jpg'}" for seed in range(8)]
    for seed, path in enumerate(paths):
        cv2.imwrite(str(path), generated_scene(90 + 31 * seed, 260 - 23 * seed, seed))
    return paths


@pytest.fixture
def without_nms(artifact, tmp_path):
    return with_spec(artifact, tmp_path / "without_nms.onnx", nms=False)


@pytest.fixture
def port(artifact, without_nms, tmp_path):
    """Serve `direct` from cpu/, and `front` from gpu/ with ONNX Runtime in the engine's place.

    The server also has `no_nms`, which is served as `front` is.
    """
    direct, others = tmp_path / AWKWARD, tmp_path / "others"
    package(artifact, "triton", name="direct", confidence=0.125, output=direct)
    for model, name in ((artifact, "front"), (without_nms, "no_nms")):
        triton.add_gpu_models(others, model, name, confidence=0.125)
    with triton.serving(direct, tmp_path, f"--model-repository={others}") as port:
        yield port


def test_a_real_server(port, artifact, without_nms, photos, run):
    """This is one test, because each worker would spend seconds starting a server of its own."""
    with yd.Detector(artifact, confidence=0.125) as detector:
        for model in ("direct", "front"):
            check_eight_clients(port, model, detector, photos)
            check_a_request_of_several(port, model, detector, photos)
    check_the_client(port, artifact, photos, run)
    check_a_model_without_nms(port, without_nms, photos[0])


def check_a_model_without_nms(port, artifact, photo):
    status, outputs = triton.infer(port, "no_nms", [photo.read_bytes()], confidence=[0.1875])
    assert status == 200, outputs
    (rows,) = output_rows([outputs[name] for name in BOX_OUTPUTS])
    expected = rows_of(yd.Detector(artifact)(photo, confidence=0.1875))
    assert len(expected)
    assert_same_boxes(rows, expected, score=1e-4)
    status, error = triton.infer(port, "no_nms", [photo.read_bytes()], iou=[0.5])
    assert status == 400 and "iou" in error


def check_eight_clients(port, model, detector, photos):
    """Each client has its own image and thresholds, and sends bad requests among good ones."""
    choices = [{}, {"confidence": 0.1875}, {"iou": 0.125, "agnostic": 1}, {}] * 2
    expected = [rows_of(detector(p, **chosen)) for p, chosen in zip(photos, choices, strict=True)]
    assert all(map(len, expected))
    for index in (1, 2):
        assert len(expected[index]) != len(detector(photos[index]))

    def client(index):
        image, given = photos[index].read_bytes(), {k: [v] for k, v in choices[index].items()}
        for turn in range(6):
            if (turn + index) % 3 == 0:
                status, error = triton.infer(port, model, [image[: turn * 20]], **given)
                assert status == 400 and "image 0 of the request is damaged" in error
            status, outputs = triton.infer(port, model, [image], **given)
            assert status == 200, outputs
            (rows,) = output_rows([outputs[name] for name in BOX_OUTPUTS])
            assert_same_boxes(rows, expected[index], score=1e-4)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(client, range(8)))
    (statistics,) = triton.call(port, "GET", f"/v2/models/{model}/stats")[1]["model_stats"]
    assert max(batch["batch_size"] for batch in statistics["batch_stats"]) > 1


def check_a_request_of_several(port, model, detector, photos):
    images, confidences = [path.read_bytes() for path in photos[:3]], [0.25, 1.0, 0.1875]
    _, outputs = triton.infer(port, model, images, confidence=confidences)
    for index, rows in enumerate(output_rows([outputs[name] for name in BOX_OUTPUTS])):
        found = detector(photos[index], confidence=confidences[index])
        assert_same_boxes(rows, rows_of(found), score=1e-4)
        labels = outputs["det_labels"][index, : len(rows)]
        assert labels.tolist() == [LABELS[int(class_id)] for class_id in rows[:, 5]]
    assert outputs["image_size"].tolist() == [[90, 260], [121, 237], [152, 214]]
    assert outputs["truncated"].tolist() == [[False]] * 3
    assert set(outputs) == {*BOX_OUTPUTS, "det_labels", "image_size", "truncated"}

    status, error = triton.infer(port, model, images[:1], iou=[1.5])
    assert status == 400 and "between 0 and 1" in error
    huge = cv2.imencode(".png", np.zeros((8193, 8192), np.uint8))[1].tobytes()
    status, error = triton.infer(port, model, [images[0], huge])
    assert status == 400 and "image 1" in error


def check_the_client(port, artifact, photos, run):
    def client(*arguments):
        command = [triton.PYTHON, Path(AWKWARD, "client.py"), "direct", *arguments]
        return subprocess.run([*command, f"--url=127.0.0.1:{port}"], capture_output=True, text=True)

    served = client(*photos[:4], __file__, *photos[4:], "--conf", "0.1875")
    assert served.returncode == 1 and served.stderr.count("error:") == 1, served.stderr
    own = run("detect", artifact, *photos, "--conf", "0.1875", "--json").out
    for lines in zip(served.stdout.splitlines(), own.splitlines(), strict=True):
        answers = [json.loads(line) for line in lines]
        boxes = [answer.pop("detections") for answer in answers]
        assert answers[0] == answers[1]
        assert all(box["label"] == LABELS[box["class_id"]] for box in boxes[0])
        rows = ([[*b["xyxy"], b["confidence"], b["class_id"]] for b in side] for side in boxes)
        assert_same_boxes(*rows, pixels=0.02, score=1e-4)
    assert json.loads(client(photos[0], "--conf", "1").stdout)["detections"] == []


@pytest.mark.parametrize("nms", [True, False])
def test_the_configs_parse_and_name_every_tensor_of_the_engine(run, small, nms):
    """Triton refuses an engine that has a tensor which its config leaves out."""
    labels = tuple(letter * 256 for letter in "😀😁😂😃")
    artifact = with_spec(small(classes=4), "m.onnx", labels=labels, nms=nms)
    run("package", artifact, "--triton", "--batch", 5)
    cpu, front, engine = triton.parse_configs(sorted(Path("m-triton").glob("*/*/config.pbtxt")))
    assert (cpu["input"], cpu["output"]) == (front["input"], front["output"])
    assert all(c["maxBatchSize"] == 5 and "dynamicBatching" in c for c in (cpu, front, engine))
    assert front["parameters"]["engine"]["stringValue"] == engine["name"]
    assert engine["backend"] == "tensorrt"

    graph = onnx.load("m-triton/tensorrt.onnx").graph
    kinds = {onnx.TensorProto.FLOAT: "TYPE_FP32", onnx.TensorProto.INT32: "TYPE_INT32"}
    for role, values in (("input", graph.input), ("output", graph.output)):
        declared = {tensor["name"]: tensor["dataType"] for tensor in engine[role]}
        assert declared == {v.name: kinds[v.type.tensor_type.elem_type] for v in values}
    dims = {t["name"]: list(map(int, t["dims"])) for t in engine["input"] + engine["output"]}
    assert dims == shapes_of([*graph.input, *graph.output]) | {"labels": [len(pack_labels(labels))]}
