"""Image files are read as a viewer shows them: at their depth, upright, and with every frame."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

import yolo_deploy as yd
from tests.support.image_files import (
    GRAY,
    SCENE,
    STATED_DEPTHS,
    widened,
    write_erased,
    write_frames,
)
from tests.support.videos import number_of
from yolo_deploy.io.images.reading import read_image

NOTHING = ("--conf", 0.99)


@pytest.fixture(scope="module")
def detector(small):
    with yd.Detector(small(), batch=2) as detector:
        yield detector


@pytest.mark.parametrize("name", STATED_DEPTHS)
def test_a_stated_depth_is_obeyed(tmp_path, name):
    (path := tmp_path / name).write_bytes(STATED_DEPTHS[name]())
    assert np.abs(read_image(path) - np.int16(GRAY[..., None])).max() <= (2 if "7" in name else 0)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm"])
def test_an_unstated_depth_is_asked_for(run, small, name):
    cv2.imwrite(name, widened(SCENE, 12))
    cv2.imwrite("plain.png", SCENE)
    for command in (("detect", small(), "--conf", 0.1), ("classify", small("classifier"))):
        refused = run(*command, name)
        assert (refused.status, refused.out) == (1, "") and "--bit-depth" in refused.err
        found = run(*command, name, "--bit-depth", 12).out
        assert found.replace(name, "plain.png") == run(*command, "plain.png").out
    assert "does not fit in 10 bits" in run("detect", small(), name, "--bit-depth", 10).err


@pytest.mark.parametrize("name", ["a.avif", "a.jpg", "a.png", "a.webp", "a.tif"])
def test_every_orientation_is_upright_alone_and_in_a_stream(detector, tmp_path, name):
    pil_image = Image.fromarray(SCENE).convert("RGB" if name == "a.jpg" else "RGBA")
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        pil_image.save(path := tmp_path / name, exif=exif, speed=10)
        expected = np.int16(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))[..., ::-1]
        for found in (read_image(path), next(detector.stream(path)).image):
            assert found.shape == expected.shape and np.abs(found - expected).mean() < 1


@pytest.mark.parametrize("name", ["a.gif", "a.tif", "a.png", "a.webp", "a.avif", "a.mpo"])
def test_every_frame_is_run_and_saved(run, small, detector, name):
    result = run("detect", small(), write_frames(name), "--json", "--save", "out", *NOTHING)
    assert [json.loads(line)["frame"] for line in result.out.splitlines()] == [0, 1, 2]
    saved = sorted(Path("out").iterdir())
    assert [(path.stem, number_of(read_image(path))) for path in saved] == [
        (f"a-frame{number}", number) for number in range(3)
    ]
    assert f"{name}, frame 2 (96x64)" in run("classify", small("classifier"), name).out
    for source in (name, [name]):
        assert [number_of(frame.image) for frame in detector.stream(source)] == [0, 1, 2]


def test_an_animation_keeps_its_times_and_a_call_says_what_it_left(detector, tmp_path, caplog):
    path = write_frames(tmp_path / "a.gif")
    assert [frame.time for frame in detector.stream(path)] == pytest.approx([0, 0.2, 0.4])
    detector(path)
    assert "a.gif has 3 frames, and only the first was read" in caplog.text


def test_a_cut_animation_gives_its_first_frames_and_an_error(run, small):
    content = Path(write_frames("a.png")).read_bytes()
    Path("a.png").write_bytes(content[:-500])
    result = run("detect", small(), "a.png", "--json")
    assert (result.status, len(result.out.splitlines())) == (1, 2)
    assert "a.png is damaged" in result.err


@pytest.mark.parametrize(
    "name", ["a.png", "16.png", "palette.png", "a.webp", "a.avif", "a.gif", "a.jp2", "a.bmp"]
)
def test_an_erased_region_stays_erased(run, small, name):
    run("detect", small(), write_erased(Path(name)), "--save", "out", *NOTHING)
    saved = cv2.imread(str(next(Path("out").iterdir())))
    assert saved[:, :48].max() <= 2
    assert np.abs(saved[:, 48:] - np.int16(SCENE | 64)[:, 48:]).mean() < 12


def test_a_grey_tiff_is_blended_and_a_bitmap_with_no_alpha_anywhere_is_not(tmp_path):
    grey = np.dstack([SCENE[..., 0] | 64, 0 * SCENE[..., 0]])
    grey[:, 48:, 1] = 255
    Image.fromarray(grey).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(
        read_image(tmp_path / "a.tif")[..., 0], grey[..., 0] & grey[..., 1]
    )
    cv2.imwrite(str(tmp_path / "a.bmp"), np.dstack([SCENE, 0 * SCENE[..., 0]]))
    np.testing.assert_array_equal(read_image(tmp_path / "a.bmp"), SCENE)


@pytest.mark.parametrize("name", STATED_DEPTHS)
def test_a_damaged_header_never_gives_a_traceback(tmp_path, name):
    content, random, refusals = STATED_DEPTHS[name](), np.random.default_rng(0), 0
    for _ in range(40):
        damaged = bytearray(content)
        damaged[random.integers(-130, 50)] = random.integers(256)
        (path := tmp_path / name).write_bytes(damaged[: random.choice([20, len(content)])])
        try:
            assert read_image(path).dtype == np.uint8
        except yd.YoloDeployError:
            refusals += 1
    assert refusals
