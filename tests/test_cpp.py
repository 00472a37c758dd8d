"""The C++ library on ONNX Runtime, against Python. Most of it runs under AddressSanitizer."""

import fcntl
import json
import shutil
import struct
import subprocess
from functools import cache
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest

import yolo_deploy as yd
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.heads import make_spec
from yolo_deploy.graph.stored import SPEC_KEY
from yolo_deploy.media.fitting import network_input
from yolo_deploy.media.scenes import generated_scene

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build"
SANITIZED = BUILD / "cpp-sanitized"
FITS = ("stretch", "letterbox", "rounded-letterbox", "corner")
COLORS = ("rgb", "bgr", "gray")
PIXELS = ("bgr", "rgb", "bgra", "rgba", "gray", "nv12")


def call(*command, status=0, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, **options)
    errors = result.stderr.decode(errors="replace")
    assert result.returncode == status and "Sanitizer" not in errors, errors
    return result


@cache
def make(target):
    """Brings a build up to date. It is for `make cpp` to find or install the SDKs."""
    if not (BUILD / "yolo-detect").exists():
        pytest.skip("needs the C++ SDKs: run `make cpp`")
    with (BUILD / "cpp.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        call("make", "-C", ROOT, target)


@pytest.fixture(autouse=True)
def built():
    make("cpp-sanitized")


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


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos")


def described_as(artifact, path, **changes):
    model = onnx.load(artifact)
    (entry,) = (item for item in model.metadata_props if item.key == SPEC_KEY)
    entry.value = json.dumps(json.loads(entry.value) | changes)
    onnx.save(model, path)
    return path


def assert_pixels_of_python(size, pixel="bgr", fit="stretch", color="rgb"):
    width, height = size
    shapes = {"gray": (height, width), "nv12": (height * 3 // 2, width)}
    shape = shapes.get(pixel, (height, width, len(pixel)))
    given = bgr = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    if pixel != "bgr":
        name = "YUV2BGR_NV12" if pixel == "nv12" else f"{pixel.upper()}2BGR"
        bgr = cv2.cvtColor(given, getattr(cv2, f"COLOR_{name}"))
    spec = make_spec(fit=fit, color=color)
    numbers = (PIXELS.index(pixel), spec.width, spec.height, FITS.index(fit), COLORS.index(color))
    for build in (SANITIZED, BUILD / "cpp"):
        found = call(build / "tests/fit-pixels", *size, *numbers, input=given.tobytes()).stdout
        assert found == network_input([bgr], spec).tobytes(), size


@pytest.mark.parametrize("fit", FITS)
def test_each_fit_gives_the_pixels_of_python(fit):
    # 320x101 and 320x103 scale to a half pixel, and 147x147 to just under a whole one.
    for size in [(1, 1), (700, 1), (2, 500), (320, 101), (320, 103), (147, 147), (320, 192)]:
        assert_pixels_of_python(size, fit=fit)


@pytest.mark.parametrize("pixel, color", [*product(PIXELS, COLORS)])
def test_each_format_gives_the_pixels_of_python(pixel, color):
    assert_pixels_of_python((214, 90), pixel, "letterbox", color)


@pytest.mark.parametrize("precision, net", [("fp32", ""), ("fp32", "letter_box=1"), ("fp16", "")])
@pytest.mark.parametrize("options", [(), ("--iou=0.2", "--agnostic")])
def test_the_boxes_of_python(small, run, photos, precision, net, options):
    artifact = small("yolo", precision, **({"net": net} if net else {}))
    arguments = (artifact, "./photos//", "--conf", 0.1, *options)
    assert_same_lines(detect(*arguments)[0], python_lines(run, *arguments), 0.1)


@pytest.mark.parametrize("family", ["yolov8", "yolox"])
def test_modern_families_with_and_without_candidates(adopted, run, photos, family):
    arguments = (adopted(family, "fp32"), photos, "--conf")
    assert_same_lines(detect(*arguments, 0.3)[0], python_lines(run, *arguments, 0.3), 0.3)
    assert [line["detections"] for line in detect(*arguments, 1)[0]] == [[], [], []]


def test_int8_runs_on_integer_kernels_with_or_without_vnni(small, run, photos):
    arguments = (small("yolo", "int8"), photos / "0.png", "--conf", 0.1, "--iou", 1)
    expected = [box["confidence"] for box in python_lines(run, *arguments)[0]["detections"][:50]]
    if not (qemu := shutil.which("qemu-x86_64")):
        pytest.skip("needs qemu-x86_64, to emulate a processor without VNNI")
    for processor in ((), (qemu, "-cpu", "Haswell")):
        output = call(*processor, BUILD / "yolo-detect", *arguments, "--json").stdout
        found = [box["confidence"] for box in json.loads(output)["detections"][:50]]
        np.testing.assert_allclose(found, expected, atol=5e-4)
    assert expected


def test_a_graph_that_another_tool_changed_never_runs_in_its_old_form(small, photos, tmp_path):
    model = onnx.load(small("yolo", "fp16"))
    onnx.save(model, path := tmp_path / "saved again.onnx")
    assert detect(path, photos)[0]
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Abs"
    onnx.save(model, path)
    changed, before = (
        yd.Detector(file, confidence=0.01)(photos / "0.png")
        for file in (path, small("yolo", "fp16"))
    )
    assert changed.confidence[0] != before.confidence[0]
    assert "another tool has changed the graph" in detect(path, photos, status=1)[1]


def test_a_trained_model_prints_what_detect_prints(data, run):
    artifact = yd.export(data / "models/yolov8n.onnx", output="trained.onnx")
    arguments, program = (artifact, data / "media/dog.jpg"), BUILD / "yolo-detect"
    assert_same_lines(detect(*arguments, program=program)[0], python_lines(run, *arguments), 0.25)
    assert call(program, *arguments).stdout.decode() == run("detect", *arguments).out


def test_images_are_decoded_as_python_does_and_bad_ones_are_passed_over(small, run, photos):
    scene = generated_scene(120, 80, 1)
    jpeg = cv2.imencode(".jpg", scene)[1].tobytes()
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0)
    turned = jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + jpeg[2:]
    (photos / 'a "turned" фото.JPG').write_bytes(turned)
    (photos / "cut.jpg").write_bytes(jpeg[: len(jpeg) * 2 // 3])
    (photos / "cut.png").write_bytes((photos / "0.png").read_bytes()[:500])
    (photos / "empty.bmp").touch()
    (photos / "._hidden.jpg").touch()
    cv2.imwrite(str(photos / "deep.png"), np.dstack([scene, scene[..., 0]]) * np.uint16(257))
    cv2.imwrite(str(photos / "grey.pgm"), scene[..., 0])
    arguments = (small(), photos, "--conf", 0.1)
    lines, errors = detect(*arguments, "missing.jpg", status=1)
    assert_same_lines(lines, python_lines(run, *arguments), 0.1)
    assert (lines[3]["width"], lines[3]["height"]) == (80, 120)
    assert errors.count("is damaged") == 3 and "missing.jpg cannot be read" in errors
    assert "4 of 10 images failed" in errors


def test_pitches_lists_threads_and_mistakes(small):
    assert b"ok: threads" in call(SANITIZED / "tests/check-api", small()).stdout


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"format": 2}, "has format 2, and this library reads up to 1"),
        ({"task": "classify"}, "is a classifier"),
        ({"fit": "fisheye"}, "the fit 'fisheye'"),
        ({"width": "wide"}, "is damaged"),
        ({"height": 1 << 40}, "height must be between"),
        ({"width": 32}, "cannot run"),
        ({"max_detections": 1000}, "its description rules out"),
        ({"labels": []}, "its description rules out"),
    ],
)
def test_a_description_that_cannot_be_followed(small, photos, tmp_path, changes, message):
    artifact = described_as(small(), tmp_path / "changed.onnx", **changes)
    lines, errors = detect(artifact, photos, "--conf", 0.1, status=1)
    assert not lines and message in errors


def test_files_that_are_not_artifacts(small, photos, tmp_path):
    whole, foreign = small().read_bytes(), onnx.load(small())
    del foreign.metadata_props[:]
    for name, content, message in [
        ("cut.onnx", whole[: len(whole) // 2], "is cut short"),
        ("page.onnx", b"<!DOCTYPE html><html></html>", "is not an ONNX file"),
        ("empty.onnx", b"", "is empty"),
        ("foreign.onnx", foreign.SerializeToString(), "has no yolo-deploy description"),
        ("renamed.engine", whole, "is an ONNX file, not an engine"),
        ("model.pt", whole, "is neither an .onnx file nor an engine"),
    ]:
        (tmp_path / name).write_bytes(content)
        assert message in detect(tmp_path / name, photos, status=1)[1]
    assert "cannot be read" in detect(tmp_path / "missing.onnx", photos, status=1)[1]


@pytest.mark.parametrize(
    "options, status, message",
    [
        (["--conf", "25"], 1, "between 0 and 1"),
        (["--conf", "0.5x"], 2, "--conf cannot be '0.5x'"),
        (["--fast"], 2, "no option --fast"),
        (["--device", "cuda"], 1, "cannot run on cuda"),
    ],
)
def test_bad_options(small, photos, options, status, message):
    assert message in detect(small(), photos, *options, status=status)[1]


def test_the_example_links_to_the_installed_package(small, tmp_path):
    call("cmake", "--install", BUILD / "cpp", "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    project = shutil.copytree(ROOT / "examples/cpp", tmp_path / "project")
    call("cmake", "-S", project, "-B", project / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", project / "build")
    artifact = described_as(
        small(), tmp_path / "m.onnx", thresholds={"confidence": 0.1, "iou": 0.3, "agnostic": True}
    )
    frames = np.stack([generated_scene(160, 120, seed) for seed in range(2)])
    printed = call(project / "build/watch_frames", artifact, 160, 120, input=frames.tobytes())
    table = np.loadtxt(printed.stdout.decode().splitlines())  # Its labels are class numbers.
    for index, found in enumerate(yd.Detector(artifact)([*frames])):
        rows = table[table[:, 0] == index][:, [3, 4, 5, 6, 2, 1]]
        assert_same_boxes(rows, rows_of(found), edge=0.1)
    assert b"usage" in call(prefix / "bin/yolo-detect", "--help").stdout
