"""Masks, rotated boxes and DETRs in a DeepStream package, and the tasks that it refuses."""

import os
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest

import yolo_deploy as yd
from tests.support.deepstream import compile_parser, read_config
from yolo_deploy.core.results import rotated_corners
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.synthetic import generated_scene

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")

SCALE = 4
FRAME = generated_scene(96 * SCALE, 64 * SCALE)  # It has the input's shape, so it is not padded.
CONFIDENCE = 0.3125


def parser_and_outputs(artifact, folder):
    """Return the package's parser, what its engine's graph gives, and what a Detector finds."""
    yd.package(artifact, "deepstream", plugins=False, confidence=CONFIDENCE, output=folder)
    detector = yd.Detector(artifact, confidence=CONFIDENCE)
    session = onnxruntime.InferenceSession(folder / "tensorrt.onnx")
    arrays = session.run(None, {"images": preprocess([FRAME], detector.spec)})
    outputs = {output.name: x[0] for output, x in zip(session.get_outputs(), arrays, strict=True)}
    expected = detector(FRAME)
    assert len(expected) > 3
    return compile_parser(folder), outputs, expected


def assert_same_objects(found, expected):
    rows = np.array(found.rows)
    np.testing.assert_allclose(rows[:, 4], expected.confidence, atol=1e-4)
    np.testing.assert_array_equal(rows[:, 5], expected.class_id)
    if expected.xywhr is None:
        corners = np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]])
        np.testing.assert_allclose(corners * SCALE, expected.xyxy, atol=0.01)


@needs_compiler
def test_masks_stretched_over_their_boxes_are_the_detectors(exported, tmp_path):
    parse, outputs, expected = parser_and_outputs(exported("segment"), tmp_path)
    config = read_config(tmp_path)
    assert (config["network-type"], config["output-instance-mask"]) == ("3", "1")
    assert "display-mask=1" in (tmp_path / "run.sh").read_text()
    assert_same_objects(found := parse(outputs), expected)
    wrong = 0
    for row, grid, mask, crop in zip(
        found.rows, found.masks, expected.mask, expected.mask.crops, strict=True
    ):
        assert grid.shape == tuple(np.ceil(row[3:1:-1]))
        step = np.divide(grid.shape[::-1], row[2:4])
        to_grid = np.column_stack([np.diag(step / SCALE), (0.5 / SCALE - np.array(row[:2])) * step])
        to_grid[:, 2] -= 0.5
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        frame = cv2.warpAffine(grid, to_grid, mask.shape[::-1], None, flags, cv2.BORDER_REPLICATE)
        left, top = np.ceil(np.multiply(row[:2], SCALE)).astype(int)
        inside = frame[top:, left:][: len(crop), : crop.shape[1]]
        wrong += ((inside > float(config["segmentation-threshold"])) != crop).sum()
    covered = sum(crop.size for crop in expected.mask.crops)
    assert 0.1 * covered < expected.mask.area.sum() < 0.9 * covered and wrong < 0.005 * covered

    # nvinfer would leak the masks of the objects that it filters, so the parser has to.
    unwanted = expected.class_id[0]
    thresholds = np.where(np.arange(3) == unwanted, 1, CONFIDENCE)
    kept = [row for row in found.rows if row[5] != unwanted]
    assert parse(outputs, thresholds).rows == kept
    empty = {"prototypes": -np.ones_like(outputs["prototypes"])}
    empty["det_coefficients"] = np.ones_like(outputs["det_coefficients"])
    assert parse(outputs | empty).rows == []

    odd = [[-1e30, -9, 1e30, 99], [95.9, 63.9, 200, 200], [50, 50, 40, 60], [np.nan, 0, 9, 9]]
    outputs["det_boxes"][:4], outputs["num_dets"][0] = odd, 4
    found = parse(outputs | empty | {"prototypes": -empty["prototypes"]})
    assert [mask.shape for mask in found.masks] == [(64, 96), (1, 1)]
    del outputs["prototypes"]
    assert (failed := parse(outputs)).status == 1 and "no output prototypes" in failed.err


@needs_compiler
def test_rotated_boxes_keep_their_corners_and_turn_least(exported, tmp_path):
    parse, outputs, expected = parser_and_outputs(exported("obb"), tmp_path)
    assert_same_objects(parse(outputs), expected)
    boxes = outputs["det_xywhr"][: len(expected)]
    boxes[:, 4] = np.linspace(-4, 7, len(boxes))
    rows = np.array((found := parse(outputs)).rows)
    xywhr = np.column_stack([rows[:, :2] + rows[:, 2:4] / 2, rows[:, 2:4], found.angles])
    assert np.abs(found.angles).max() <= np.pi / 4
    distances = rotated_corners(xywhr)[:, :, None] - rotated_corners(boxes)[:, None]
    assert np.linalg.norm(distances, axis=3).min(1).max() < 1e-3


def test_rotated_boxes_need_a_deepstream_that_has_their_angle(run, exported):
    assert "DeepStream 9.0 or later" in run("package", exported("obb"), "--deepstream").err
    Path("old/sources/includes").mkdir(parents=True)
    Path("old/sources/includes/nvdsinfer.h").write_text("")
    Path("old/bin").mkdir()
    Path("old/bin/trtexec").touch(0o755)
    roots = dict.fromkeys(["DEEPSTREAM_ROOT", "TENSORRT_ROOT"], str(Path("old").absolute()))
    built = subprocess.run("m-deepstream/build.sh", env=os.environ | roots, capture_output=True)
    assert built.returncode == 1 and b"rotated boxes need DeepStream 9.0" in built.stderr


@needs_compiler
def test_a_detr_gives_plain_boxes(exported, tmp_path):
    parse, outputs, expected = parser_and_outputs(exported("detr"), tmp_path)
    assert_same_objects(parse(outputs), expected)


def test_keypoints_and_classifiers_are_refused_by_name(run, exported, small):
    for artifact, cause in (
        (exported("pose26"), "is a pose model, and DeepStream's object metadata has no place for"),
        (small("classifier"), "is a classifier, and DeepStream cannot crop"),
    ):
        result = run("package", artifact, "--deepstream", "-o", "out")
        assert result.status == 1 and cause in result.err and "with --triton" in result.err
        assert not Path("out").exists()
