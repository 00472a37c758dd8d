"""Results are drawn on any image, with legible captions or a note on what to install."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import matplotlib
import numpy as np
import pytest
import torch
from PIL import Image

import yolo_deploy as yd
from tests.support.datasets import write_scenes
from yolo_deploy.core import progress
from yolo_deploy.io import fonts
from yolo_deploy.io.drawing import Annotator, draw
from yolo_deploy.io.images.synthetic import generated_scene

DEJAVU = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
BLANK = np.zeros((200, 300, 3), np.uint8)
BOTH = yd.Detections(np.float32([[50, 80, 150, 150]] * 2), np.float32([0.9, 0.5]), np.int32([0, 1]))


def draw_labels(*labels, font=None):
    """Return one box drawn with each of the labels, and the notes that this gave."""
    notes = []
    with progress.reporting_to(SimpleNamespace(note=notes.append)):
        return Annotator(labels, font)(BLANK, BOTH[: len(labels)]), notes


@pytest.fixture
def no_system_fonts(monkeypatch):
    monkeypatch.setenv("PATH", "")


def test_draw_gives_the_same_bgr_copy_for_every_kind_of_image(tmp_path):
    bgr, found = generated_scene(300, 200), replace(BOTH, class_names=["truck", "car"])
    rgb, expected = bgr[..., ::-1].copy(), Annotator(["truck", "car"])(bgr, BOTH)
    cv2.imwrite(str(path := tmp_path / "a.png"), bgr)
    planes = torch.from_numpy(rgb).permute(2, 0, 1)
    for image in (bgr, path, path.read_bytes(), Image.fromarray(rgb), planes):
        assert np.array_equal(draw(image, found), expected)
    assert np.array_equal(draw(rgb, found, rgb=True), expected)
    assert np.array_equal(bgr, generated_scene(300, 200)) and not np.array_equal(bgr, expected)
    assert not np.shares_memory(draw(bgr, found[:0]), bgr)


def test_draw_captions_a_classification_with_its_best_class():
    def drawn(*names, image=BLANK):
        return draw(image, yd.Classification(np.float32([0.2, 0.8]), names))

    assert drawn("cat", "dog")[:10, :30].any() and not drawn("cat", "dog")[30:].any()
    assert np.array_equal(drawn("cat", "dog"), drawn("fox", "dog"))
    assert not np.array_equal(drawn("cat", "dog"), drawn("cat", "fox"))
    assert np.array_equal(drawn(), drawn("class 0", "class 1"))
    assert drawn("cat", "dog", image=BLANK[:1, :1]).any()


def test_draw_takes_a_font_and_one_result():
    found = replace(BOTH[:1], class_names=["кот"])
    assert np.array_equal(draw(BLANK, found, font=str(DEJAVU)), draw_labels("кот", font=DEJAVU)[0])
    with pytest.raises(yd.YoloDeployError, match="one image, not list"):
        draw(BLANK, [found])


def test_both_classes_of_one_box_get_a_caption():
    assert draw_labels("truck", "car")[0].any(2).sum() > draw_labels("truck")[0].any(2).sum() + 400
    assert not BLANK.any()


def test_a_label_with_no_font_is_drawn_by_number_and_told_once(no_system_fonts):
    image, (note,) = draw_labels("犬", "кот")
    assert np.array_equal(image, draw_labels("class 0", "class 1")[0])
    assert "犬" in note and "Noto" in note and "`font=`" in note


def test_the_users_font_draws_each_letter(no_system_fonts):
    (cat, notes), (whale, _) = draw_labels("кот", font=DEJAVU), draw_labels("кит", font=DEJAVU)
    assert not notes and not np.array_equal(cat, whale)
    assert draw_labels("犬", font=DEJAVU)[1]


def test_an_installed_font_is_found(tmp_path, monkeypatch):
    if not shutil.which("fc-match"):
        pytest.skip("needs fontconfig")
    shutil.copy(DEJAVU, tmp_path)
    settings = f"<fontconfig><dir>{tmp_path}</dir><cachedir>{tmp_path}</cachedir></fontconfig>"
    (tmp_path / "fonts.conf").write_text(settings)
    monkeypatch.setenv("FONTCONFIG_FILE", str(tmp_path / "fonts.conf"))
    assert np.array_equal(draw_labels("σκύλος")[0], draw_labels("σκύλος", font=DEJAVU)[0])
    assert draw_labels("犬")[1]


def test_arabic_is_never_drawn_backwards(monkeypatch):
    monkeypatch.setattr(fonts.features, "check", lambda _: False)
    assert "FriBiDi" in draw_labels("سيارة", font=DEJAVU)[1][0]


@pytest.mark.parametrize("label", ["", " ", "a\nb", "\x1b[31m", "\0", "x" * 256])
@pytest.mark.parametrize("side", [1, 30])
def test_any_label_fits_any_image(label, side):
    annotate = Annotator([label])
    found = yd.Detections(np.float32([[0, 0, side, side]]), np.float32([1]), np.int32([0]))
    assert annotate(BLANK[:side, :side], found).any()


def test_the_commands_take_a_font_and_say_when_they_lack_one(run, small, no_system_fonts):
    Path("a.names").write_text("кот\nкит\nёж", "utf-8")
    for suffix in (".cfg", ".weights"):
        shutil.copyfile(small().with_suffix(suffix), f"模型{suffix}")
    run("export", "模型.cfg", "--names", "a.names", "-o", "m.onnx")
    detect = ("detect", "m.onnx", *write_scenes("photos", 1), "--conf", 0.08, "--save", "out")
    assert "give a font file as --font" in run(*detect).err
    assert "no font here" not in run(*detect, "--font", DEJAVU).err
    assert "a.names is not a .ttf" in run(*detect, "--font", "a.names").err
    report = run(
        "bench", "m.onnx", "--seconds", 0, "--backend", "onnxruntime", "--report", "r.html"
    )
    assert "may lack the letters of 模型" in report.err
