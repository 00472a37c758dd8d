"""An image is resized to the network's input as the model's own framework does it."""

from dataclasses import replace

import cv2
import numpy as np
import onnxruntime
import PIL.Image
import pytest

import yolo_deploy as yd
from tests.support.boxes import assert_same_boxes, output_rows, rows_of
from tests.support.heads import make_spec
from yolo_deploy.io.images.preprocessing import accepts_uint8_input, preprocess, preprocess_uint8
from yolo_deploy.io.images.synthetic import generated_scene

SCENE = generated_scene(120, 80)


@pytest.mark.parametrize("options, top", [({}, 0), ({"net": "letter_box=1"}, 5)], ids=["0", "1"])
def test_a_1080p_frame_is_resized_as_letter_box_says_and_its_boxes_clipped(small, options, top):
    frame, rows = cv2.resize(SCENE, (1920, 1080)), 64 - 2 * top
    pixels = np.full((1, 3, 64, 96), 0.5, np.float32)
    pixels[0, :, top : top + rows] = cv2.resize(frame, (96, rows)).transpose(2, 0, 1)[::-1] / 255
    feeds = {"images": pixels, "confidence": np.float32([0.05])}
    (expected,) = output_rows(onnxruntime.InferenceSession(small(**options)).run(None, feeds))
    assert ((expected[:, 1] < top + rows) & (expected[:, 3] > top + rows)).any()
    corners = (expected[:, :4] - [0, top] * 2) * ([1920 / 96, 1080 / rows] * 2)
    expected[:, :4] = np.clip(corners, 0, [1920, 1080] * 2)
    found = yd.Detector(small(**options), confidence=0.05)(frame)
    assert_same_boxes(rows_of(found), expected, pixels=0.1, edge=0.05)


SCENES = [generated_scene(90 + 25 * seed, 130 - 9 * seed, seed) for seed in range(7)]


@pytest.mark.parametrize("color", ["rgb", "bgr", "gray"])
@pytest.mark.parametrize(
    "fit", ["stretch", "rounded-letterbox", "corner", "crop", "antialiased-crop"]
)
def test_bytes_are_the_input_before_scaling(fit, color):
    spec = make_spec(fit=fit, color=color, pad_value=114 / 255)
    assert accepts_uint8_input(spec) and not accepts_uint8_input(
        replace(spec, fit="letterbox", pad_value=0.5)
    )
    for image in (SCENES[0], SCENES[6], generated_scene(160, 96)):
        before, scaled = image.copy(), preprocess_uint8(image, spec).transpose(2, 0, 1) / 255
        np.testing.assert_allclose(scaled, preprocess([image], spec)[0], 0, 1e-6)
        np.testing.assert_array_equal(image, before)


@pytest.mark.parametrize(
    "source, size, resized, left, top",
    [
        ((100, 75), (32, 32), (42, 32), 5, 0),
        ((64, 75), (32, 32), (32, 37), 0, 2),  # A margin of 2.5 rounds down, and one of 3.5 up.
        ((64, 79), (32, 32), (32, 39), 0, 4),
        ((9, 7), (32, 32), (41, 32), 4, 0),
        ((100, 75), (64, 32), (64, 32), 0, 0),
        ((400, 8), (32, 32), (1600, 32), 784, 0),
    ],
)
def test_an_antialiased_crop_has_torchvisions_pixels(source, size, resized, left, top):
    image = np.random.default_rng(0).integers(0, 256, (*source[::-1], 3), np.uint8)
    whole = np.array(PIL.Image.fromarray(image).resize(resized, PIL.Image.Resampling.BILINEAR))
    expected = whole[top : top + size[1], left : left + size[0], ::-1]
    found = preprocess_uint8(image, make_spec(size=size, fit="antialiased-crop"))
    np.testing.assert_array_equal(found, expected)
