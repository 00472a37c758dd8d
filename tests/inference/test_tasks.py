"""Masks, keypoints and rotated boxes reach the user by every way of running a Detector."""

import json
import pickle
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask

import yolo_deploy as yd
from tests.support.modules import export_task_module
from tests.support.videos import read_video, write_video
from yolo_deploy.core.spec import task_of
from yolo_deploy.io.images.synthetic import generated_scene

FIELDS = {"segment": "mask", "pose": "keypoints", "obb": "xywhr"}
SCENE, NOTHING = generated_scene(200, 150), np.full((96, 160, 3), 128, np.uint8)
IMAGES = [SCENE, NOTHING, generated_scene(90, 161, seed=2), generated_scene(641, 200, seed=3)]


@pytest.fixture(scope="module", params=FIELDS)
def model(request, tmp_path_factory):
    return export_task_module(request.param, tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def detector(model):
    with yd.Detector(model, batch=2) as detector:
        yield detector


def assert_same(found, expected, task):
    assert [name for name in FIELDS.values() if getattr(found, name) is not None] == [FIELDS[task]]
    for name in ("xyxy", "confidence", FIELDS[task]):
        first, second = (np.asarray(getattr(x, name), float) for x in (found, expected))
        np.testing.assert_allclose(first, second, atol=0.01)


def test_lists_streams_and_pickles_give_what_single_calls_do(detector):
    expected = [*map(detector, IMAGES)]
    assert [bool(len(found)) for found in expected] == [True, False, True, True]
    for results in (
        detector(IMAGES),
        [frame.detections for frame in detector.stream(IMAGES)],
        pickle.loads(pickle.dumps(detector))(IMAGES),
        pickle.loads(pickle.dumps(expected)),
    ):
        for found, own in zip(results, expected, strict=True):
            assert_same(found, own, detector.spec.task)


def test_a_limit_keeps_the_best_objects_whole(detector):
    best = detector(SCENE, max_det=2)
    assert best.truncated and len(best)
    assert_same(best, detector(SCENE)[: len(best)], detector.spec.task)


def test_a_stream_runs_the_next_batch_while_results_are_made(detector, monkeypatch):
    task, batches, overlapped = task_of(detector.spec), threading.Semaphore(0), []
    infer, result = detector.runner.infer, task.result

    def wait_for_a_second_batch(*arguments):
        if not overlapped:
            overlapped.append(batches.acquire(timeout=20) and batches.acquire(timeout=20))
        return result(*arguments)

    monkeypatch.setattr(detector.runner, "infer", lambda *x: batches.release() or infer(*x))
    monkeypatch.setattr(type(task), "result", staticmethod(wait_for_a_second_batch))
    assert len([*detector.stream(IMAGES)]) == len(IMAGES)
    assert overlapped == [True]


def test_detect_prints_and_saves_a_folder(model, detector, run):
    Path("photos").mkdir()
    for index, image in enumerate(IMAGES):
        cv2.imwrite(f"photos/{index}.png", image)
    result = run("detect", model, "photos", "--json", "--save", "out", "--batch", 2)
    lines, field = [*map(json.loads, result.out.splitlines())], FIELDS[detector.spec.task]
    for index, (line, image) in enumerate(zip(lines, IMAGES, strict=True)):
        found = detector(image)
        for row, expected in zip(line["detections"], getattr(found, field), strict=True):
            if field == "mask":
                assert coco_mask.iou([row[field]], [encode(expected)], [0]).item() == 1
            else:
                np.testing.assert_allclose(row[field], expected, atol=0.01)
        assert np.array_equal(cv2.imread(f"out/photos/{index}.png"), yd.draw(image, found))


def encode(mask):
    return coco_mask.encode(np.asfortranarray(mask, np.uint8))


def test_the_table_has_a_column_for_what_the_task_adds(model, detector, run):
    cv2.imwrite("a.png", SCENE)
    cv2.imwrite("b.png", NOTHING)
    _, header, *rows, last = run("detect", model, "a.png", "b.png").out.splitlines()
    found = detector(SCENE)
    title, expected = {
        "segment": lambda: ("bottom  mask area", np.sum(found.mask, (1, 2))),
        "pose": lambda: ("bottom  keypoints", (found.keypoints[..., 2] > 0.5).sum(1)),
        "obb": lambda: ("height  degrees", np.degrees(found.xywhr[:, 4]).round()),
    }[detector.spec.task]()
    assert header.endswith(title) and last.endswith("no objects")
    assert [int(row.split()[-1]) for row in rows] == expected.tolist()


def test_detect_runs_and_saves_several_videos(model, detector, run, tmp_path):
    videos = [write_video(tmp_path / f"{count}.mp4", count) for count in (3, 5)]
    result = run("detect", model, *videos, "--json", "--save", "out")
    rows = [row for line in result.out.splitlines() for row in json.loads(line)["detections"]]
    assert rows and all(FIELDS[detector.spec.task] in row for row in rows)
    assert [len(read_video(f"out/{video.name}")[0]) for video in videos] == [3, 5]


def test_inspect_says_what_the_task_adds(model, detector, run):
    expected = {
        "segment": "masks       6 prototypes of 24x16",
        "pose": "keypoints   5, each with a score",
        "obb": "overlap by ProbIoU",
    }
    assert expected[detector.spec.task] in run("inspect", model).out
    assert json.loads(run("inspect", model, "--json").out)["spec"]["task"] == detector.spec.task


def test_supervision_gets_whole_masks_and_corners(detector, monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", SimpleNamespace(Detections=SimpleNamespace))
    theirs = (found := detector(SCENE)).to_supervision()
    assert np.shape(theirs.mask) == (() if found.mask is None else (len(found), 150, 200))
    if found.xywhr is not None:
        np.testing.assert_allclose(theirs.data["xyxyxyxy"].mean(1), found.xywhr[:, :2], atol=1e-3)
