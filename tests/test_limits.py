"""Past a stated limit nothing large is allocated; below the limits, memory stays flat."""

import json
import struct
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnx_ir as ir
import pytest

import yolo_deploy as yd
from tests.support.families import FAMILIES, write_onnx
from tests.support.models import conv, small_cfg, write_model
from yolo_deploy.graph import pointwise
from yolo_deploy.media.images import as_image
from yolo_deploy.spec import ModelSpec

NET = "[net]\nwidth=32\nheight=32\nchannels=3\n"
HEAD = conv(6, 1, 1, "linear", 0) + "[yolo]\nclasses=1\nnum=1\nanchors=9,9\n"


def assert_refused_at_once(work, message):
    tracemalloc.start()  # NumPy's and OpenCV's arrays count too.
    try:
        with pytest.raises(yd.YoloDeployError, match=message):
            work()
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


PAST_A_LIMIT = {
    "filters": (NET + conv(10**9) + HEAD, "is over 2,147,483,647 values"),
    "parameters": (NET + conv(10**5) * 2 + HEAD, "parameters; the limit is 500,000,000"),
    "layers": (NET + "[dropout]\n" * 2000 + HEAD, "2,002 layers; the limit is 2,000"),
    "side": (NET.replace("32", "8224") + HEAD, "must be 1 to 8,192 pixels"),
    "window": (NET + "[maxpool]\nsize=1000000000\n" + HEAD, "a size or a stride is 8,192"),
    "classes": (small_cfg(classes=10_001), "10,001 classes; the limit is 10,000"),
    "heads": (NET + conv(6) + (HEAD + "[route]\nlayers=0\n") * 9, "9 heads; the limit is 8"),
    "anchors": (NET + HEAD.replace("num=1", "num=17").replace("9,9", "9," * 34), "limit is 16"),
    "bytes": (NET + "#" * (4 << 20), "larger than 4 MiB"),
}


@pytest.mark.parametrize("what", PAST_A_LIMIT)
def test_a_cfg_past_a_limit(what, tmp_path):
    (text, message), export = PAST_A_LIMIT[what], yd.export
    (cfg := tmp_path / "big.cfg").write_text(text)
    cfg.with_suffix(".weights").write_bytes(bytes(100))
    assert_refused_at_once(lambda: export(cfg, output=tmp_path / "a.onnx"), message)


def test_a_long_chain_of_residual_sums_is_not_followed_to_its_start():
    value = ir.val("image")
    for _ in range(2000):
        branch = ir.node("Conv", [value]).outputs[0]
        value = ir.node("Add", [branch, value]).outputs[0]
    assert pointwise.source_of(value) is value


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


def test_metadata_past_its_limits(small, tmp_path):
    text = " " * (17 << 20)
    assert_refused_at_once(lambda: ModelSpec.from_json(text, "it"), "limit of 16 MiB")
    (names := tmp_path / "a.names").write_text(f"a\nb\n{'c' * 257}")
    with pytest.raises(yd.YoloDeployError, match="257 characters in a label; the limit is 256"):
        yd.export(small().with_suffix(".cfg"), names=names, output=tmp_path / "a.onnx")


def test_another_exporters_file_past_the_limit(tmp_path):
    write_onnx(path := tmp_path / "theirs.onnx", **FAMILIES["yolov8"][0])
    model = onnx.load(path)
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_value = 1 << 20
    onnx.save(model, path)
    with pytest.raises(yd.YoloDeployError, match="past the limit of 8,192"):
        yd.export(path, output=tmp_path / "a.onnx")


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's count of memory")
def test_50_000_frames_and_100_opens_leave_memory_flat(tmp_path):
    """In a process of its own, where no other test's freed memory can hide a leak."""
    script = """
import itertools, json, mmap, sys, threading
import yolo_deploy as yd
from yolo_deploy.graph import pointwise
from yolo_deploy.media.scenes import generated_scene

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE / 2**20

def frames(count):
    images = itertools.islice(itertools.cycle(scenes), count)
    return sum(len(frame.detections) > 0 for frame in detector.stream(images))

def opens(count):
    closed = []
    for _ in range(count):
        with yd.Detector(sys.argv[1], batch=2, threads=2) as other:
            other(scenes)
        closed.append(other)
    return len(closed)

def growth(work, count):
    work(count // 10)
    before = resident()
    assert work(count) == count
    return resident() - before

scenes = [generated_scene(40 + seed, 30, seed) for seed in range(3)]
detector = yd.Detector(sys.argv[1], confidence=0.001, threads=1)
print(json.dumps([growth(frames, 50_000), growth(opens, 100), threading.active_count()]))
"""
    model = yd.export(
        write_model(tmp_path, NET + conv(4, 3, 16) + HEAD), output=tmp_path / "a.onnx"
    )
    result = subprocess.run([sys.executable, "-c", script, model], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    over_frames, over_opens, threads = json.loads(result.stdout)
    assert over_frames < 2 and over_opens < 5 and threads <= 3
