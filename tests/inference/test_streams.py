"""Detector.stream, on files, live sources and iterables of images."""

import gc
import pickle
import subprocess
import sys
import threading
import time
import traceback
from fractions import Fraction
from itertools import islice

import numpy as np
import pytest

import yolo_deploy as yd
from tests.conftest import ROOT
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.videos import PASSWORD, camera, number_of, numbered, read_video, write_video
from yolo_deploy.io.video import feeds
from yolo_deploy.io.video.base import Timeline

IMAGES = [numbered(number) for number in range(6)]


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module")
def detector(small):
    with yd.Detector(small(), confidence=0.1, batch=4) as detector:
        yield detector


def test_a_file_loses_no_frame_to_a_slow_reader(detector, tmp_path):
    path = write_video(tmp_path / "a: b.mp4", 30)
    expected, times, _ = read_video(path)
    frames = [time.sleep(0.003) or frame for frame in detector.stream(path, iou=0.3)]
    assert [(frame.index, number_of(frame.image)) for frame in frames] == [
        (n, n) for n in range(30)
    ]
    np.testing.assert_allclose([frame.time for frame in frames], times)
    for frame, image in zip(frames, expected, strict=True):
        assert np.abs(frame.image.astype(int) - image).max() <= 2
        assert_same_boxes(rows_of(frame.detections), rows_of(detector(frame.image, iou=0.3)))
    assert len(frames[-1].detections)


def test_files_take_turns_and_share_batches(detector, tmp_path, monkeypatch):
    monkeypatch.setattr(feeds, "MAX_OPEN_FILES", 2)
    paths = [write_video(tmp_path / f"{count}.mkv", count) for count in (2, 14, 3)]
    batches, infer = [], detector.runner.infer
    monkeypatch.setattr(
        detector.runner, "infer", lambda i, t: batches.append(len(i)) or infer(i, t)
    )
    order = [
        time.sleep(0.01) or (f.source.position, number_of(f.image)) for f in detector.stream(paths)
    ]
    assert order[:8] == [(0, 0), (1, 0), (0, 1), (1, 1), (1, 2), (2, 0), (1, 3), (2, 1)]
    assert len(set(order)) == sum(batches) == 19
    assert max(batches) == 4


def test_work_goes_on_while_the_caller_is_busy_but_not_without_end(detector):
    buffer, made, ahead = IMAGES[0].copy(), [], threading.Event()

    def refill():
        for number in range(200):
            buffer[...] = numbered(number)
            made.append(number)
            if number == 8:
                ahead.set()
            yield buffer

    with detector.stream(refill()) as frames:
        first = next(frames)
        assert ahead.wait(10)
        time.sleep(0.1)
        assert len(made) < 20
        assert [number_of(frame.image) for frame in (first, *frames)] == list(range(200))


def test_a_phones_rotation_is_applied(detector, tmp_path):
    path = write_video(tmp_path / "a.mov", 2, rotation=-90)
    found, expected = next(detector.stream(path)).image, read_video(path)[0][0]
    assert found.shape == expected.shape == (96, 64, 3)
    assert np.abs(found.astype(int) - expected).max() <= 2


def test_a_mirrored_video(detector, tmp_path):
    frame = next(detector.stream(write_video(tmp_path / "a.mov", 1, hflip=True)))
    assert np.abs(frame.image[:, ::-1].astype(int) - numbered(0)).mean() < 12
    assert pickle.loads(pickle.dumps(frame)).source.name == frame.source.name


def test_a_title_that_is_not_utf_8(detector, tmp_path):
    before, after = write_video(path := tmp_path / "a.avi", 3).read_bytes().split(b"Cafe")
    path.write_bytes(before + "Café".encode("cp1252") + after)
    assert [number_of(frame.image) for frame in detector.stream(path)] == [0, 1, 2]


def test_an_unknown_codec_is_named_as_the_cause(detector, tmp_path):
    path = write_video(tmp_path / "a.mkv", 3)
    path.write_bytes(path.read_bytes().replace(b"V_MPEG4/ISO/AVC", b"V_UNHEARD/OF/IT"))
    with pytest.raises(yd.YoloDeployError, match="codec that FFmpeg cannot decode"):
        list(detector.stream(path))


def test_time_never_runs_back():
    times = map(Timeline(Fraction(10)).advance, [5, 5.1, 0, 0.5, 30_000, 30_002, None])
    np.testing.assert_allclose([*times], [0, 0.1, 0.2, 0.7, 30_000.2, 30_002.2, 30_002.3])


@pytest.mark.parametrize("name, options", [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_cut_file_gives_its_frames_and_then_an_error(detector, tmp_path, name, options):
    path = write_video(tmp_path / name, 100, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with pytest.raises(yd.YoloDeployError, match=r"cut short: \d+ frames could be read"):
        frames += detector.stream(path)
    assert len(frames) > 20


def zero_the_middle(path, start, stop):
    content = bytearray(path.read_bytes())
    start, stop = int(start * len(content)), int(stop * len(content))
    content[start:stop] = bytes(stop - start)
    path.write_bytes(content)


@pytest.mark.parametrize(
    "name, codec",
    [
        ("a.mkv", "h264"),
        ("a.webm", "libvpx"),
        ("a.ts", "h264"),
        ("a.avi", "h264"),
        ("a.wmv", "wmv2"),
        ("a.flv", "h264"),
    ],
)
def test_a_zeroed_middle_gives_the_other_frames_and_then_an_error(detector, tmp_path, name, codec):
    path = write_video(tmp_path / name, 80, codec=codec)
    assert len([*detector.stream(path)]) == 80
    zero_the_middle(path, 0.3, 0.6)
    for _ in range(2):  # FFmpeg logs the same words again, which PyAV would leave out.
        frames = []
        with pytest.raises(yd.YoloDeployError, match=r"damaged or cut short: \d+ frames"):
            frames += detector.stream(path)
        assert len(frames) < 80 and number_of(frames[-1].image) == 79


def test_an_avi_whose_frames_stand_alone_is_damaged_if_some_are_lost(detector, tmp_path):
    path = write_video(tmp_path / "a.avi", 80, codec="ffvhuff")
    zero_the_middle(path, 0.45, 0.55)
    with pytest.raises(yd.YoloDeployError, match="damaged or cut short"):
        list(detector.stream(path))


@pytest.mark.parametrize("name, first", [("b-frames.avi", 0), ("wraps.ts", 25 * 95_442)])
def test_times_are_even_where_the_containers_clock_is_not(detector, tmp_path, name, first):
    path = write_video(tmp_path / name, 80, ticks=range(first, first + 80))
    times = [frame.time for frame in detector.stream(path)]
    assert times == pytest.approx([number / 25 for number in range(80)], abs=0.001)


def test_packets_missing_from_a_transport_stream_are_damage(detector, tmp_path):
    content = write_video(path := tmp_path / "a.ts", 40).read_bytes()
    path.write_bytes(content[: 188 * 70] + content[188 * 75 :])
    with pytest.raises(yd.YoloDeployError, match="damaged"):
        list(detector.stream(path))


@pytest.mark.parametrize("starts", [(0, 0), (0, 23), (50_000, 0)])
def test_joined_transport_streams_are_whole(detector, tmp_path, starts):
    parts = [
        write_video(tmp_path / "a.ts", 23, ticks=range(s, s + 23)).read_bytes() for s in starts
    ]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(parts))
    frames = [*detector.stream(path)]
    assert [number_of(frame.image) for frame in frames] == [*range(23)] * 2
    assert frames[-1].time == pytest.approx(45 / 25, abs=0.1)


def test_a_last_frame_that_is_held_is_no_damage(detector, tmp_path):
    path = write_video(tmp_path / "a.mp4", 3, ticks=[0, 100, 200])
    assert [frame.time for frame in detector.stream(path)] == [0, 4, 8]


@pytest.mark.parametrize(
    "source, message",
    [
        ("missing.mp4", "does not exist"),
        (IMAGES[0], "iterable of images"),
        (__file__, "cannot open"),
        ([], "at least one"),
    ],
    ids=["missing", "one image", "not a video", "none"],
)
def test_what_is_not_a_source(detector, source, message):
    with pytest.raises(yd.YoloDeployError, match=message):
        list(detector.stream(source))


def test_leaving_the_loop_ends_its_threads(detector, tmp_path):
    before, path = threading.active_count(), write_video(tmp_path / "a.mp4", 60)
    for _ in detector.stream(path, path):
        assert threading.active_count() > before
        break
    gc.collect()
    assert threading.active_count() <= before


def test_a_live_source_drops_stale_frames_and_counts_them(detector):
    with camera() as address, detector.stream(address) as stream:
        frames = [time.sleep(0.05) or frame for frame in islice(stream, 8)]
        (source,) = stream.sources
    assert [number_of(frame.image) for frame in frames] == [frame.index % 256 for frame in frames]
    assert source.dropped >= frames[-1].index - 7 > 8
    assert source.name == address.replace(f"admin:{PASSWORD}@", "").removesuffix("/video")


def test_a_live_source_reconnects(detector, monkeypatch, caplog):
    monkeypatch.setattr(feeds, "RETRY_SECONDS", (0.01, 0.01))
    caplog.set_level("INFO", "yolo_deploy")
    with camera(frames_a_connection=5) as address, detector.stream(address) as stream:
        frame = next(frame for frame in stream if frame.index >= 12)
    assert frame.source.reconnections >= 2
    assert number_of(frame.image) == frame.index % 5
    assert "Reconnecting to http://127.0.0.1" in caplog.text
    assert PASSWORD not in caplog.text


def test_a_wrong_password_fails_at_once_and_is_not_shown(detector):
    with camera() as address, pytest.raises(yd.YoloDeployError, match="401") as raised:
        next(detector.stream(address.replace(PASSWORD, PASSWORD[::-1])))
    assert PASSWORD[::-1] not in "".join(traceback.format_exception(raised.value))


def test_the_camera_example(small, tmp_path):
    command = [
        sys.executable,
        ROOT / "examples/camera_loop.py",
        small(),
        write_video(tmp_path / "a.mp4", 9),
    ]
    assert subprocess.run(command, check=True, capture_output=True, text=True).stdout.startswith(
        "0.00 s: {"
    )


def test_a_frame_shows_its_source_and_its_boxes(detector):
    frame = next(detector.stream(IMAGES))
    assert repr(frame) == f"<Frame: frames, frame 0 at 0.00 s, {frame.detections!r}>"
