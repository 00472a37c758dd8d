"""`detect` on videos and live sources."""

import json
import os
import signal
import subprocess
import sys
from fractions import Fraction

import cv2
import numpy as np
import pytest

from tests.support.videos import PASSWORD, camera, number_of, numbered, read_video, write_video

NOTHING = ("--conf", 0.99)  # No box is then drawn over a frame's number.


def test_json_lines_and_an_annotated_copy(run, small, tmp_path):
    write_video(tmp_path / "clip.MOV", 20, Fraction(30000, 1001))
    result = run("detect", small(), "clip.MOV", "--json", "--save", "out", "--conf", 0.15)
    lines = [json.loads(line) for line in result.out.splitlines()]
    assert [(line["source"], line["frame"], line["width"]) for line in lines] == [
        ("clip.MOV", n, 96) for n in range(20)
    ]
    assert lines[3]["time"] == 0.1001
    assert "clip.MOV: 20 frames, saved as out/clip.mp4" in result.err
    assert "FPS" in result.err
    frames, _, rate = read_video(tmp_path / "out/clip.mp4")
    assert (len(frames), rate) == (20, pytest.approx(29.97, abs=0.01))
    assert lines[0]["detections"]
    assert np.abs(frames[0].astype(int) - numbered(0)).mean() > 10


def test_a_varying_rate_and_the_colours_are_kept(run, small, tmp_path):
    write_video(tmp_path / "a.mp4", 4, ticks=[0, 1, 9, 10])
    run("detect", small(), "a.mp4", "--save", "out", *NOTHING)
    frames, times, _ = read_video(tmp_path / "out/a.mp4")
    np.testing.assert_allclose(times, [0, 0.04, 0.36, 0.4])
    assert [*map(number_of, frames)] == [0, 1, 2, 3]
    assert np.abs((frames[0].astype(int) - numbered(0)).mean((0, 1))).max() < 4


@pytest.mark.parametrize("hours, saved", [(2, 7200.6), (8, 0.6)])
def test_a_gap_of_hours_is_kept(run, small, tmp_path, hours, saved):
    """The saved copy keeps it too, if MP4 can hold it."""
    ticks = [*range(15), hours * 90_000 + 15, hours * 90_000 + 16]
    write_video(tmp_path / "a.mkv", 17, ticks=ticks)
    result = run("detect", small(), "a.mkv", "--json", "--save", "out", *NOTHING)
    assert result.status == 0
    assert json.loads(result.out.splitlines()[15])["time"] == hours * 3600 + 0.6
    assert read_video(tmp_path / "out/a.mp4")[1][15] == pytest.approx(saved)


@pytest.mark.parametrize("rotation, expected", [(0, (4, 3)), (90, (3, 4))])
def test_pixels_that_are_not_square_keep_their_shape(run, small, tmp_path, rotation, expected):
    write_video(tmp_path / "a.mp4", 2, rotation=rotation, aspect=Fraction(4, 3))
    run("detect", small(), "a.mp4", "--save", "out", *NOTHING)
    saved = cv2.VideoCapture(str(tmp_path / "out/a.mp4"))
    assert (saved.get(cv2.CAP_PROP_SAR_NUM), saved.get(cv2.CAP_PROP_SAR_DEN)) == expected


def test_a_folder_of_images_and_videos_with_a_bad_one(run, small, tmp_path):
    (folder := tmp_path / "in").mkdir()
    write_video(folder / "a.mp4", 2), write_video(folder / "a.avi", 3)
    (folder / "bad.mp4").write_text("not a video")
    cv2.imwrite(str(folder / "z.png"), numbered(0))
    (tmp_path / "out/in").mkdir(parents=True)
    theirs = write_video(tmp_path / "out/in/a.mp4", 1).read_bytes()
    result = run("detect", small(), "in", "--save", "out", *NOTHING)
    assert result.status == 1
    assert result.out.splitlines()[:3] == [
        "in/z.png (96x64): no objects",
        "in/a.avi, frame 0: no objects",
        "in/a.mp4, frame 0: no objects",
    ]
    assert "cannot open in/bad.mp4" in result.err
    assert "1 of 4 sources failed" in result.err
    assert sorted(path.name for path in (tmp_path / "out/in").iterdir()) == [
        "a-2.mp4",
        "a-3.mp4",
        "a.mp4",
        "z.png",
    ]
    assert (tmp_path / "out/in/a.mp4").read_bytes() == theirs


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_recording_plays(small, tmp_path, ending):
    with camera() as address:
        command = [
            sys.executable,
            "-m",
            "yolo_deploy",
            "detect",
            small(),
            address,
            "--json",
            "--save",
            tmp_path / "out",
        ]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A suite that was started in the background ignores Ctrl-C, and so would its children.
        pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        with subprocess.Popen(
            command, env=os.environ | {"no_proxy": "127.0.0.1"}, **pipes
        ) as process:
            lines = []
            for line in process.stdout:
                if json.loads(line)["time"] > (3 if ending == signal.SIGKILL else 0.3) and ending:
                    process.send_signal(sent := ending)
                    ending = None
                lines.append(line)
            errors = process.stderr.read()
    (path,) = (tmp_path / "out").iterdir()
    frames = read_video(path)[0]
    assert PASSWORD not in "".join([*lines, errors, path.name])
    assert PASSWORD.encode() not in path.read_bytes()
    assert frames[0].shape == (66, 98, 3)
    if sent == signal.SIGKILL:
        assert path.name.endswith(".unfinished.mp4")
    else:
        assert (process.returncode, len(frames)) == (128 + sent, len(lines))
        assert f"{len(lines)} frames, " in errors
        assert " dropped, 0 reconnections" in errors


def test_video_needs_its_extra(run, small, tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", 1)
    monkeypatch.setitem(sys.modules, "av", None)
    assert 'pip install ".[video]"' in run("detect", small(), "a.mp4").err
