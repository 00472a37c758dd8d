"""A full disk, a kill or a damaged image never leaves a broken file, and is always told."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import yolo_deploy as yd
from tests.support.datasets import label_with, write_scenes
from tests.support.disk import room_for
from tests.support.training import write_blocks
from tests.support.videos import write_video
from yolo_deploy.sample import CHECKPOINT


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command, earlier",
    [
        ("export CFG -o out/m.onnx", "m.onnx"),
        ("build ONNX -o out/m.engine", "m.engine"),
        ("bench ONNX --seconds 0 --backend onnxruntime --report out/r.html", "r.html"),
        ("detect ONNX photos --save out", ""),
    ],
)
def test_a_full_disk_leaves_the_earlier_files(command, earlier, run, small, request):
    if "build" in command:
        request.getfixturevalue("tensorrt")
    files = {"ONNX": small(), "CFG": small().with_suffix(".cfg")}
    write_scenes("photos", 2, 640, 480)
    Path("out").mkdir()
    for name in earlier.split():
        Path("out", name).write_text("from an earlier run")
    before = contents("out")
    with room_for(10_000):
        result = run(*(files.get(word, word) for word in command.split()))
    assert result.status == 1
    assert "error: cannot write out/" in result.err
    assert contents("out") == before


def test_a_video_saved_to_a_disk_that_is_already_full(small, tmp_path):
    write_video(tmp_path / "clip.mp4", 30)
    command = [sys.executable, "-Bm", "yolo_deploy", "detect", small(), "clip.mp4", "--save", "o"]
    with room_for(0):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, contents(tmp_path / "o")) == (1, {})
    assert "cannot write o/clip.mp4" in result.stderr


def test_a_full_temporary_folder_is_named(small, scenes, tmp_path):
    cfg = small().with_suffix(".cfg")
    with room_for(10_000), pytest.raises(yd.YoloDeployError, match="set TMPDIR"):
        yd.export(cfg, precision="int8", calib=scenes, output=tmp_path / "m.onnx")


def test_a_run_that_fills_the_disk_resumes(run, small, tmp_path):
    data = write_blocks(tmp_path / "blocks")["yaml"]
    command = ("train", small().with_suffix(".cfg"), "--data", data, "--val", data, "--epochs", 1)
    assert run(*command, "-o", "whole").status == 0
    # The optimiser's state makes the last file of an epoch the largest.
    with room_for(Path("whole/last.pt").stat().st_size - 1000):
        assert "cannot write cut/last.pt" in run(*command, "-o", "cut").err
    assert contents("cut").keys() == contents("whole").keys()
    assert "Resuming after epoch 0" in run("train", "--resume", "-o", "cut").err
    assert contents("cut")["best.weights"] == contents("whole")["best.weights"]


def test_a_kill_in_the_middle_of_writing_leaves_the_earlier_files(tmp_path):
    """Export, build, train and the report all write through this."""
    script = """
import resource, signal
from pathlib import Path
from unittest.mock import patch
from yolo_deploy.files import write_together
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
write_together({Path("a"): b"new", Path("b"): bytes(2000), Path("c"): b"new"})
"""
    for name in "ab":
        (tmp_path / name).write_text("old")
    ended = subprocess.run([sys.executable, "-Bc", script], cwd=tmp_path)
    assert ended.returncode == -signal.SIGXFSZ
    visible = {name: text for name, text in contents(tmp_path).items() if name[0] != "."}
    assert visible == {"a": b"old", "b": b"old"}


def test_verify_and_classify_report_a_damaged_image_and_do_the_rest(run, small):
    write_scenes("photos", 3)[1].write_bytes(b"\x89PNG")
    cfg = small().with_suffix(".cfg")
    verified = run("verify", cfg, small(), "photos", "--conf", 0.08, "--json")
    classified = run("classify", small("classifier"), "photos", "--json")
    assert (json.loads(verified.out)["images"], json.loads(verified.out)["agree"]) == (2, True)
    assert len(classified.out.splitlines()) == 2
    for result in (verified, classified):
        assert result.status == 1
        assert "scene 1.png is damaged" in result.err


def test_a_damaged_image_is_an_error_in_an_ap_run(run, small, tmp_path):
    data = label_with(yd.Detector(small(), confidence=0.08), tmp_path, count=10)["coco"]
    Path("images/scene 9.png").write_bytes(b"\x89PNG")
    result = run("bench", small(), "--data", data, "--seconds", 0, "--report", "r.html")
    assert (result.status, result.out, Path("r.html").exists()) == (1, "", False)
    assert "scene 9.png is damaged" in result.err


@pytest.mark.parametrize(
    "command",
    ["detect M P", "inspect M", "bench M", "build M", "verify M M P", "package M --triton"],
)
def test_every_command_refuses_a_later_format_with_the_remedy(command, run, small, scenes):
    model = onnx.load(small())
    (entry,) = (entry for entry in model.metadata_props if entry.key == "yolo_deploy")
    entry.value = json.dumps({"format": 2, "nothing": "that format 1 has"})
    onnx.save(model, "later.onnx")
    result = run(*({"M": "later.onnx", "P": scenes}.get(word, word) for word in command.split()))
    assert result.status == 1
    assert "has format 2, and this yolo-deploy reads up to 1.1. Upgrade" in result.err


def test_a_checkpoint_with_a_hole_in_its_weights(run):
    content = bytearray(CHECKPOINT.read_bytes())
    content[300_000:304_096] = bytes(4096)
    Path("hole.pt").write_bytes(content)
    assert "hole.pt is damaged (Bad CRC" in run("export", "hole.pt").err


@pytest.mark.parametrize("kind", ["yolo", "detection", "classifier"])
def test_a_description_that_was_edited_away_from_its_graph(kind, run, small, scenes):
    model = onnx.load(small(kind))
    (entry,) = (entry for entry in model.metadata_props if entry.key == "yolo_deploy")
    entry.value = json.dumps(json.loads(entry.value) | {"labels": ["a", "b"]})
    onnx.save(model, "m.onnx")
    for command in (("detect", "m.onnx", scenes), ("inspect", "m.onnx")):
        assert "with 2 labels, which its tensor" in run(*command).err


def test_weights_moved_to_another_file_are_refused(run, small, scenes):
    onnx.save(onnx.load(small()), "split.onnx", save_as_external_data=True)
    for command in (("detect", "split.onnx", scenes), ("build", "split.onnx")):
        assert "keeps its weights in another file" in run(*command).err


def test_a_name_that_is_not_valid_text_still_exports(run, small):
    for suffix in (".cfg", ".weights"):
        shutil.copyfile(small().with_suffix(suffix), f"caf\udce9{suffix}")
    assert run("export", "caf\udce9.cfg", "-o", "m.onnx").status == 0
    assert yd.Detector("m.onnx").spec.name == "caf?"
