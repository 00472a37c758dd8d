"""An image past the size limit is refused before it is decoded."""

import struct
import zlib

import cv2
import numpy as np
import pytest

from tests.support.limits import assert_refused_at_once
from yolo_deploy.io.images.reading import as_image


def claiming_png(side):
    png = bytearray(cv2.imencode(".png", np.zeros((8, 8), np.uint8))[1])
    struct.pack_into(">II", png, 16, side, side)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    return png


def claiming_jpeg(side):
    jpeg = bytearray(cv2.imencode(".jpg", np.zeros((8, 8), np.uint8))[1])
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, side, side)
    return jpeg


@pytest.mark.parametrize("claiming", [claiming_png, claiming_jpeg])
def test_an_image_file_is_refused_by_its_header(claiming, tmp_path):
    (path := tmp_path / "image").write_bytes(claiming(20_000))
    assert_refused_at_once(lambda: as_image(path), "20,000x20,000, and the limit is 268,435,456")


def test_an_array_past_the_limit():
    view = np.broadcast_to(np.uint8(0), (20_000, 20_000))
    assert_refused_at_once(lambda: as_image(view), "the limit is 268,435,456 pixels")
