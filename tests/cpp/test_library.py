"""The C++ library's ONNX Runtime back end gives Python's results, and refuses bad input.

Most of these tests run it under AddressSanitizer.
"""

import json
import shutil
import struct
import subprocess
import zlib
from dataclasses import asdict, astuple, replace
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import onnx
import PIL
import pytest
from rich.cells import cell_len

import yolo_deploy as yd
from benchmarks.crowds import write_cell_finder, write_crowd
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.cpp import (
    BUILD,
    RELEASE,
    ROOT,
    SANITIZED,
    TASK_SPECS,
    assert_same_lines,
    call,
    described_as,
    detect,
    make,
    python_lines,
    rows_in,
    write_photos,
)
from tests.support.heads import make_spec
from tests.support.stored import SCENE, STORED
from yolo_deploy.backends.cuda.kernels import DecodeSettings, NmsSettings
from yolo_deploy.core import spec as limits
from yolo_deploy.core.terminal import printable
from yolo_deploy.graph.artifact import attach_spec, load_artifact, remove_postprocess, serialize
from yolo_deploy.graph.metadata import CPU_FORM_KEY, SPEC_KEY, checksum
from yolo_deploy.graph.postprocess.dynamic import append_dynamic_postprocess
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.reading import MAX_PIXELS
from yolo_deploy.io.images.synthetic import generated_scene

FITS = ("stretch", "letterbox", "rounded-letterbox", "corner", "crop", "antialiased-crop")
COLORS = ("rgb", "bgr", "gray")
PIXELS = ("bgr", "rgb", "bgra", "rgba", "gray", "nv12")
ODD_LABELS = ['a "b" \\ \t\0\x1b[2J\x9b', "собака", "自転車🚲"]


@pytest.fixture(autouse=True)
def built():
    make("cpp-sanitized")


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos")


def outputs_with(rows=1000, **changes):
    """Return the stored form of a detector's outputs, with these changes to `det_boxes`."""
    count, boxes, *others = map(asdict, limits.box_outputs(rows))
    return [count, boxes | changes, *others]


def assert_pixels_of_python(size, pixel="bgr", fit="stretch", color="rgb", **changes):
    width, height = size
    shapes = {"gray": (height, width), "nv12": (height * 3 // 2, width)}
    shape = shapes.get(pixel, (height, width, len(pixel)))
    given = bgr = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    if pixel != "bgr":
        name = "YUV2BGR_NV12" if pixel == "nv12" else f"{pixel.upper()}2BGR"
        bgr = cv2.cvtColor(given, getattr(cv2, f"COLOR_{name}"))
    spec = replace(make_spec(fit=fit, color=color), **changes)
    numbers = (PIXELS.index(pixel), spec.width, spec.height, FITS.index(fit), COLORS.index(color))
    for build in (SANITIZED, BUILD / "cpp"):
        found = call(
            build / "tests/preprocess-image", *size, *numbers, input=given.tobytes()
        ).stdout
        expected = preprocess([bgr], spec)
        # An older Pillow may run its two passes in the other order, which rounds differently.
        is_exact = fit != "antialiased-crop" or int(PIL.__version__.split(".")[0]) >= 13
        error = np.abs(np.frombuffer(found, np.float32) - expected.ravel()).max()
        assert error <= (0 if is_exact else 1.01 / 255), size


@pytest.mark.parametrize("max_det, count", [(None, 2000), (300, 300)])
def test_a_crowd_gives_every_box_or_is_flagged(run, tmp_path, max_det, count):
    write_crowd(tmp_path, 56, 2000)
    artifact = yd.export(write_cell_finder(tmp_path, 56), max_det=max_det)
    lines, errors = detect(artifact, "crowd.png", "--threads", 1)
    assert_same_lines(lines, python_lines(run, artifact, "crowd.png"), edge=None)
    assert len(lines[0]["detections"]) == count
    assert ("truncated" in lines[0]) == ("reached the limit" in errors) == bool(max_det)


def test_a_file_whose_thresholds_were_made_constant_is_refused_by_that_cause(small, photos):
    model = onnx.load(small("yolo"))
    del model.graph.input[1:]
    kept = [entry for entry in model.metadata_props if entry.key == SPEC_KEY]
    onnx.helper.set_model_props(model, {entry.key: entry.value for entry in kept})
    onnx.save(model, path := photos / "slim.onnx")
    assert "removed the threshold inputs" in detect(path, photos, status=1)[1]


@pytest.mark.parametrize("version", ["1", "1.1", "2"])
def test_a_stored_file_gives_pythons_boxes(run, version):
    cv2.imwrite("scene.png", SCENE)
    arguments = (STORED / f"int8-{version}.onnx", "scene.png")
    (found,), (expected,) = detect(*arguments)[0], python_lines(run, *arguments)
    assert len(found["detections"]) == 2
    assert_same_boxes(rows_in(found), rows_in(expected), pixels=0.5, score=0.02)


def test_a_model_without_nms_keeps_its_best_scores_and_refuses_an_iou(small, run, photos):
    model, spec = load_artifact(small())
    remove_postprocess(model, spec)
    append_dynamic_postprocess(model, spec := replace(spec, nms=False))
    attach_spec(model, spec)
    (path := Path("without-nms.onnx")).write_bytes(serialize(model))
    arguments = (photos, "--conf", 0.1)
    lines, _ = detect(path, *arguments)
    assert_same_lines(lines, python_lines(run, path, *arguments), 0.1)
    assert_same_lines(lines, detect(small(), *arguments, "--iou", 1)[0], 0.1)
    assert detect(path, *arguments, "--iou", 1)[0] == lines
    assert "has no NMS, so iou does not" in detect(path, photos, "--iou", 0.5, status=1)[1]
    assert "has no NMS, so agnostic does not" in detect(path, photos, "--agnostic", status=1)[1]


def test_outputs_are_found_by_name_and_not_by_position(small, photos, tmp_path):
    artifact = described_as(small(), tmp_path / "reversed.onnx", outputs=outputs_with()[::-1])
    lines, _ = detect(artifact, photos, "--conf", 0.1)
    assert lines[0]["detections"] and lines == detect(small(), photos, "--conf", 0.1)[0]


@pytest.mark.parametrize("fit", FITS)
def test_each_fit_gives_the_pixels_of_python(fit):
    # 320x101 and 320x103 scale to a half pixel, and 147x147 to just under a whole one.
    for size in [(1, 1), (700, 1), (2, 500), (320, 101), (320, 103), (147, 147), (320, 192)]:
        assert_pixels_of_python(size, fit=fit)


@pytest.mark.parametrize("pixel", ["bgr", "rgba", "nv12"])
@pytest.mark.parametrize("fit", FITS[-2:])
def test_a_square_crop_gives_the_pixels_of_python(fit, pixel):
    # These margins are even and odd, and their halves round both up and down.
    for size in [(2, 2), (32, 32), (10, 26), (66, 64), (70, 64), (90, 214), (640, 480)]:
        assert_pixels_of_python(size, pixel, fit, width=32, height=32)


@pytest.mark.parametrize("pixel, color", [*product(PIXELS, COLORS)])
def test_each_format_gives_the_pixels_of_python(pixel, color):
    assert_pixels_of_python((214, 90), pixel, "letterbox", color)


@pytest.mark.parametrize(
    "precision, fit", [("fp32", "stretch"), ("fp32", "letterbox"), ("fp16", "stretch")]
)
@pytest.mark.parametrize(
    "options", [(), ("--iou=0.2", "--agnostic"), ("--iou=0.2", "--no-agnostic")]
)
def test_the_boxes_of_python(small, run, photos, precision, fit, options):
    artifact = described_as(small("yolo", precision), "мой model.ONNX", fit=fit, labels=ODD_LABELS)
    arguments = (artifact, "./photos//", "--conf", 0.1, *options)
    assert_same_lines(detect(*arguments)[0], python_lines(run, *arguments), 0.1)


@pytest.mark.parametrize("family", ["yolov8", "yolox"])
def test_modern_families_with_and_without_candidates(third_party, run, photos, family):
    arguments = (third_party(family, "fp32"), photos, "--conf")
    assert_same_lines(detect(*arguments, 0.3)[0], python_lines(run, *arguments, 0.3), 0.3)
    assert [line["detections"] for line in detect(*arguments, 1)[0]] == [[]] * 3


def test_int8_runs_on_integer_kernels_with_or_without_vnni(small, run, photos):
    arguments = (small("yolo", "int8"), photos / "0.png", "--conf", 0.1, "--iou", 1)
    expected = [box["confidence"] for box in python_lines(run, *arguments)[0]["detections"][:50]]
    if not (qemu := shutil.which("qemu-x86_64")):
        pytest.skip("needs qemu-x86_64, to emulate a processor without VNNI")
    for processor in ((), (qemu, "-cpu", "Haswell")):
        output = call(*processor, RELEASE, *arguments, "--json").stdout
        found = [box["confidence"] for box in json.loads(output)["detections"][:50]]
        np.testing.assert_allclose(found, expected, atol=5e-4)
    assert expected


def test_a_graph_that_another_tool_changed_never_runs_its_stale_cpu_graph(small, photos, tmp_path):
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
    arguments = (artifact, data / "media/dog.jpg")
    assert_same_lines(detect(*arguments, program=RELEASE)[0], python_lines(run, *arguments), 0.25)
    assert call(RELEASE, *arguments).stdout.decode() == run("detect", *arguments).out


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
    (photos / "loop.png").symlink_to("loop.png")
    for name, height in [("huge.png", 16385), ("huger.png", 1 << 17)]:
        header = b"IHDR" + struct.pack(">II5B", 16384, height, 8, 2, 0, 0, 0)
        png = (photos / "0.png").read_bytes()
        (photos / name).write_bytes(
            png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
        )
    cv2.imwrite(str(photos / "deep.png"), np.dstack([scene, scene[..., 0]]) * np.uint16(257))
    cv2.imwrite(str(photos / "grey.pgm"), scene[..., 0])
    lines, errors = detect(small(), photos, "missing.jpg", "--conf", 0.1, status=1)
    sound = [line["source"] for line in lines]
    assert_same_lines(lines, python_lines(run, small(), *sound, "--conf", 0.1), 0.1)
    assert (lines[3]["width"], lines[3]["height"]) == (80, 120)
    assert errors.count("is damaged") == 2 and "empty.bmp is empty" in errors
    assert errors.count(f"over the limit of {MAX_PIXELS:,} pixels") == 2
    assert "missing.jpg cannot be read" in errors and "7 of 13 images failed" in errors


def test_labels_in_the_table_a_piped_image_and_a_full_disk(small, run, photos):
    artifact = described_as(small(), "odd.onnx", labels=ODD_LABELS)
    image, options = photos / "0.png", ("--conf", "0.01")
    command = [RELEASE, artifact, "/dev/stdin", *options]
    rows = call(*command, input=image.read_bytes()).stdout.decode().splitlines()[1:]
    assert len({cell_len(row) for row in rows}) == 1
    assert {row.split("  ")[1] for row in rows[1:]} == set(map(printable, ODD_LABELS))
    with Path("/dev/full").open("w") as full:
        ended = subprocess.run(
            command, input=image.read_bytes(), stdout=full, stderr=subprocess.PIPE
        )
    assert ended.returncode == 1 and b"Is the disk full?" in ended.stderr


def test_memory_stays_flat(small):
    printed = call(BUILD / "cpp/tests/check-api", small(), 400, 10).stdout
    for kib in np.loadtxt(printed.splitlines()):  # Over the frames, then over the opens.
        assert kib[-1] - kib[3] < 1024


def test_damaged_input_is_refused_cleanly(small, tmp_path):
    """The long fuzzing run in docs/cpp.md also starts from this test's seeds."""

    def fields(settings):
        lists = (np.array(v, "f" if isinstance(v[0], float) else "i") for v in astuple(settings))
        return b"".join(bytes([len(values)]) + values.tobytes() for values in lists)

    spec, model = make_spec(size=(32, 32), fit="letterbox"), onnx.load(small("yolo", "fp16"))
    del model.graph.initializer[1:], model.graph.node[3:], model.graph.value_info[1:]
    form = f"{checksum(model.graph.node):08x}OgQKAiIAEgA="
    onnx.helper.set_model_props(model, {SPEC_KEY: spec.to_json(), CPU_FORM_KEY: form})
    seeds = [  # In the order of the harness's parsers.
        spec.to_json().encode(),
        json.dumps(ODD_LABELS).encode(),
        model.SerializeToString(),
        fields(DecodeSettings.of(spec)),
        fields(NmsSettings.of(spec)),
        "m.onnx\0./фото//1.JPG\0--conf\0.5\0--iou=1\0--device\0cuda:1\0--json\0--\0-a".encode(),
        cv2.imencode(".jpg", generated_scene(16, 16, 0))[1].tobytes(),
    ]
    (folder := tmp_path / "seeds").mkdir()
    for index, seed in enumerate(seeds):
        (folder / str(index)).write_bytes(bytes([index]) + seed)
    for task in ("segment", "pose", "obb", "classify"):
        few_values = replace(TASK_SPECS[task], width=16, height=8, heads=(), max_detections=6)
        (folder / task).write_bytes(b"\0" + few_values.to_json().encode())
    call(SANITIZED / "tests/fuzz-parsers", 1000, *sorted(folder.iterdir()), timeout=120)


def test_the_api_handles_pitches_lists_threads_and_mistakes(small):
    assert b"ok: threads" in call(SANITIZED / "tests/check-api", small()).stdout


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"format": 2.1}, "has format 2.1, and this library reads up to 2. Upgrade"),
        ({"task": "classify"}, "a probabilities that does not match"),
        ({"task": "juggle"}, "the task 'juggle'"),
        ({"fit": "fisheye"}, "the fit 'fisheye'"),
        ({"width": "wide"}, "is damaged"),
        ({"width": 96.5}, "width must be a whole number"),
        ({"pixel_scale": 1e300}, "pixel_scale must be between"),
        ({"name": [[]] * 2000}, "too many values"),
        ({"name": "x" * limits.MAX_METADATA}, f"bytes; the limit is {limits.MAX_METADATA:,}"),
        ({"height": 1 << 40}, f"pixels a side; the limit is {limits.MAX_INPUT_DIM:,}"),
        ({"labels": [""] * 10_001}, f"10,001 classes; the limit is {limits.MAX_CLASSES:,}"),
        ({"labels": ["я" * 257]}, f"in a label; the limit is {limits.MAX_LABEL}"),
        ({"max_detections": 65537}, f"detections; the limit is {limits.MAX_DETECTIONS:,}"),
        ({"heads": [{}] * 9}, f"9 heads; the limit is {limits.MAX_HEADS}"),
        ({"heads": [{"anchors": [[1, 1]] * 17}]}, f"in a head; the limit is {limits.MAX_ANCHORS}"),
        ({"width": 8192, "height": 8192}, "an input that does not match its description"),
        ({"max_detections": 999}, "a det_boxes that does not match its description"),
        ({"max_detections": 999, "outputs": outputs_with(999)}, "a det_boxes that does not match"),
        ({"outputs": []}, "a num_dets that does not match"),
        ({"outputs": outputs_with(dtype="int32")}, "a det_boxes that does not match"),
        ({"outputs": outputs_with(dtype="complex64")}, "the dtype 'complex64'"),
        ({"outputs": outputs_with(shape=[])}, "det_boxes has no shape"),
        ({"outputs": outputs_with(shape=[1000, 0])}, "is empty or too large"),
        ({"outputs": outputs_with(shape=[1 << 20] * 4)}, "is empty or too large"),
        ({"outputs": outputs_with(shape=[1] * 8)}, "8 axes in an output; the limit is 7"),
        ({"outputs": outputs_with(name="num_dets")}, "two outputs are named num_dets"),
        ({"outputs": outputs_with() * 5}, "20 outputs; the limit is 16"),
        ({"nms": "no"}, "is damaged"),
        ({"labels": ["only"]}, "has a class, "),
    ],
)
def test_a_damaged_or_newer_description_is_refused(small, photos, tmp_path, changes, message):
    artifact = described_as(small(), tmp_path / "changed.onnx", **changes)
    lines, errors = detect(artifact, photos, "--conf", 0.1, status=1)
    assert not lines and message in errors


def test_files_that_are_not_artifacts(small, photos, tmp_path):
    whole, third_party = small().read_bytes(), onnx.load(small())
    del third_party.metadata_props[:]
    for name, content, message in [
        ("cut.onnx", whole[: len(whole) // 2], "is cut short"),
        ("page.onnx", b"<!DOCTYPE html><html></html>", "is not an ONNX file"),
        ("empty.onnx", b"", "is empty"),
        ("third_party.onnx", third_party.SerializeToString(), "has no yolo-deploy description"),
        ("renamed.engine", whole, "is an ONNX file, not an engine"),
        ("model.pt", whole, "is neither an .onnx file nor an engine"),
    ]:
        (tmp_path / name).write_bytes(content)
        assert message in detect(tmp_path / name, photos, status=1)[1]
    with (tmp_path / "huge.onnx").open("w") as sparse:
        sparse.truncate(1 << 31)
    assert "the limit is 2,147,483,647" in detect(tmp_path / "huge.onnx", photos, status=1)[1]
    assert "cannot be read" in detect(tmp_path / "missing.onnx", photos, status=1)[1]


@pytest.mark.parametrize(
    "options, status, message",
    [
        (["--conf", "25"], 1, "between 0 and 1"),
        (["--conf", "0.5x"], 2, "--conf cannot be '0.5x'"),
        ([""], 2, "a path is empty"),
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
