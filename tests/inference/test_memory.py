"""Memory stays flat over many frames and many opens."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import yolo_deploy as yd
from tests.support.models import conv, write_model

NET = "[net]\nwidth=32\nheight=32\nchannels=3\n"

HEAD = conv(6, 1, 1, "linear", 0) + "[yolo]\nclasses=1\nnum=1\nanchors=9,9\n"


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's count of memory")
def test_50_000_frames_and_100_opens_leave_memory_flat(tmp_path):
    """It runs in a process of its own, where no other test's freed memory can hide a leak."""
    script = """
import itertools, json, mmap, sys, threading
import yolo_deploy as yd
from yolo_deploy.io.images.synthetic import generated_scene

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
