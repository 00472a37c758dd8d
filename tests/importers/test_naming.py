"""The name of a model, which is also the start of its export's default file name."""

import shutil
from pathlib import Path

import torch

import yolo_deploy as yd
from tests.support.families import AnchorFree, write_onnx
from tests.support.models import small_cfg, write_model
from tests.support.modules import SPEC, Yolo
from yolo_deploy.importers.loading import SourceOptions, load_source
from yolo_deploy.sample import CHECKPOINT


def copied(source, target):
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(source, target)


def test_two_runs_export_to_two_files(run):
    write_onnx("m.onnx", AnchorFree)
    written = [run("export", copied("m.onnx", f"run{n}/best.onnx")).out.strip() for n in (1, 2)]
    assert written == ["run1-best-96x64-fp32.onnx", "run2-best-96x64-fp32.onnx"]


def test_a_default_name_replaces_only_an_export_of_the_same_source(run):
    write_onnx("m.onnx", AnchorFree)
    Path("m-96x64-fp32.onnx").write_text("Someone else's file.")
    sources = [copied("m.onnx", f"{folder}/m.onnx") for folder in "aba"]
    written = [run("export", source).out.strip() for source in sources]
    assert written == [f"m-96x64-fp32-{number}.onnx" for number in (2, 3, 2)]
    assert Path("m-96x64-fp32.onnx").read_text() == "Someone else's file."


def test_two_runs_build_to_two_engines(run, small, tensorrt):
    written = [run("build", copied(small(), f"run{n}/best.onnx"), "--no-check").out for n in (1, 2)]
    assert written == ["run1-best.engine\n", "run2-best.engine\n"]


def test_a_checkpoint_is_named_after_its_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {
        "run1/best.pt": "run1-best",
        "run1/last.pt": "run1-last",
        "runs/detect/train2/weights/best.pt": "train2-best",
        "run2/epoch10.pt": "run2-epoch10",
        str(tmp_path / "run3/model.pt"): "run3-model",
        "run1/cats.pt": "cats",
        "weights/best.pt": "best",
        "best.pt": "best",
    }
    assert {file: load_source(copied(CHECKPOINT, file)).spec.name for file in names} == names


def test_separate_weights_name_the_run_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cfg = write_model(tmp_path, small_cfg())
    for file, name in (
        ("a/backup/v4_last.weights", "a-v4_last"),
        ("a/cats.weights", "small-cats"),
        ("a/small_2000.weights", "small_2000"),
        ("a/small.weights", "small"),
    ):
        assert load_source(cfg, SourceOptions(copied("small.weights", file))).spec.name == name
    torch.save(Yolo().state_dict(), "last.pt")
    options = SourceOptions(copied("last.pt", "b/last.pt"), spec=SPEC)
    assert load_source(Yolo(), options).spec.name == "b-last"


def test_a_name_that_is_not_valid_text_still_exports(run, small):
    for suffix in (".cfg", ".weights"):
        shutil.copyfile(small().with_suffix(suffix), f"caf\udce9{suffix}")
    assert run("export", "caf\udce9.cfg", "-o", "m.onnx").status == 0
    assert yd.Detector("m.onnx").spec.name == "caf?"
