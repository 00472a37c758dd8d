"""Staging and the resize kernel together give the network the pixels that the CPU does."""

import cv2
import numpy as np
import pytest

from benchmarks.gpu_kernels import upload
from tests.support import postprocess
from tests.support.heads import make_spec
from tests.support.marks import on_gpu
from yolo_deploy.backends.cuda import kernels, staging
from yolo_deploy.backends.cuda.parameters import ResizeSource
from yolo_deploy.backends.cuda.staging import Staging
from yolo_deploy.io.images.device import DeviceImage
from yolo_deploy.io.images.preprocessing import preprocess

pytestmark = on_gpu("kernel")


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def resized(stream, spec, images, change=lambda frame: None):
    """Return the network's input, and the bytes that were uploaded for it."""
    with stream.current():
        size = (staged := Staging(stream, spec, len(images))).fill(images)
        change(ResizeSource.from_address(staged.buffer.host_address))
        stream.upload(staged.buffer, size)
        result = stream.allocate_host_device(
            4 * len(images) * spec.channels * spec.height * spec.width
        )
        kernels.enqueue_resize(
            stream.launch, spec, len(images), staged.buffer.device, result.device
        )
        pixels = postprocess.get(stream, result, np.float32)
    return pixels.reshape(len(images), -1, spec.height, spec.width), size


@pytest.mark.parametrize(
    "fit", ["stretch", "letterbox", "rounded-letterbox", "corner", "crop", "antialiased-crop"]
)
@pytest.mark.parametrize("color", ["rgb", "bgr", "gray"])
def test_resize_gives_the_pixels_of_the_cpu(stream, fit, color):
    spec = make_spec(size=(100, 60), fit=fit, color=color)
    sizes = [(60, 100), (120, 200), (1080, 1920), (333, 127), (17, 23), (1, 1), (2, 900), (59, 99)]
    images = [noise(*size, 3) for size in (*sizes, (180, 300), (900, 1))]
    np.testing.assert_array_equal(resized(stream, spec, images)[0], preprocess(images, spec))


WHOLE = noise(400, 300, 4)
VIEWS = {
    "rgb": WHOLE[..., :3].copy()[..., ::-1],
    "bgra": WHOLE[..., :3],
    "rgba": WHOLE[..., 2::-1],
    "a wide crop": WHOLE[5:, 7:, :3],
    "a narrow crop": WHOLE[5:390, 7:30, :3],
    "a mirror image": WHOLE[:, ::-1, :3],
    "bottom-up": WHOLE[::-1, :, :3],
    "every other pixel": WHOLE[::2, ::2, :3],
    "every ninth column": WHOLE[:, ::9, :3],
    "rotated": np.rot90(WHOLE)[..., :3],
    "planes": WHOLE[:3].transpose(1, 2, 0),
    "reversed planes": noise(3, 250, 90).transpose(1, 2, 0)[..., ::-1],
    "in Fortran's order": np.asfortranarray(WHOLE[..., :3]),
    "broadcast grey": np.broadcast_to(WHOLE[..., :1].copy(), (400, 300, 3)),
    "one broadcast colour": np.broadcast_to(WHOLE[0, 0, :3], (400, 300, 3)),
    "one row": WHOLE[7:8, :, :3],
    "one column": WHOLE[:, 7:8, :3],
}


@pytest.mark.parametrize("height", [32, 224], ids=["some rows read", "every row read"])
@pytest.mark.parametrize("name", VIEWS)
def test_views_with_any_strides(stream, name, height):
    spec, view = make_spec(size=(64, height)), VIEWS[name]
    pixels, size = resized(stream, spec, [view])
    np.testing.assert_array_equal(pixels, preprocess([view.copy()], spec))
    assert size <= 4 * view.size + 8192


@pytest.mark.parametrize("name", ["rgb", "bgra", "rgba", "a wide crop", "rotated", "planes"])
def test_the_usual_views_are_copied_in_whole_lines_from_where_they_lie(name):
    lines = staging._HostPixels(view := VIEWS[name], np.arange(9))._bytes
    assert np.shares_memory(lines, view) and lines.strides[1] == 1 and lines.shape[1] >= 900


@pytest.mark.parametrize("view", [np.s_[:, :, :3], np.s_[::-1, 9:200, 2::-1]])
def test_an_image_on_the_gpu_gets_the_antialiased_crop(stream, view):
    spec = make_spec(size=(32, 32), fit="antialiased-crop")
    with stream.current():
        whole = DeviceImage(upload(stream, WHOLE), WHOLE.shape, WHOLE.strides, stream.handle, None)
    pixels, _ = resized(stream, spec, [whole[view]])
    np.testing.assert_array_equal(pixels, preprocess([WHOLE[view].copy()], spec))


def test_the_last_row_of_a_bgra_frame_is_not_read_past_its_end(stream):
    """On the simulated GPU, an unreadable page follows this memory."""
    spec = make_spec(size=(32, 32))
    with stream.current():
        frame = stream.allocate_host_device(72 * 48 * 4).host.reshape(72, 48, 4)
    frame[...] = noise(72, 48, 4)
    view = frame[..., 1:]
    np.testing.assert_array_equal(resized(stream, spec, [view])[0], preprocess([view], spec))


@pytest.mark.parametrize(
    "frame, fit, rows",
    [((2160, 3840), "stretch", 2 * 608), ((1824, 1824), "letterbox", 608)],
    ids=["4K", "a scale of 3"],
)
def test_only_the_rows_that_the_resize_reads_are_uploaded(stream, frame, fit, rows, monkeypatch):
    monkeypatch.setattr(staging, "_RESIZE_COST", 100)
    spec, image = make_spec(size=(608, 608), fit=fit), noise(*frame, 3)
    pixels, size = resized(stream, spec, [image])
    np.testing.assert_array_equal(pixels, preprocess([image], spec))
    assert size == pytest.approx(rows * image[0].size, rel=0.01)


@pytest.mark.parametrize("fit", ["stretch", "letterbox", "rounded-letterbox", "corner", "crop"])
@pytest.mark.parametrize("color", ["rgb", "gray"])
def test_a_large_frame_is_resized_before_its_upload_to_the_same_pixels(stream, fit, color):
    spec, frame = make_spec(size=(224, 256), fit=fit, color=color), noise(4000, 4300, 3)
    for view in (frame, frame[..., ::-1], frame[7:, 11:-5]):
        pixels, size = resized(stream, spec, [view])
        np.testing.assert_array_equal(pixels, preprocess([view], spec))
        assert size < 1.1 * 3 * 224 * 256


def test_resize_converts_nv12_as_opencv_does(stream):
    spec, padded = make_spec(), noise(120, 128)
    bgr = cv2.cvtColor(padded[:, :110].copy(), cv2.COLOR_YUV2BGR_NV12)

    def read_nv12_instead(frame):
        frame.pixels = postprocess.upload(stream, padded)
        frame.chroma = frame.pixels + 80 * 128
        frame.row_step, frame.column_step, frame.channel_step = 128, 1, 0

    pixels, _ = resized(stream, spec, [bgr], read_nv12_instead)
    np.testing.assert_array_equal(pixels, preprocess([bgr], spec))
