"""The C++ library gives Python's masks, keypoints, rotated boxes and classes."""

from dataclasses import asdict, replace

import cv2
import pytest

import yolo_deploy as yd
from tests.support.cpp import (
    RELEASE,
    SANITIZED,
    TASK_SPECS,
    assert_same_classes,
    assert_same_lines,
    call,
    described_as,
    detect,
    make,
    python_lines,
    write_photos,
    write_random_model,
)
from tests.support.marks import long
from yolo_deploy.importers.families import with_keypoints, with_masks
from yolo_deploy.io.images.synthetic import generated_scene

SEGMENT, POSE = TASK_SPECS["segment"], TASK_SPECS["pose"]


@pytest.fixture(autouse=True)
def built():
    make("cpp-sanitized")


@pytest.fixture
def photos(tmp_path):
    """The sizes make the padding a whole number of 4, 2 and 1 pixels, and enlarge and shrink."""
    folder = write_photos(tmp_path / "photos")
    for width, height in [(160, 96), (156, 96), (7, 5), (1, 1), (900, 3)]:
        image = cv2.resize(generated_scene(64, 64, width), (width, height))
        cv2.imwrite(str(folder / f"{width}x{height}.png"), image)
    return folder


@pytest.mark.parametrize(
    "task, changes",
    [
        *((task, {}) for task in TASK_SPECS if task != "classify"),
        ("segment", {"fit": "stretch", "max_detections": 20}),
        ("segment", {"fit": "corner", "nms": False}),
        ("obb", {"fit": "stretch"}),
    ],
)
def test_a_task_gives_the_json_and_the_table_of_python(run, photos, task, changes):
    artifact = write_random_model("m.onnx", replace(TASK_SPECS[task], **changes))
    assert_same_lines(detect(artifact, photos)[0], python_lines(run, artifact, photos), edge=None)
    ours = call(RELEASE, artifact, photos / "0.png").stdout.decode().splitlines()
    assert ours[:5] == run("detect", artifact, photos / "0.png").out.splitlines()[:5]
    assert not detect(artifact, photos / "0.png", "--conf", 1)[0][0]["detections"]


@pytest.mark.parametrize("fit", ["crop", "antialiased-crop", "letterbox"])
def test_a_classifier_prints_what_classify_prints(run, photos, fit):
    artifact = write_random_model("m.onnx", replace(TASK_SPECS["classify"], fit=fit))
    expected = python_lines(run, artifact, photos, "--top", 3, command="classify")
    assert_same_classes(detect(artifact, photos, "--top", 3)[0], expected)
    assert call(RELEASE, artifact, photos).stdout.decode() == run("classify", artifact, photos).out


def test_options_of_another_task_are_refused(run, photos):
    classifier = write_random_model("c.onnx", TASK_SPECS["classify"])
    assert "--agnostic do not apply" in detect(classifier, photos, "--conf", 0.5, status=1)[1]
    assert "--top must be at least 1" in detect(classifier, photos, "--top", 0, status=2)[1]
    pose = write_random_model("p.onnx", POSE)
    assert "--top does not apply" in detect(pose, photos, "--top", 2, status=1)[1]


@pytest.mark.parametrize("task", ["segment", "pose", "obb", "classify"])
def test_the_api_keeps_each_tasks_results_across_pitches_lists_and_threads(tmp_path, task):
    artifact = write_random_model(tmp_path / "m.onnx", TASK_SPECS[task])
    assert b"ok: threads" in call(SANITIZED / "tests/check-api", artifact).stdout


def stored(spec):
    return {"task_options": spec.task_options, "outputs": [*map(asdict, spec.outputs)]}


@pytest.mark.parametrize(
    "task, changes, message",
    [
        ("segment", {"task_options": {}}, "is damaged"),
        ("segment", {"task_options": {"coefficients": 4, "prototype_stride": 0}}, "above 0"),
        ("segment", {"task_options": {"coefficients": 4, "prototype_stride": 97}}, "limit is 96"),
        ("segment", {"task_options": {"coefficients": 4, "prototype_stride": 2}}, "a prototypes"),
        ("segment", stored(with_masks(SEGMENT, 4, 2)), "a prototypes that does not match"),
        ("segment", stored(with_masks(SEGMENT, 2, 4)), "a det_coefficients that does not match"),
        ("segment", {"task": "obb"}, "a det_xywhr that does not match"),
        ("segment", {"format": 1}, "newer than its format"),
        ("segment", {"fit": "crop"}, "only a classifier crops"),
        ("pose", {"task_options": {"keypoints": 15, "values": 1}}, "a keypoint has one value"),
        ("pose", {"task_options": {"keypoints": 6, "values": 3}}, "a det_keypoints that does not"),
        ("pose", stored(with_keypoints(POSE, 5, 2)[0]), "a det_keypoints that does not match"),
        ("classify", {"labels": ["one"]}, "a probabilities that does not match"),
        ("classify", {"labels": []}, "a number of classes that does not match"),
    ],
)
def test_options_and_outputs_that_disagree_are_refused(run, photos, task, changes, message):
    artifact = described_as(write_random_model("m.onnx", TASK_SPECS[task]), "bad.onnx", **changes)
    lines, errors = detect(artifact, photos, status=1)
    assert not lines and message in errors


@pytest.mark.parametrize(
    "name, image",
    [
        long("yolo11n-seg-dq", "media/dog.jpg"),
        long("yolo26n-seg-dq", "media/horses.jpg"),
        long("yolo11n-pose", "media/person.jpg"),
        long("yolo26n-pose-dq", "media/person.jpg"),
        long("yolov8n-obb-dq", "dota8/images/val"),
        long("deimv2-atto", "media/dog.jpg"),
    ],
)
def test_a_trained_model_gives_the_results_of_python(data, run, name, image):
    family = "deim" if name.startswith("deim") else None
    artifact = yd.export(data / f"models/{name}.onnx", family=family, output="m.onnx")
    arguments = (artifact, data / image)
    assert_same_lines(detect(*arguments, program=RELEASE)[0], python_lines(run, *arguments), 0.25)
