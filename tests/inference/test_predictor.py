"""What Detector and Classifier share: their inputs, their results and the models they open."""

import io
import sys
from functools import partial
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import yolo_deploy as yd
from tests.support import modules
from tests.support.boxes import assert_same_boxes, rows_of
from yolo_deploy.backends.registry import open_runner
from yolo_deploy.core.spec import Thresholds
from yolo_deploy.io.images.synthetic import generated_scene

SCENES = np.stack([generated_scene(120, 80, seed) for seed in range(3)])
SCENE = SCENES[0]
RGB = SCENE[..., ::-1].copy()
PNG = cv2.imencode(".png", SCENE)[1].tobytes()
LABELS = ("cat", "dog", "猫")


@pytest.fixture(scope="module")
def named(small, tmp_path_factory):
    """named(kind) exports that small model with real class names."""
    folder = tmp_path_factory.mktemp("named")
    (names := folder / "pets.names").write_text("\n".join(LABELS), "utf-8")
    return lambda kind: yd.export(
        small(kind).with_suffix(".cfg"), names=names, output=folder / f"{kind}.onnx"
    )


@pytest.fixture(scope="module")
def detector(named):
    with yd.Detector(named("yolo"), confidence=0.08, batch=2) as detector:
        yield detector


@pytest.fixture(scope="module")
def classifier(named):
    with yd.Classifier(named("classifier"), batch=2) as classifier:
        yield classifier


@pytest.fixture(params=["detector", "classifier"])
def predictor(request):
    return request.getfixturevalue(request.param)


def assert_same(result, expected):
    if isinstance(expected, yd.Classification):
        np.testing.assert_allclose(result.probabilities, expected.probabilities, atol=1e-6)
    else:
        assert len(expected)
        assert_same_boxes(rows_of(result), rows_of(expected))


IMAGES = {
    "PIL": Image.fromarray(RGB),
    "PIL with alpha": Image.fromarray(RGB).convert("RGBA"),
    "PIL file": Image.open(io.BytesIO(PNG)),
    "bytes": PNG,
    "bytearray": bytearray(PNG),
    "memoryview": memoryview(PNG),
    "channels-last tensor": torch.from_numpy(SCENE),
    "channels-first tensor": torch.from_numpy(RGB).permute(2, 0, 1),
}


@pytest.mark.parametrize("form", IMAGES)
def test_every_form_of_an_image_gives_the_arrays_result(predictor, form):
    expected = predictor(SCENE)
    assert_same(predictor(IMAGES[form]), expected)
    for result in predictor((IMAGES[form], SCENE)):
        assert_same(result, expected)


def test_rgb_swaps_only_the_forms_that_do_not_state_their_order(predictor):
    images = [RGB, torch.from_numpy(RGB), PNG, IMAGES["PIL"], IMAGES["channels-first tensor"]]
    for result in predictor(images, rgb=True):
        assert_same(result, predictor(SCENE))
    with pytest.raises(AssertionError):
        assert_same(predictor(RGB), predictor(SCENE))


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_four_dimensions_are_a_batch(predictor, convert):
    for result, scene in zip(predictor(convert(SCENES)), SCENES, strict=True):
        assert_same(result, predictor(scene))
    assert [len(predictor(convert(SCENES[:count]))) for count in (0, 1)] == [0, 1]


def test_bytes_that_are_no_image_are_refused(predictor):
    with pytest.raises(yd.YoloDeployError, match="damaged"):
        predictor(PNG[:40])


def test_detections_carry_their_labels(detector):
    found = detector(SCENE)
    assert found.label.tolist() == [LABELS[class_id] for class_id in found.class_id]
    best = found[found.label == found.label[0]]
    assert repr(best) == f"<Detections: {len(best)} {found.label[0]}>"
    assert repr(detector(SCENE, confidence=1)) == "<Detections: no objects>"
    assert repr(detector(SCENE, max_det=1)) == f"<Detections: 1 {found.label[0]}, truncated>"


def test_detections_as_a_dictionary(detector):
    found = detector(SCENE)
    assert found[:1].to_dict() == {
        "detections": [
            {
                "xyxy": pytest.approx(found.xyxy[0].tolist(), abs=0.005),
                "confidence": pytest.approx(found.confidence[0].item(), abs=5e-6),
                "class_id": found.class_id[0],
                "label": found.label[0],
            }
        ]
    }
    assert detector(SCENE, max_det=1).to_dict()["truncated"] is True


def test_detections_for_supervision(detector, monkeypatch):
    found = detector(SCENE)
    monkeypatch.setitem(sys.modules, "supervision", SimpleNamespace(Detections=SimpleNamespace))
    theirs = found.to_supervision()
    np.testing.assert_array_equal(rows_of(theirs), rows_of(found))
    assert theirs.data["class_name"].tolist() == found.label.tolist()
    assert not np.shares_memory(theirs.xyxy, found.xyxy)
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(yd.YoloDeployError, match="pip install supervision"):
        found.to_supervision()


def test_a_classification_carries_its_labels(classifier):
    result = classifier(SCENE)
    assert result.label == LABELS[result.class_id]
    assert repr(result).startswith(f"<Classification: {result.label} {result.confidence:.2f}, ")
    rows = result.to_dict(2)["classes"]
    assert [row["label"] for row in rows] == [LABELS[class_id] for class_id in result.top(2)]


@pytest.mark.parametrize("opens, kind", [(yd.Detector, "yolo"), (yd.Classifier, "classifier")])
def test_it_shows_its_model_back_end_and_device(small, opens, kind):
    start = f"<{opens.__name__}: small, 96x64, fp32, 3 classes"
    with opens(small(kind), backend="onnxruntime") as predictor:
        assert repr(predictor) == f"{start}, onnxruntime on cpu>"
    assert repr(predictor) == f"{start}, closed>"
    assert (predictor.backend, predictor.device) == ("onnxruntime", "cpu")


@pytest.mark.parametrize(
    "opens, kind",
    [(partial(yd.Detector, confidence=0.08), "yolo"), (yd.Classifier, "classifier")],
)
def test_a_cfg_runs_on_the_torch_back_end(small, tmp_path, opens, kind):
    (cfg := tmp_path / "my.cfg").write_text(small(kind).with_suffix(".cfg").read_text())
    with opens(str(cfg), backend="torch", weights=small(kind).with_suffix(".weights")) as source:
        assert source.backend == "torch"
        assert_same(source(SCENE), opens(small(kind))(SCENE))


def test_a_module_runs_on_the_torch_back_end(tmp_path):
    module = modules.trained(modules.Yolo).train()
    exported = yd.Detector(yd.export(module, modules.SPEC, output=tmp_path / "m.onnx"))
    with yd.Detector(module, backend="torch", spec=modules.SPEC) as source:
        assert source.labels == ("a", "b", "c")
        assert_same(source(SCENE), exported(SCENE))
    assert module.training
    with pytest.raises(yd.YoloDeployError, match="spec"):
        yd.Detector(module, backend="torch")
    for backend in (None, "onnxruntime"):
        with pytest.raises(yd.YoloDeployError, match=r"not Yolo.*add `backend='torch'`"):
            yd.Detector(module, backend=backend, spec=modules.SPEC)


def test_an_open_runner_refuses_options_that_it_would_ignore(small):
    runner = open_runner(small())
    with pytest.raises(yd.YoloDeployError, match="already open"):
        yd.Detector(runner, batch=4)
    assert yd.Detector(runner, batch=1).backend == runner.name


def test_thresholds_are_checked_whenever_they_change(small):
    detector = yd.Detector(small())
    detector.runner.fixed_thresholds = True
    detector(SCENE)
    for _ in range(2):
        with pytest.raises(yd.YoloDeployError, match="thresholds are fixed"):
            detector(SCENE, confidence=0.5)
    detector.thresholds = Thresholds(0.5)
    with pytest.raises(yd.YoloDeployError, match="thresholds are fixed"):
        detector(SCENE)
