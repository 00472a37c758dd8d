"""VideoWriter keeps its frames' times, and never loses a file."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import yolo_deploy as yd
from tests.support.disk import room_for
from tests.support.videos import number_of, numbered, read_video, write_video
from yolo_deploy.io.video.recording import VideoWriter
from yolo_deploy.io.video.sources import as_video


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("fps", [10, 29.97, np.float32(12.5)])
def test_frames_with_no_time_follow_the_frame_rate(fps):
    with VideoWriter("new/a.mp4", fps=fps) as video:
        for number in range(6):
            video.write(numbered(number))
    frames, times, _ = read_video(video.path)
    assert [*map(number_of, frames)] == [*range(6)]
    assert times == pytest.approx(np.arange(6) / fps, abs=1e-3)
    assert [path.name for path in Path("new").iterdir()] == ["a.mp4"]


def test_a_source_with_a_varying_rate_keeps_its_timing():
    source = write_video("source.mp4", 5, ticks=[0, 1, 5, 6, 50])
    with VideoWriter("a.mp4") as video:
        for image, seconds in as_video(source).frames():
            video.write(image, 100 + seconds)
    assert read_video("a.mp4")[1] == pytest.approx([0, 0.04, 0.2, 0.24, 2], abs=1e-3)


def test_any_kind_and_size_of_image_is_written_at_the_first_ones_size():
    red = np.full((33, 47, 3), (0, 0, 255), np.uint8)
    with VideoWriter("a.mp4") as video:
        video.write(red)
        video.write(red[..., ::-1], rgb=True)
        video.write(Image.new("RGB", (90, 20), "red"))
        video.write(cv2.imencode(".png", red)[1].tobytes())
    frames = np.int16(read_video("a.mp4")[0])
    assert frames.shape == (4, 34, 48, 3) and np.abs(frames - (0, 0, 255)).max() < 8


def test_a_file_is_replaced_only_on_request_and_only_by_a_whole_video():
    Path("a.mp4").write_text("earlier")
    with pytest.raises(yd.YoloDeployError, match="overwrite=True"):
        VideoWriter("a.mp4")
    with pytest.raises(KeyboardInterrupt), VideoWriter("a.mp4", overwrite=True) as video:
        video.write(numbered(0))
        raise KeyboardInterrupt
    assert Path("a.mp4").read_text() == "earlier"
    assert video.path.name == "a-2.mp4" and len(read_video(video.path)[0]) == 1
    with VideoWriter("a.mp4", overwrite=True) as video:
        video.write(numbered(7))
    assert number_of(read_video("a.mp4")[0][0]) == 7


def test_a_file_that_appears_during_writing_is_kept():
    with VideoWriter("a.mp4") as video:
        video.write(numbered(0))
        Path("a.mp4").write_text("from another process")
    assert (Path("a.mp4").read_text(), video.path.name) == ("from another process", "a-2.mp4")


def test_a_writer_with_no_frames_makes_no_file_and_a_closed_one_takes_no_more():
    with VideoWriter("a.mp4") as video:
        video.close()
    assert not [*Path().glob("*.mp4")]
    with pytest.raises(yd.YoloDeployError, match="is closed"):
        video.write(numbered(0))


def test_a_full_disk_is_an_error_and_ends_the_writer():
    video = VideoWriter("a.mp4")
    with room_for(0), pytest.raises(yd.YoloDeployError, match="cannot write"), video:
        for number in range(200):
            video.write(numbered(number))
    with pytest.raises(yd.YoloDeployError, match="is closed"):
        video.write(numbered(0))
    assert not [*Path().glob("*.mp4")]


@pytest.mark.parametrize(
    "path, fps, time, message",
    [
        ("a.avi", 30, 0, "must end in .mp4"),
        ("a.mp4", 0, 0, "fps="),
        ("a.mp4", float("nan"), 0, "fps="),
        ("a.mp4", 30, float("inf"), "time="),
    ],
)
def test_a_bad_argument_is_named(path, fps, time, message):
    with pytest.raises(yd.YoloDeployError, match=message), VideoWriter(path, fps) as video:
        video.write(numbered(0), time)
