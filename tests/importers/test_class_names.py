"""A spec knows whether its labels are real names, even when those names are 0, 1 and 2."""

import onnx
import pytest

from tests.support.families import AnchorFree, write_onnx
from tests.support.models import small_cfg, write_model
from tests.support.modules import SPEC, Yolo
from yolo_deploy.importers.loading import SourceOptions, load_source

DIGITS = ("0", "1", "2")


def test_digits_in_a_names_file_are_names(tmp_path):
    cfg = write_model(tmp_path, small_cfg())
    write_onnx(tmp_path / "m.onnx", AnchorFree)
    assert not load_source(cfg).spec.has_names
    (names := cfg.with_suffix(".names")).write_text("0\n1\n2\n")
    assert load_source(cfg).spec.has_names
    assert load_source(tmp_path / "m.onnx", SourceOptions(names=names)).spec.has_names


@pytest.mark.parametrize(
    "keys, has_names",
    [({"names": DIGITS}, True), ({"names": [0, 1, 2]}, True), ({"classes": 3}, False)],
)
def test_digits_in_a_description_are_names(keys, has_names):
    description = {"size": SPEC["size"], "heads": SPEC["heads"], **keys}
    spec = load_source(Yolo(), SourceOptions(spec=description)).spec
    assert (spec.labels, spec.has_names) == (DIGITS, has_names)


def test_names_that_an_exporter_made_up_do_not_count(tmp_path):
    write_onnx(path := tmp_path / "m.onnx", AnchorFree)
    model = onnx.load(path)
    for names, description, has_names in [
        (DIGITS, "", True),
        (DIGITS, "Ultralytics YOLO11n model trained on digits.yaml", True),
        (DIGITS, "Ultralytics YOLO11n model ", False),
        (["class_0", "class_1", "class_2"], "", False),
        ([f"class{index}" for index in range(999)], "", False),
    ]:
        metadata = {"names": str(dict(enumerate(names))), "description": description}
        onnx.helper.set_model_props(model, metadata)
        onnx.save(model, path)
        spec = load_source(path).spec
        assert (spec.labels, spec.has_names) == (DIGITS, has_names)
