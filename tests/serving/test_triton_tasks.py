"""Every task in a real Triton server, through both repositories and the package's client."""

import json
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pycocotools.mask
import pytest

import yolo_deploy as yd
from tests.support import triton
from tests.support.packages import with_spec
from yolo_deploy.io.images.synthetic import generated_scene

pytestmark = triton.needs_server

BOX_NAMES = {"num_dets", "det_boxes", "det_scores", "det_classes", "det_labels", "truncated"}
# The outputs that each model has beside those. "pose26" predicts no score for its keypoints.
EXTRA_NAMES = {
    "segment": {"det_masks"},
    "pose26": {"det_keypoints"},
    "obb": {"det_xywhr"},
    "detr": set(),
}
CONFIDENCE = 0.3125


@pytest.fixture
def photos(tmp_path):
    paths = [tmp_path / f"{seed}.png" for seed in range(3)]
    for seed, path in enumerate(paths):
        cv2.imwrite(str(path), generated_scene(90 + 101 * seed, 260 - 63 * seed, seed))
    return paths


@pytest.fixture
def artifacts(small, exported, tmp_path):
    classifier = with_spec(small("classifier"), tmp_path / "c.onnx", fit="antialiased-crop")
    return {"classifier": classifier} | {name: exported(name) for name in EXTRA_NAMES}


@pytest.fixture
def port(artifacts, tmp_path):
    """Serve each model as NAME-cpu from its cpu/ repository, and as NAME-gpu from its gpu/."""
    for name, artifact in artifacts.items():
        written = yd.package(artifact, "triton", name=f"{name}-cpu", output=tmp_path / name)
        shutil.copytree(Path(written, "cpu"), tmp_path / "others", dirs_exist_ok=True)
        triton.add_gpu_models(tmp_path / "others", artifact, f"{name}-gpu")
    shutil.rmtree(tmp_path / "others/segment-cpu")
    others = f"--model-repository={tmp_path / 'others'}"
    with triton.serving(tmp_path / "segment", tmp_path, others) as port:
        yield port


def test_every_task_in_a_real_server(port, artifacts, photos, run):
    """This is one test, because each worker would spend seconds starting a server of its own."""
    for name, artifact in artifacts.items():
        for model in (f"{name}-cpu", f"{name}-gpu"):
            check = check_boxes if name in EXTRA_NAMES else check_classes
            check(port, model, artifact, photos)
        command = ["detect", "--conf", str(CONFIDENCE)] if name in EXTRA_NAMES else ["classify"]
        client = [triton.PYTHON, "segment/client.py", f"{name}-cpu", f"--url=127.0.0.1:{port}"]
        served = subprocess.check_output([*client, *photos, *command[1:]], text=True)
        own = run(*command, artifact, *photos, "--json").out
        assert_same_json(*([*map(json.loads, text.splitlines())] for text in (served, own)))


def check_boxes(port, model, artifact, photos):
    """The second image of the request has no boxes, and the others have different numbers."""
    images, confidences = [path.read_bytes() for path in photos], [CONFIDENCE, 1.0, CONFIDENCE]
    status, outputs = triton.infer(port, model, images, confidence=confidences)
    assert status == 200, outputs
    assert set(outputs) == {"image_size", *BOX_NAMES, *EXTRA_NAMES[model[:-4]]}
    detector = yd.Detector(artifact)
    for index, confidence in enumerate(confidences):
        found = detector(photos[index], confidence=confidence)
        assert outputs["num_dets"][index] == len(found) and bool(found) == (confidence < 1)
        for name, expected in (
            ("det_boxes", found.xyxy),
            ("det_scores", found.confidence),
            ("det_classes", found.class_id),
            ("det_keypoints", found.keypoints),
            ("det_xywhr", found.xywhr),
        ):
            if expected is not None:
                used, padding = np.split(outputs[name][index], [len(found)])
                np.testing.assert_allclose(used, expected, rtol=1e-4, atol=2e-3)
                assert not padding.any()
        if found.mask is not None:
            size = outputs["image_size"][index, ::-1].tolist()
            used, padding = np.split(outputs["det_masks"][index], [len(found)])
            assert set(padding) <= {""}
            for row, counts in enumerate(used.tolist()):
                assert_same_mask({"size": size, "counts": counts}, found.mask.rle(row))
    status, outputs = triton.infer(port, model, images[:1], confidence=[1.0])
    assert status == 200 and not any(outputs[name].size for name in EXTRA_NAMES[model[:-4]])


def check_classes(port, model, artifact, photos):
    images = [path.read_bytes() for path in photos]
    status, outputs = triton.infer(port, model, images)
    assert status == 200, outputs
    for index, result in enumerate(yd.Classifier(artifact)(photos)):
        # The server's image libraries are other releases, which round a few pixels differently.
        np.testing.assert_allclose(outputs["probabilities"][index], result.probabilities, atol=1e-3)
        assert outputs["top_classes"][index].tolist() == result.top().tolist()
        assert outputs["top_labels"][index, 0] == result.label
    status, error = triton.infer(port, model, images[:1], confidence=[0.5])
    assert status == 400 and "confidence" in error


def assert_same_mask(found, expected):
    """The server has OpenCV 4, whose coarser interpolation moves a few pixels of an edge."""
    assert found["size"] == expected["size"]
    areas = [int(pycocotools.mask.area(rle)) for rle in (found, expected)]
    shared = int(pycocotools.mask.area(pycocotools.mask.merge([found, expected], intersect=True)))
    assert shared and sum(areas) - 2 * shared <= 5 + 0.1 * areas[1]


def assert_same_json(found, expected):
    if isinstance(expected, dict) and "counts" in expected:
        assert_same_mask(found, expected)
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_same_json([*found.values()], [*expected.values()])
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same_json(*pair)
    else:
        assert found == pytest.approx(expected, abs=0.011)
