"""Arrays, tensors, PIL images and encoded bytes all give the same BGR pixels."""

import io
import subprocess
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import yolo_deploy as yd
from tests.support.image_files import GRAY, SCENE, STATED_DEPTHS, widened, write_erased
from yolo_deploy.io.images.inputs import as_host_image, prepare_input, split_batch
from yolo_deploy.io.images.reading import read_image
from yolo_deploy.io.video.sources import as_video

BGR = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
RGB = BGR[..., ::-1].copy()
PNG = cv2.imencode(".png", BGR)[1].tobytes()
assert_equal = np.testing.assert_array_equal


def dlpack_only(array):
    return SimpleNamespace(__dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__)


def on_gpu(array, **methods):
    """Describe a host array as CUDA memory. Nothing here reads through the description."""
    return SimpleNamespace(__cuda_array_interface__=array.__array_interface__, **methods)


@pytest.mark.parametrize("rgb", [False, True])
def test_sources_with_a_known_channel_order_ignore_rgb(tmp_path, rgb):
    (path := tmp_path / "a.png").write_bytes(PNG)
    planes = torch.from_numpy(RGB.transpose(2, 0, 1).copy())
    encoded = (PNG, bytearray(PNG), memoryview(PNG))
    for source in (path, str(path), *encoded, Image.fromarray(RGB), planes):
        assert_equal(prepare_input(source, rgb), BGR)
        assert_equal(as_host_image(source, rgb), BGR)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, dlpack_only])
def test_channels_last_pixels_obey_rgb_and_are_not_copied(wrap):
    assert_equal(prepare_input(wrap(BGR), False), BGR)
    assert_equal(image := prepare_input(wrap(RGB), True), BGR)
    assert np.shares_memory(image, RGB)
    assert_equal(prepare_input(wrap(GRAY), False), np.dstack([GRAY] * 3))


def test_channels_first_tensors_may_be_gray_or_have_alpha():
    assert_equal(prepare_input(torch.from_numpy(GRAY)[None], False), np.dstack([GRAY] * 3))
    rgba = torch.from_numpy(np.dstack([RGB, RGB[..., :1]])).permute(2, 0, 1)
    assert_equal(prepare_input(rgba, False), BGR)


@pytest.mark.parametrize(
    "source, message",
    [
        (torch.rand(3, 20, 30), "not torch.float32.*by 255"),
        (torch.rand(20, 30, 3, requires_grad=True), "by 255"),
        (torch.rand(3, 20, 30).bfloat16(), "by 255"),
        (torch.zeros(3, 20, 30, dtype=torch.int64), "not int64"),
        (torch.zeros(2, 20, 30, dtype=torch.uint8), "shape"),
        (torch.zeros(20, 30, 3, dtype=torch.uint8).to_sparse(), "host memory"),
        (BGR.transpose(2, 0, 1), "channels come first"),
        (b"", "is damaged"),
        (b"photo.jpg", "is damaged"),
        (PNG[:200], "is damaged"),
        (Image.open(io.BytesIO(PNG[:200])), "cannot be read"),
        (Image.fromarray(np.float32(GRAY / 255)), "range is unknown"),
        (Image.fromarray(np.int32(GRAY) - 300), "range is unknown"),
        (Image.fromarray(widened(GRAY, 12)), "probably 10 or 12"),
        (Image.new("RGB", (0, 0)), "empty"),
        (Image.new("1", (20_000, 20_000)), "the limit is"),
        (3, "not int"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_an_unusable_image_is_refused_with_the_cause(source, message):
    with pytest.raises(yd.YoloDeployError, match=message):
        prepare_input(source, False)


@pytest.mark.parametrize("mode", Image.MODES)
def test_every_pil_mode_is_read(mode):
    gray = np.tile(np.uint8([0, 255]).repeat(8), (8, 1))
    if mode.startswith("I;16"):
        image = Image.frombytes(mode, (16, 8), widened(gray, 16).tobytes())
    else:
        image = Image.fromarray(gray).convert("LA" if mode == "La" else "RGB")
        image = (image.convert("RGBA") if mode == "RGBa" else image).convert(mode)
    assert np.abs(prepare_input(image, False) - np.int16(gray)[..., None]).max() <= 2


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".avif"])
def test_pil_images_and_bytes_are_upright_as_their_file_is(tmp_path, suffix):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        Image.fromarray(SCENE).save(path := tmp_path / f"a{suffix}", exif=exif, speed=10)
        assert_equal(prepare_input(path.read_bytes(), False), expected := read_image(path))
        with Image.open(path) as image:
            assert np.abs(prepare_input(image, False) - np.int16(expected)).mean() < 1


@pytest.mark.parametrize("name", ["a.png", "palette.png", "a.gif"])
def test_a_transparent_pil_image_is_blended_as_its_file_is(tmp_path, name):
    with Image.open(path := write_erased(tmp_path / name)) as image:
        assert_equal(prepare_input(image, False), read_image(path))


@pytest.mark.parametrize("name", STATED_DEPTHS)
def test_bytes_keep_their_stated_bit_depth(tmp_path, name):
    (path := tmp_path / name).write_bytes(content := STATED_DEPTHS[name]())
    assert_equal(prepare_input(content, False), read_image(path))


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, dlpack_only])
def test_a_four_dimensional_array_is_split_into_views(wrap):
    batch = np.stack([BGR, RGB])
    images = [prepare_input(image, False) for image in split_batch(wrap(batch))]
    assert_equal(images, batch)
    assert all(np.shares_memory(image, batch) for image in images)
    assert split_batch(wrap(batch[:0])) == []
    assert split_batch(wrap(BGR)) is None


def test_lists_and_channels_first_tensors_are_batches_and_other_sources_are_not():
    (image,) = split_batch(torch.from_numpy(RGB).permute(2, 0, 1)[None])
    assert_equal(prepare_input(image, False), BGR)
    assert split_batch(["a.jpg"]) == ["a.jpg"] and split_batch(()) == ()
    assert all(split_batch(one) is None for one in ("a.jpg", PNG, Image.fromarray(RGB), None))


@pytest.mark.parametrize("step", [1, -2])
def test_a_batch_on_the_gpu_is_split_into_views(step):
    batch = np.stack([BGR] * 4)[::step]
    for view, image in zip(split_batch(on_gpu(batch)), batch[..., ::-1], strict=True):
        view = prepare_input(view, True)
        assert (view.address, view.shape) == (image.ctypes.data, image.shape)
        assert view.strides == image.strides
    assert split_batch(on_gpu(BGR)) is None


def test_a_gpu_array_is_copied_to_the_host_if_it_has_a_method_for_that():
    assert_equal(as_host_image(on_gpu(RGB, get=lambda: RGB), rgb=True), BGR)
    with pytest.raises(yd.YoloDeployError, match="in GPU memory"):
        as_host_image(on_gpu(RGB))


def test_arrays_need_neither_torch_nor_pillow():
    code = (
        "import sys, numpy; from yolo_deploy.io.images.inputs import *; "
        "prepare_input(split_batch(numpy.zeros((1, 4, 4, 3), 'uint8'))[0], True); "
        "assert not {'torch', 'PIL'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("image", [PNG, Image.fromarray(RGB), torch.from_numpy(BGR)], ids=type)
def test_a_stream_takes_a_list_of_images_and_refuses_a_single_one(image):
    assert_equal([frame for frame, _ in as_video([image]).frames()], [BGR])
    with pytest.raises(yd.YoloDeployError, match="iterable of images"):
        as_video(image)
