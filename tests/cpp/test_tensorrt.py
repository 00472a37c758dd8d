"""The C++ library's TensorRT back end gives Python's results.

Run `make cpp` first, with the SDK of the same TensorRT version that Python has, because an engine
loads only in the version that built it.
"""

import sys
from pathlib import Path

import pytest

import yolo_deploy as yd
from tests.support.cpp import (
    BUILD,
    TASK_SPECS,
    assert_same_classes,
    assert_same_lines,
    call,
    detect,
    make,
    python_lines,
    write_photos,
    write_random_model,
)
from yolo_deploy.backends.tensorrt.plugin_library import FILE_NAME

pytestmark = [pytest.mark.gpu, pytest.mark.hardware, pytest.mark.tensorrt]
PROGRAM, PLUGINS = BUILD / "yolo-detect", BUILD / "cpp/plugins" / FILE_NAME


@pytest.fixture
def build(tensorrt, tmp_path):
    make("cpp")
    if not PLUGINS.exists():
        pytest.skip("needs the TensorRT SDK: run `make cpp TENSORRT_ROOT=DIR`")
    write_photos(tmp_path / "photos")
    return lambda onnx, **options: yd.build(onnx, output=tmp_path / "a.engine", **options)


@pytest.mark.parametrize(
    "model, options",
    [
        ({}, {}),
        ({}, {"plugin_library": PLUGINS}),
        ({}, {"plugins": False}),
        ({}, {"fixed_thresholds": True}),
        ({"net": "letter_box=1"}, {}),
        ({"precision": "fp16"}, {}),
        ({"precision": "int8"}, {}),
        ({"classes": 900}, {}),
    ],
)
def test_an_engine_gives_the_boxes_of_python(build, small, run, model, options):
    # Three photos make a full batch and a short one; the second folder replays their graphs.
    arguments = (build(small(**model), batch=2, confidence=0.1, **options), "photos", "photos")
    assert_same_lines(detect(*arguments, program=PROGRAM)[0], python_lines(run, *arguments), 0.1)


@pytest.mark.parametrize("task", ["segment", "pose", "obb", "detr"])
def test_an_engine_of_each_task_gives_the_results_of_python(build, run, task):
    arguments = (build(write_random_model("m.onnx", TASK_SPECS[task]), batch=2), "photos", "photos")
    assert_same_lines(detect(*arguments, program=PROGRAM)[0], python_lines(run, *arguments), 0.25)


def test_a_classifiers_engine_gives_the_classes_of_python(build, small, run):
    arguments = (build(small("classifier"), batch=2), "photos")
    expected = python_lines(run, *arguments, command="classify")
    assert_same_classes(detect(*arguments, program=PROGRAM)[0], expected)


def test_pitches_lists_threads_and_device_images(build, small):
    printed = call(BUILD / "cpp/tests/check-api", build(small(), batch=4)).stdout
    assert b"ok: threads" in printed and b"ok: a device image" in printed


def test_embedded_code_runs_only_with_consent(build, small, run):
    engine = build(small(), confidence=0.1, embed_plugins=True, plugin_library=PLUGINS)
    assert "--trust-engine" in detect(engine, "photos", program=PROGRAM, status=1)[1]
    arguments = (engine, "photos", "--trust-engine")
    # Python runs in a new process, since this one has registered plugins under the same names.
    expected, _ = detect("-m", "yolo_deploy", "detect", *arguments, program=sys.executable)
    assert_same_lines(detect(*arguments, program=PROGRAM)[0], expected, 0.1)


def test_engines_that_cannot_do_what_is_asked(build, small, run):
    def refusal(*arguments):
        return detect(*arguments, "photos", program=PROGRAM, status=1)[1]

    engine = build(small(), fixed_thresholds=True)
    assert "thresholds are fixed" in refusal(engine, "--conf", 0.9)
    assert "no GPU 99" in refusal(engine, "--device", "cuda:99")
    Path("cut.engine").write_bytes(engine.read_bytes()[:1000])
    assert "does not load" in refusal("cut.engine")
