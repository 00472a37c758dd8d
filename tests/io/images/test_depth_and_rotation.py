"""Detection, calibration and evaluation all see an image upright and in 8 bits."""

import struct

import cv2
import numpy as np
import pytest

import yolo_deploy as yd
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.datasets import write_every_format
from yolo_deploy.compression.inputs import CalibrationInputs
from yolo_deploy.io.datasets import load_dataset
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.synthetic import generated_scene

SCENE = generated_scene(120, 80)


@pytest.fixture(scope="module")
def detector(small):
    with yd.Detector(small(), confidence=0.09) as detector:
        yield detector


DEEP = SCENE.astype(np.uint16) * 256 + 100


@pytest.fixture(params=["phone", "gray", "alpha", "16-bit"])
def photo(request, tmp_path):
    """An image file in an unusual form, and its upright 8-bit BGR pixels."""
    (tmp_path / "images").mkdir()
    if request.param == "phone":
        jpeg = cv2.imencode(".jpg", SCENE)[1]
        exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0)
        segment = b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif
        path = tmp_path / "images/photo.jpg"
        path.write_bytes(jpeg[:2].tobytes() + segment + jpeg[2:].tobytes())
        return path, np.rot90(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), -1).copy()
    gray = SCENE[..., 1]
    stored, plain = {
        "gray": (gray, np.dstack([gray] * 3)),
        "alpha": (np.dstack([SCENE, gray | 255]), SCENE),
        "16-bit": (DEEP, SCENE),
    }[request.param]
    cv2.imwrite(str(path := tmp_path / "images/photo.png"), stored)
    return path, plain


def test_a_16_bit_array_gives_its_high_bytes(detector):
    expected = detector(SCENE)
    assert len(expected)
    assert_same_boxes(rows_of(detector(DEEP)), rows_of(expected))


def test_detection_sees_a_file_upright_in_8_bits(detector, photo):
    found, expected = detector(photo)
    assert len(expected)
    assert_same_boxes(rows_of(found), rows_of(expected))


def test_calibration_sees_a_file_upright_in_8_bits(detector, photo, tmp_path):
    path, plain = photo
    seen = CalibrationInputs([path], detector.spec, tmp_path).load(0)
    np.testing.assert_array_equal(seen, preprocess([plain], detector.spec))


def objects_in(found):
    return [(c, *box) for c, box in zip(found.class_id.tolist(), found.xyxy.tolist(), strict=True)]


def test_evaluation_sees_a_file_upright_in_8_bits(detector, photo, tmp_path):
    pytest.importorskip("hotcoco")
    path, plain = photo
    labels = write_every_format(tmp_path, [path], [objects_in(detector(plain))], detector.labels)
    assert detector.evaluate(load_dataset(labels["yaml"]))["ap"] == pytest.approx(100)
