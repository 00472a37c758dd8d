"""Which of a dataset's classes each of a model's is, when names are digits or nearly alike."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import yolo_deploy as yd
from tests.support.datasets import spec_with, write_cells, write_exact_model
from tests.support.training import settings
from yolo_deploy.conversion.export import export_model
from yolo_deploy.importers.darknet.model import load_darknet
from yolo_deploy.importers.loading import darknet_source, load_source
from yolo_deploy.io.datasets import Dataset, load_classification_dataset, load_dataset
from yolo_deploy.io.datasets.classes import match_classes

pytest.importorskip("hotcoco")

DIGITS = [*"0123456789"]


def bench(run, model, data):
    backend = "onnxruntime" if Path(model).suffix == ".onnx" else "torch"
    options = ("--backend", backend, "--device", "cpu", "--seconds", 0, "--json")
    result = run("bench", model, "--data", data, *options)
    assert result.status == 0, result.err
    return json.loads(result.out)[0], result.err


def write_digits(root, form):
    """Write one object of the class named 0, in a dataset of all ten digits."""
    names = {"zero last": [*DIGITS[1:], "0"], "with parent": ["digits", *DIGITS]}.get(form, DIGITS)
    files = write_cells(root, [[names.index("0")]], names)
    if form == "with parent":
        content = json.loads(files["coco"].read_text())
        for category in content["categories"][1:]:
            category["supercategory"] = "digits"
        files["coco"].write_text(json.dumps(content))
    return files["voc" if form == "voc" else "coco"]


@pytest.fixture(scope="module")
def digit_detector(tmp_path_factory):
    model = load_darknet(write_exact_model(folder := tmp_path_factory.mktemp("digits"), 10))
    source = darknet_source(replace(model, spec=model.spec.with_names(DIGITS)))
    return export_model(source, "fp32", folder / "digits.onnx", None)


@pytest.mark.parametrize("form", ["in order", "zero last", "with parent", "voc"])
def test_classes_named_with_digits_match_by_name(run, digit_detector, tmp_path, form):
    assert bench(run, digit_detector, write_digits(tmp_path, form))[0]["ap"] == pytest.approx(100)


def test_a_names_file_of_digits_gives_a_model_names(run, tmp_path):
    Path("exact.names").write_text("\n".join(DIGITS))
    row, _ = bench(run, write_exact_model(tmp_path, 10), write_digits(tmp_path, "zero last"))
    assert row["ap"] == pytest.approx(100)


def test_a_model_trained_on_digits_is_scored_on_the_same_file(run, tmp_path):
    data, cfg = write_digits(tmp_path, "with parent"), write_exact_model(tmp_path, 10)
    cfg.with_suffix(".names").write_text("\n".join(DIGITS))
    options = ("--epochs", 1, *settings("batch=1", "learning_rate=1e-6"), "-o", "run")
    assert run("train", cfg, "--data", data, "--val", data, *options).status == 0
    assert bench(run, "run/best.pt", data)[0]["ap"] == pytest.approx(100)
    assert load_source("run/best.pt").spec.has_names


def test_a_model_trained_with_no_names_has_none(run, tmp_path):
    data = write_cells(tmp_path, [[0, 1]], ["a", "b"])["yaml"]
    data.write_text("val: images\nnc: 2")
    options = ("--data", data, "--val", data, "--epochs", 1, "--batch", 1, "-o", "run")
    assert run("train", write_exact_model(tmp_path, 2), *options).status == 0
    assert not load_dataset(data).has_names
    assert not load_source("run/best.pt").spec.has_names


@pytest.mark.parametrize(
    "labels, classes, has_names, expected",
    [
        ("Aa", "aA", True, {0: 1, 1: 0}),
        ("Aa", "a", True, {1: 0}),
        ("A", "aA", True, {0: 1}),
        ("Ab", "aB", True, {0: 0, 1: 1}),
        (["-1", "1"], ["1", "2"], True, {1: 0}),
        (["-1", "2"], ["1", "2"], True, {1: 1}),
        ("012", "1203", True, {0: 2, 1: 0, 2: 1}),
        ("12x", "012", True, {0: 1, 1: 2}),
        ("xy", "01", True, {0: 0, 1: 1}),
        ("12x", "012", False, {0: 0, 1: 1, 2: 2}),
        ("120", "012", False, {0: 0, 1: 1, 2: 2}),
        (2, "10", True, {0: 0, 1: 1}),
    ],
)
def test_which_classes_match(labels, classes, has_names, expected):
    dataset = Dataset(Path(), tuple(classes), (), has_names=has_names)
    assert match_classes(spec_with(labels), dataset) == expected


def test_a_class_that_could_be_two_of_the_models_is_refused():
    with pytest.raises(yd.YoloDeployError, match="could be 'Ab' or 'aB'"):
        match_classes(spec_with(["Ab", "aB"]), Dataset(Path(), ("ab",), ()))


def test_upper_and_lower_case_are_scored_apart(run, tmp_path):
    Path("exact.names").write_text("a\nA\n")
    row, _ = bench(run, write_exact_model(tmp_path, 2), write_cells(tmp_path, [[0]], ["A"])["yaml"])
    assert row["ap_by_class"] == {"A": 0}


def test_a_labelled_class_that_the_model_lacks_gets_a_note(run, tmp_path):
    Path("exact.names").write_text("A\n")
    data = write_cells(tmp_path, [[0], [1, 2]], ["A", "a", "fox", "unused"])["yaml"]
    row, notes = bench(run, write_exact_model(tmp_path), data)
    assert [*row["ap_by_class"]] == ["A"]
    assert "lacks 2 of the labelled classes, which are left out of its AP: a, fox\n" in notes
    assert "stay distinct: 'A' and 'a'" in notes


def test_a_csv_keeps_upper_and_lower_case_apart(tmp_path):
    for name in ("1.png", "2.png"):
        (tmp_path / name).touch()
    (path := tmp_path / "letters.csv").write_text("1.png,A\n2.png,a\n")
    assert load_classification_dataset(path).classes == ("A", "a")


def test_a_model_whose_trainer_numbered_its_classes_takes_a_datasets_names_in_order(tmp_path):
    dataset = load_dataset(write_cells(tmp_path, [[0, 1]], ["cat", "dog"])["coco"])
    spec = spec_with(["a", "b"]).with_names(["0", "1"])
    assert match_classes(spec, dataset) == {0: 0, 1: 1}


def test_classes_match_by_name_or_by_order(tmp_path):
    dataset = Dataset(tmp_path, ("person", "motorcycle", "dining table"), ())
    spec = spec_with(["diningtable", "fox", "Person", "motorbike"])
    assert match_classes(spec, dataset) == {0: 2, 2: 0, 3: 1}
    assert match_classes(spec_with(3), dataset) == {0: 0, 1: 1, 2: 2}
    with pytest.raises(yd.YoloDeployError, match="2 unnamed classes"):
        match_classes(spec_with(2), dataset)
    with pytest.raises(yd.YoloDeployError, match="share no name"):
        match_classes(spec_with("abc"), dataset)
