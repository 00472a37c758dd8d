"""A full disk, a kill or a damaged image never leaves a broken file, and is always reported."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

import yolo_deploy as yd
from tests.support.datasets import write_scenes
from tests.support.disk import room_for
from tests.support.training import write_blocks
from tests.support.videos import write_video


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
    """Export, build, train and the report all write through write_all_atomically."""
    script = """
import resource, signal
from pathlib import Path
from unittest.mock import patch
from yolo_deploy.io.files import write_all_atomically
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
write_all_atomically({Path("a"): b"new", Path("b"): bytes(2000), Path("c"): b"new"})
"""
    for name in "ab":
        (tmp_path / name).write_text("old")
    ended = subprocess.run([sys.executable, "-Bc", script], cwd=tmp_path)
    assert ended.returncode == -signal.SIGXFSZ
    visible = {name: text for name, text in contents(tmp_path).items() if name[0] != "."}
    assert visible == {"a": b"old", "b": b"old"}
