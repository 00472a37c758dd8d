"""Test the reading of a benchmark's plan."""

import pytest

import yolo_deploy as yd
from yolo_deploy.benchmarking.plan import BenchmarkPlan, read_plan


def test_the_plan_of_the_paper(tmp_path):
    plan = BenchmarkPlan(**read_plan("yolov4-paper"), weights=tmp_path)
    assert (plan.models, plan.sizes) == (["yolov3", "yolov4"], ["416", "512", "608"])
    assert plan.source_options("yolov3", None).weights == tmp_path / "yolov3.weights"


@pytest.mark.parametrize(
    "text, message",
    [
        ("model: [yolov4]", "Did you mean models"),
        ("models: [yolov4]\nbatches: [one]", "whole numbers"),
        ("models: [yolov4]\nprecisions: [fp8]", "fp32, fp16 or int8, not .*fp8"),
        ("models: [yolov4]\ndata: [a, b]", "one path"),
        ("models: [yolov4]\nbackends: [tflite]", "tflite is not a back end"),
        ("models: [yolov4]\nbatches: [0]", "between 1 and"),
        ("models: []", "models in .* must be a list of models"),
        ("models: [yolov4]\nweights:", "weights in .* must be one path"),
        ("sizes: 416", "name at least one model"),
    ],
)
def test_a_bad_plan(tmp_path, text, message):
    (tmp_path / "plan.yaml").write_text(text)
    with pytest.raises(yd.YoloDeployError, match=message):
        BenchmarkPlan(**read_plan(str(tmp_path / "plan.yaml")))


def test_a_plan_takes_one_value_for_a_list_and_paths_from_its_own_folder(tmp_path):
    (path := tmp_path / "plan.yaml").write_text(
        "models: a/m.cfg\nprecisions: [FP16]\nbatches: 8\ndata: set\\val.json\n"
    )
    assert read_plan(str(path)) == {
        "models": [str(tmp_path / "a/m.cfg")],
        "precisions": ["fp16"],
        "batches": [8],
        "data": tmp_path / "set/val.json",
    }
