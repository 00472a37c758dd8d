"""`detect --save` never loses a file."""

import signal
from pathlib import Path

import cv2
import pytest

from tests.support.videos import number_of, numbered, read_video, write_video
from yolo_deploy.cli import output


@pytest.fixture
def save(run, small):
    for number, day in enumerate(("mon", "tue")):
        Path("week", day).mkdir(parents=True)
        cv2.imwrite(f"week/{day}/1.png", numbered(number))
    return lambda *words, to="out": run("detect", small(), *words, "--save", to, "--conf", 0.99)


def numbers_in(folder):
    paths = Path(folder).rglob("*.png")
    return {path.relative_to(folder).as_posix(): number_of(cv2.imread(str(path))) for path in paths}


@pytest.mark.parametrize(
    "runs, expected",
    [
        ([["week/mon"], ["week/tue"]], {"mon/1.png": 0, "tue/1.png": 1}),
        ([["week/mon/1.png", "week/tue/1.png"]], {"mon/1.png": 0, "tue/1.png": 1}),
        ([["week/**"]], {"week/mon/1.png": 0, "week/tue/1.png": 1}),
        ([["week/mon/1.png"], ["week/tue/1.png"]], {"1.png": 0, "1-2.png": 1}),
    ],
)
def test_results_mirror_the_sources_folders(save, runs, expected):
    for sources in runs:
        assert save(*sources).status == 0
    assert numbers_in("out") == expected


def test_results_stay_inside_the_folder(save, monkeypatch):
    monkeypatch.chdir("week/mon")
    save(".", "../tue", to="../../out")
    assert numbers_in("../../out") == {"mon/1.png": 0, "tue/1.png": 1}


def test_a_result_is_replaced_only_on_request(save):
    save("week/mon/1.png")
    assert Path("out/1.png").read_bytes().endswith(b"IEND\xaeB`\x82")
    save("week/tue/1.png", "--overwrite")
    assert numbers_in("out") == {"1.png": 1}


def test_overwrite_spares_the_sources_and_the_results_of_the_same_run(save):
    cv2.imwrite("week/mon/1.pgm", numbered(7)[..., 1])
    for _ in range(2):
        save("week/mon/1.pgm", "week/mon/1.png", "--overwrite", to="week/mon")
    assert numbers_in("week/mon") == {"1.png": 0, "1-2.png": 7, "1-3.png": 0}


@pytest.mark.parametrize("options", [(), ("--overwrite",)])
def test_ctrl_c_on_a_rerun_loses_nothing(save, monkeypatch, options):
    write_video("clip.mp4", 60)
    save("clip.mp4")
    whole = Path("out/clip.mp4").read_bytes()
    # The progress bar advances after each frame, so this interrupts the run after its first.
    # It calls the handler itself, since a real signal would be sent to pytest's own process.
    presses = iter([signal.SIGINT])

    def advance(_):
        for number in presses:
            signal.getsignal(number)(number, None)

    monkeypatch.setattr(output, "_log_of_progress", lambda *_: advance)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        result = save("clip.mp4", *options)
    finally:
        signal.signal(signal.SIGINT, before)
    assert result.status == 130 and "saved as out/clip-2.mp4" in result.err
    assert Path("out/clip.mp4").read_bytes() == whole
    assert 0 < len(read_video("out/clip-2.mp4")[0]) < 60


def test_a_whole_video_overwrites_its_result_but_not_what_a_kill_left(save):
    Path("out").mkdir()
    for name in ("clip.mp4", "clip.unfinished.mp4"):
        Path("out", name).write_text("earlier")
    save(write_video("clip.mp4", 3), "--overwrite")
    assert len(read_video("out/clip.mp4")[0]) == 3
    assert [path.read_text() for path in Path("out").glob("clip.*.mp4")] == ["earlier"]
