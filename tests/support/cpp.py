"""Build and run the C++ programs, and compare what they print with Python's results."""

import fcntl
import json
import subprocess
from functools import cache
from pathlib import Path

import cv2
import pytest

from tests.support.boxes import assert_same_boxes
from yolo_deploy.io.images.synthetic import generated_scene

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"
SANITIZED = BUILD / "cpp-sanitized"
RELEASE = BUILD / "yolo-detect"


def call(*command, status=0, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, **options)
    errors = result.stderr.decode(errors="replace")
    assert result.returncode == status and "Sanitizer" not in errors, errors
    return result


@cache
def make(target):
    """Bring a build up to date, or skip if `make cpp` has not yet found the SDKs."""
    if not RELEASE.exists():
        pytest.skip("needs the C++ SDKs: run `make cpp`")
    with (BUILD / "cpp.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        call("make", "-C", ROOT, target)


def detect(*arguments, program=SANITIZED / "yolo-detect", status=0):
    result = call(program, *arguments, "--json", status=status)
    return [*map(json.loads, result.stdout.splitlines())], result.stderr.decode()


def rows_in(line):
    return [[*box["xyxy"], box["confidence"], box["class_id"]] for box in line["detections"]]


def assert_same_lines(found, expected, edge):
    def without_boxes(line):
        return line | {"detections": {box["class_id"]: box["label"] for box in line["detections"]}}

    assert any(line["detections"] for line in expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert without_boxes(ours) == without_boxes(theirs)
        assert_same_boxes(rows_in(ours), rows_in(theirs), pixels=0.03, score=3e-5, edge=edge)


def python_lines(run, *arguments):
    return [*map(json.loads, run("detect", *arguments, "--json").out.splitlines())]


def write_photos(folder):
    folder.mkdir()
    for seed, size in enumerate([(320, 240), (97, 131), (33, 20)]):
        cv2.imwrite(str(folder / f"{seed}.png"), generated_scene(*size, seed))
    return folder
