"""An ONNX file past a stated limit is refused at once."""

import onnx
import pytest

import yolo_deploy as yd
from tests.support.families import FAMILIES, write_onnx
from tests.support.limits import assert_refused_at_once
from yolo_deploy.core.spec import ModelSpec


def test_metadata_past_its_limits(small, tmp_path):
    text = " " * (17 << 20)
    assert_refused_at_once(lambda: ModelSpec.from_json(text, "it"), "limit of 16 MiB")
    (names := tmp_path / "a.names").write_text(f"a\nb\n{'c' * 257}")
    with pytest.raises(yd.YoloDeployError, match="257 characters in a label; the limit is 256"):
        yd.export(small().with_suffix(".cfg"), names=names, output=tmp_path / "a.onnx")


def test_another_exporters_file_past_the_limit(tmp_path):
    write_onnx(path := tmp_path / "theirs.onnx", **FAMILIES["yolov8"][0])
    model = onnx.load(path)
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_value = 1 << 20
    onnx.save(model, path)
    with pytest.raises(yd.YoloDeployError, match="past the limit of 8,192"):
        yd.export(path, output=tmp_path / "a.onnx")
