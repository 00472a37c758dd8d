"""Running a model over image files, and choosing the batch for them."""

import json
from pathlib import Path

import cv2
import pytest

import yolo_deploy as yd
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.videos import write_video
from yolo_deploy.backends.base import RunOptions
from yolo_deploy.inference.files import choose_batch
from yolo_deploy.io.images.synthetic import generated_scene

SCENES = [generated_scene(120, 80, seed) for seed in range(3)]


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    cv2.imwrite(str(folder / "a.png"), SCENES[0])
    cv2.imwritemulti(str(folder / "c.tif"), SCENES[1:])
    return folder


@pytest.mark.parametrize("batch", [1, 2])
def test_every_page_gives_a_result_in_order(small, photos, batch):
    detector = yd.Detector(small(), confidence=0.08, batch=batch)
    for sources in (photos, f"{photos}/*", [photos / "a.png", str(photos / "c.tif")]):
        items = [*detector.predict_files(sources)]
        assert [(i.path.name, i.frame) for i in items] == [("a.png", 0), ("c.tif", 0), ("c.tif", 1)]
    for item, scene in zip(items, SCENES, strict=True):
        assert (item.image == scene).all() and len(item.result)
        assert_same_boxes(rows_of(item.result), rows_of(detector(scene)))
    assert repr(item) == f"<FileResult: {item.path}, frame 1, {item.result!r}>"


def test_a_bad_file_is_raised_or_handed_over(small, photos):
    (photos / "b.png").write_text("not an image")
    detector, items, errors = yd.Detector(small()), [], []
    with pytest.raises(yd.YoloDeployError, match=r"b\.png"):
        items += detector.predict_files(photos)
    assert len(items) == 1
    assert len([*detector.predict_files(photos, on_error=errors.append)]) == 3
    assert ["b.png" in str(error) for error in errors] == [True]


def test_bad_arguments_are_refused_before_the_loop(small, photos):
    detector = yd.Detector(small())
    with pytest.raises(yd.YoloDeployError, match="does not exist"):
        detector.predict_files(photos / "missing")
    with pytest.raises(yd.YoloDeployError, match="`bit_depth=` must be"):
        detector.predict_files(photos, bit_depth=7)


def test_the_dictionaries_are_the_commands_json_lines(run, small, photos):
    def printed(*arguments):
        return [json.loads(line) for line in run(*arguments, "--json").out.splitlines()]

    detector, classifier = yd.Detector(small()), yd.Classifier(small("classifier"))
    items, frames = detector.predict_files(photos), detector.stream(write_video(Path("v.mp4"), 2))
    lines = printed("detect", small(), photos, "v.mp4")
    assert [item.to_dict() for item in (*items, *frames)] == lines
    assert [*lines[-1]] == ["source", "frame", "time", "width", "height", "detections"]
    lines = printed("classify", small("classifier"), photos, "--top", 2)
    assert [item.to_dict(count=2) for item in classifier.predict_files(photos)] == lines


@pytest.mark.parametrize(
    "model, options, images, videos, expected",
    [
        ("m.onnx", {"threads": 4}, 100, 0, 4),
        ("m.onnx", {"threads": 4}, 9, 0, 2),
        ("m.onnx", {"threads": 4}, 1, 0, 1),
        ("m.onnx", {"threads": 64}, 1000, 0, 16),
        ("m.onnx", {"threads": 4, "backend": "openvino"}, 100, 0, 4),
        ("m.onnx", {"batch": 3}, 100, 5, 3),
        ("m.onnx", {}, 100, 5, 5),
        ("m.onnx", {"device": "cuda"}, 0, 40, 16),
        ("m.onnx", {"device": "cuda"}, 100, 0, None),
        ("m.onnx", {"backend": "tensorrt"}, 100, 0, None),
        ("m.engine", {}, 100, 5, None),
        ("m.cfg", {"backend": "torch"}, 100, 0, None),
    ],
)
def test_the_choice_of_a_batch(tmp_path, model, options, images, videos, expected):
    (path := tmp_path / model).touch()
    assert choose_batch(path, RunOptions(**options), images, videos) == expected
