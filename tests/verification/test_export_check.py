"""An export is compared with its source before it is written."""

import pytest

import yolo_deploy as yd
from tests.support.faults import spoiled_layer
from yolo_deploy.conversion import export as exporter


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_export_that_disagrees_with_its_source_fails(small, tmp_path, monkeypatch, precision):
    cfg, standardize = small().with_suffix(".cfg"), exporter.standardize

    def faulty(model, spec):
        standardize(model, spec)
        spoiled_layer(model, spec)

    monkeypatch.setattr(exporter, "standardize", faulty)
    with pytest.raises(
        yd.YoloDeployError, match=r"disagrees with PyTorch.* diverges is layers\.6 "
    ):
        yd.export(cfg, precision=precision, output=tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()
