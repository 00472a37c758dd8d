"""Files of each format, which every later version must open. Never write tests/stored/ again."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import onnx
import pytest

import yolo_deploy as yd
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.stored import SCENE, STORED, write_data
from yolo_deploy.graph.metadata import OnnxMetadata
from yolo_deploy.sample import CHECKPOINT

BOXES = [[4.9, 6.9, 28.9, 30.9, 0.95, 1], [52.9, 25.7, 76.9, 49.8, 0.93, 2]]


def assert_finds_the_blocks(artifact, **options):
    with yd.Detector(artifact, **options) as detector:
        assert detector.labels == ("red", "green", "青")
        assert_same_boxes(rows_of(detector(SCENE)), BOXES, pixels=1, score=0.03)


@pytest.mark.parametrize("has_its_cpu_form", [True, False])
def test_the_artifact_detects(has_its_cpu_form, monkeypatch):
    assert OnnxMetadata(STORED / "int8-1.onnx").cpu_form()
    if not has_its_cpu_form:
        monkeypatch.setattr(OnnxMetadata, "cpu_form", lambda _: None)
    assert_finds_the_blocks(STORED / "int8-1.onnx")


def test_the_artifact_detects_on_openvino():
    assert_finds_the_blocks(STORED / "int8-1.onnx", backend="openvino")


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_the_artifacts_of_later_formats_detect(version):
    assert_finds_the_blocks(STORED / f"int8-{version}.onnx")


def test_format_1_is_migrated_to_what_format_2_stores():
    old, new = (OnnxMetadata(STORED / f"int8-{version}.onnx").spec for version in ("1", "2"))
    assert replace(old, name=new.name, max_detections=None) == new


def test_the_artifact_shows_its_evidence_and_builds(run, tensorrt):
    found = json.loads(run("inspect", STORED / "int8-1.onnx", "--json").out)
    assert (found["spec"]["precision"], found["int8"]["images"]) == ("int8", 12)
    assert b"YoloDecode" in yd.build(STORED / "int8-1.onnx", output="m.engine").read_bytes()


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_checkpoint_exports_with_what_qat_taught_it(precision, tmp_path):
    write_data(tmp_path)
    int8 = {"calib": tmp_path / "images", "max_ap_drop": 100} if precision == "int8" else {}
    output = tmp_path / "m.onnx"
    assert_finds_the_blocks(
        yd.export(STORED / "best-1.pt", precision=precision, output=output, **int8)
    )


def test_the_checkpoint_of_format_2_exports(tmp_path):
    assert_finds_the_blocks(yd.export(STORED / "best-2.pt", output=tmp_path / "m.onnx"))


@pytest.mark.parametrize("version", [1, 2])
def test_the_interrupted_run_resumes(version, run, tmp_path):
    write_data(tmp_path)
    shutil.copyfile(STORED / "best-1.pt", "best.pt")
    Path("run").mkdir()
    shutil.copyfile(STORED / f"last-{version}.pt", "run/last.pt")
    result = run("train", "--resume", "-o", "run")
    assert result.status == 0, result.err
    assert "Resuming after epoch 1." in result.err
    assert len(Path("run/history.csv").read_text().splitlines()) == 4


@pytest.mark.parametrize(
    "command",
    ["detect M P", "inspect M", "bench M", "build M", "verify M M P", "package M --triton"],
)
def test_every_command_refuses_a_later_format_with_the_remedy(command, run, small, scenes):
    model = onnx.load(small())
    (entry,) = (entry for entry in model.metadata_props if entry.key == "yolo_deploy")
    entry.value = json.dumps({"format": 3, "nothing": "that format 2 has"})
    onnx.save(model, "later.onnx")
    result = run(*({"M": "later.onnx", "P": scenes}.get(word, word) for word in command.split()))
    assert result.status == 1
    assert "has format 3, and this yolo-deploy reads up to 2. Upgrade" in result.err


def test_a_checkpoint_with_a_hole_in_its_weights(run):
    content = bytearray(CHECKPOINT.read_bytes())
    content[300_000:304_096] = bytes(4096)
    Path("hole.pt").write_bytes(content)
    assert "hole.pt is damaged (Bad CRC" in run("export", "hole.pt").err
