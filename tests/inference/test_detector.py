"""Detector, on good and bad images and model files."""

import struct
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import yolo_deploy as yd
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.heads import make_spec
from tests.support.videos import write_video
from yolo_deploy.io.images.preprocessing import LetterboxTransform, preprocess
from yolo_deploy.io.images.reading import read_image
from yolo_deploy.io.images.synthetic import generated_scene

SCENE = generated_scene(200, 120)
GRAY = cv2.cvtColor(SCENE, cv2.COLOR_BGR2GRAY)


@pytest.fixture(scope="module")
def detector(small):
    with yd.Detector(small(), confidence=0.08, batch=4) as detector:
        yield detector


def assert_same(found, expected):
    assert len(expected)
    assert_same_boxes(rows_of(found), rows_of(expected))


PIXELS = {
    "cropped": (SCENE[5:100, 20:150], SCENE[5:100, 20:150].copy()),
    "reversed": (SCENE[..., ::-1], SCENE[..., ::-1].copy()),
    "column-major": (np.asfortranarray(SCENE), SCENE),
    "gray": (GRAY, np.dstack([GRAY] * 3)),
    "alpha": (np.dstack([SCENE, np.full_like(GRAY, 255)]), SCENE),
    "16-bit": (SCENE.astype(np.uint16) * 257, SCENE),
}


@pytest.mark.parametrize("form", PIXELS)
def test_any_layout_of_pixels_as_an_array_or_a_file(detector, tmp_path, form):
    given, plain = PIXELS[form]
    path = tmp_path / "снимок 1.png"
    path.write_bytes(cv2.imencode(".png", given)[1])
    for found in detector([given, path, str(path)]):
        assert_same(found, detector(plain))


def test_a_phone_photo_is_turned_upright(tmp_path):
    jpeg = cv2.imencode(".jpg", SCENE)[1].tobytes()
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0)
    segment = b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif
    (tmp_path / "plain.jpg").write_bytes(jpeg)
    (tmp_path / "phone.jpg").write_bytes(jpeg[:2] + segment + jpeg[2:])
    upright = np.rot90(read_image(tmp_path / "plain.jpg"), -1)
    np.testing.assert_array_equal(read_image(tmp_path / "phone.jpg"), upright)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_file_that_is_cut_short(tmp_path, suffix, share):
    content = cv2.imencode(suffix, SCENE)[1].tobytes()
    (path := tmp_path / f"cut{suffix}").write_bytes(content[: int(share * len(content))])
    with pytest.raises(yd.YoloDeployError, match="is damaged"):
        read_image(path)


@pytest.mark.parametrize(
    "image, message",
    [
        (None, "not NoneType"),
        (SCENE / 255, "not float64"),
        (SCENE.transpose(2, 0, 1), r"not \(3, 120, 200\)\. Its channels come first"),
        ([SCENE[None]], "shape"),
        (SCENE[:0], "shape"),
        ("missing.jpg", "does not exist"),
        (SCENE.astype(np.uint16) * 16, r"probably 10 or 12.* `\(image >> 4\)"),
        ("rtsp://me:a b@127.0.0.1/key", "^rtsp://127.0.0.1 is an address, not an image"),
    ],
    ids=range(8),
)
def test_what_is_not_an_image(detector, image, message):
    with pytest.raises(yd.YoloDeployError, match=message):
        detector(image)


def test_a_video_or_a_float_tiff_is_named_as_the_cause(detector, tmp_path):
    with pytest.raises(yd.YoloDeployError, match=r"clip.mp4 is a video.*stream\(\)"):
        detector(write_video(tmp_path / "clip.mp4", 1))
    for pixels in (SCENE, GRAY):
        cv2.imwrite(str(tmp_path / "a.tif"), np.float32(pixels / 255))
        with pytest.raises(yd.YoloDeployError, match=r"a\.tif holds float32 samples"):
            detector(tmp_path / "a.tif")


def test_an_arrays_fourth_channel_is_ignored(detector):
    assert_same(detector(np.dstack([SCENE, np.zeros_like(GRAY)])), detector(SCENE))


def test_batches_and_threads_equal_single_runs(detector):
    images = [generated_scene(90 + 20 * seed, 100, seed) for seed in range(9)]
    with ThreadPoolExecutor(8) as pool:
        results = zip(images, detector(images), pool.map(detector, images), strict=True)
    for image, batched, threaded in results:
        assert_same(batched, detector(image))
        assert_same(threaded, detector(image))
    assert detector([]) == []


def test_detections_are_indexed_like_arrays(detector):
    found = detector(SCENE)
    mask = found.confidence > np.median(found.confidence)
    np.testing.assert_array_equal(found[mask].xyxy, found.xyxy[mask])
    assert found[0].xyxy.shape == (1, 4)
    assert len(found[1:3]) == 2
    nothing = detector(SCENE, confidence=1)
    assert (len(nothing), nothing.xyxy.shape, nothing.class_id.dtype) == (0, (0, 4), np.int32)


def test_letterbox_pads_with_grey_and_clips_a_box_that_ends_in_the_padding():
    spec, frame = make_spec(size=(416, 416), fit="letterbox"), np.zeros((1080, 1920, 3), np.uint8)
    frame[..., 2] = 255
    (red, green, _), transform = preprocess([frame], spec)[0], LetterboxTransform.of(frame, spec)
    assert red[:, 0].tolist() == [0.5] * 91 + [1] * 234 + [0.5] * 91
    assert not green[91:325].any()
    found = transform.to_source(np.float32([[104, 208, 208, 400], [-9, 20, 52, 130]]))
    np.testing.assert_allclose(found, [[480, 540, 960, 1080], [0, 0, 240, 180]], atol=1e-3)


def test_a_closed_detector(small):
    with yd.Detector(small()) as detector:
        detector.close()
    with pytest.raises(yd.YoloDeployError, match="closed"):
        detector(SCENE)


def test_a_classifier_finds_no_boxes(small):
    with pytest.raises(yd.YoloDeployError, match="is a classifier"):
        yd.Detector(small("classifier"))


@pytest.mark.parametrize(
    "name, length, message",
    [
        ("renamed.engine", None, "is an ONNX file, not an engine"),
        ("empty.engine", 0, "is empty"),
        ("cut.onnx", 5000, "cut short"),
        ("model.cfg", None, r"yd\.export"),
    ],
)
def test_a_file_that_is_not_what_it_is_called(small, tmp_path, name, length, message):
    (tmp_path / name).write_bytes(small().read_bytes()[:length])
    with pytest.raises(yd.YoloDeployError, match=message):
        yd.Detector(tmp_path / name)


@pytest.mark.parametrize("options", [{"device": "cuda"}, {"device": 0}, {"backend": "tensorrt"}])
def test_a_gpu_that_cannot_start_is_an_error_and_not_a_run_on_the_cpu(small, without_gpu, options):
    with pytest.raises(yd.YoloDeployError, match=r"NVIDIA|cuda\.bindings"):
        yd.Detector(small(), **options)


def test_one_call_can_ask_for_class_agnostic_nms(detector, small):
    found = detector(SCENE, agnostic=True)
    assert 0 < len(found) < len(detector(SCENE))
    expected = yd.Detector(small(), confidence=0.08, agnostic=True)(SCENE)
    assert_same_boxes(rows_of(found), rows_of(expected))
