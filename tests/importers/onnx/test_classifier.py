"""An Ultralytics classifier's ONNX file gives its own probabilities."""

import numpy as np
import pytest
import torch

import yolo_deploy as yd
from tests.support.families import NAMES, Classifier, write_onnx
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.synthetic import generated_scene

SCENES = [generated_scene(200, 120), generated_scene(70, 156, seed=1)]


@pytest.mark.parametrize("options, error", [({}, 1e-6), ({"size": 50, "precision": "fp16"}, 2e-3)])
def test_it_gives_its_own_probabilities_in_a_batch(tmp_path, options, error):
    module = write_onnx(tmp_path / "m.onnx", Classifier, metadata={"task": "classify"})
    path = yd.export(tmp_path / "m.onnx", output=tmp_path / "ours.onnx", **options)
    with yd.Classifier(path, batch=2) as classifier, torch.no_grad():
        spec, found = classifier.spec, [result.probabilities for result in classifier(SCENES)]
        expected = module(torch.from_numpy(preprocess(SCENES, spec)))
    assert (spec.fit, spec.labels) == ("antialiased-crop", tuple(NAMES.values()))
    assert spec.width == options.get("size", 96)
    np.testing.assert_allclose(found, expected, atol=error)


@pytest.mark.parametrize(
    "file, message",
    [
        ({"metadata": False}, "give `family='ultralytics'`"),
        ({"softmax": False}, "does not end with a softmax"),
        ({"metadata": {"names": ["a", "b"]}}, "names 2 classes, but predicts 3"),
    ],
)
def test_refusals(tmp_path, file, message):
    write_onnx(tmp_path / "m.onnx", Classifier, **file)
    with pytest.raises(yd.YoloDeployError, match=message):
        yd.export(tmp_path / "m.onnx", output=tmp_path / "ours.onnx")
