"""yolo-detect reads depth, transparency and rotation as Python does."""

from pathlib import Path

import cv2
import pytest
from PIL import Image

from tests.support.cpp import assert_same_lines, detect, make, python_lines
from tests.support.image_files import SCENE, STATED_DEPTHS, widened, write_erased, write_frames


@pytest.fixture(autouse=True)
def built():
    make("cpp-sanitized")


def test_depth_transparency_and_rotation_give_pythons_boxes(small, run):
    paths = [write_erased(Path(name)) for name in ("a.png", "16.png", "a.webp", "a.bmp")]
    for name, content in STATED_DEPTHS.items():
        paths.append(Path(name))
        paths[-1].write_bytes(content())
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        for suffix in (".avif", ".png", ".webp"):
            paths.append(Path(f"{orientation}{suffix}"))
            # AVIF decoders agree exactly only on grey, which needs no conversion of colours.
            image = Image.fromarray(SCENE).convert("L" if suffix == ".avif" else "RGBA")
            image.save(paths[-1], exif=exif, lossless=True, speed=10)
    arguments = (small(), *paths, "--conf", 0.1)
    assert_same_lines(detect(*arguments)[0], python_lines(run, *arguments), 0.1)


def test_what_it_cannot_read_is_named(small, run):
    cv2.imwrite("dark.png", widened(SCENE, 12))
    cv2.imwrite("float.tif", SCENE.astype("float32"))
    animated = [write_frames(name) for name in ("a.tif", "a.gif")]
    lines, errors = detect(small(), "dark.png", "float.tif", *animated, status=1)
    assert "probably 10 or 12" in errors and "float.tif holds float32 samples" in errors
    assert errors.count("has 3 frames, and only the first was read") == len(lines) == 2
