"""Captions in any language are legible, or the user is told what to install."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest

import yolo_deploy as yd
from tests.support.datasets import write_scenes
from yolo_deploy.io import fonts
from yolo_deploy.io.drawing import Annotator

DEJAVU = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
BLANK = np.zeros((200, 300, 3), np.uint8)
BOTH = yd.Detections(np.float32([[50, 80, 150, 150]] * 2), np.float32([0.9, 0.5]), np.int32([0, 1]))


def draw(*labels, font=None):
    notes = []
    annotate = Annotator(labels, SimpleNamespace(note=notes.append), font)
    return annotate(BLANK, BOTH[: len(labels)]), notes


@pytest.fixture
def no_system_fonts(monkeypatch):
    monkeypatch.setenv("PATH", "")


def test_both_classes_of_one_box_get_a_caption():
    assert draw("truck", "car")[0].any(2).sum() > draw("truck")[0].any(2).sum() + 400
    assert not BLANK.any()


def test_a_label_with_no_font_is_drawn_by_number_and_told_once(no_system_fonts):
    image, (note,) = draw("犬", "кот")
    assert np.array_equal(image, draw("class 0", "class 1")[0])
    assert "犬" in note and "Noto" in note and "--font" in note


def test_the_users_font_draws_each_letter(no_system_fonts):
    (cat, notes), (whale, _) = draw("кот", font=DEJAVU), draw("кит", font=DEJAVU)
    assert not notes and not np.array_equal(cat, whale)
    assert draw("犬", font=DEJAVU)[1]


def test_an_installed_font_is_found(tmp_path, monkeypatch):
    if not shutil.which("fc-match"):
        pytest.skip("needs fontconfig")
    shutil.copy(DEJAVU, tmp_path)
    settings = f"<fontconfig><dir>{tmp_path}</dir><cachedir>{tmp_path}</cachedir></fontconfig>"
    (tmp_path / "fonts.conf").write_text(settings)
    monkeypatch.setenv("FONTCONFIG_FILE", str(tmp_path / "fonts.conf"))
    assert np.array_equal(draw("σκύλος")[0], draw("σκύλος", font=DEJAVU)[0])
    assert draw("犬")[1]


def test_arabic_is_never_drawn_backwards(monkeypatch):
    monkeypatch.setattr(fonts.features, "check", lambda _: False)
    assert "FriBiDi" in draw("سيارة", font=DEJAVU)[1][0]


@pytest.mark.parametrize("label", ["", " ", "a\nb", "\x1b[31m", "\0", "x" * 256])
@pytest.mark.parametrize("side", [1, 30])
def test_any_label_fits_any_image(label, side):
    annotate = Annotator([label], SimpleNamespace(note=print))
    found = yd.Detections(np.float32([[0, 0, side, side]]), np.float32([1]), np.int32([0]))
    assert annotate(BLANK[:side, :side], found).any()


def test_the_commands_take_a_font_and_say_when_they_lack_one(run, small, no_system_fonts):
    Path("a.names").write_text("кот\nкит\nёж", "utf-8")
    for suffix in (".cfg", ".weights"):
        shutil.copyfile(small().with_suffix(suffix), f"模型{suffix}")
    run("export", "模型.cfg", "--names", "a.names", "-o", "m.onnx")
    detect = ("detect", "m.onnx", *write_scenes("photos", 1), "--conf", 0.08, "--save", "out")
    assert "no font here" in run(*detect).err
    assert "no font here" not in run(*detect, "--font", DEJAVU).err
    assert "a.names is not a .ttf" in run(*detect, "--font", "a.names").err
    report = run(
        "bench", "m.onnx", "--seconds", 0, "--backend", "onnxruntime", "--report", "r.html"
    )
    assert "may lack the letters of 模型" in report.err
