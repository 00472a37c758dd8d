"""Faults that converters of YOLO models are known for, which comparing back ends would not show."""

import html
import json
import re
import struct
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest

import yolo_deploy as yd
from tests.support import reference, tails
from tests.support.boxes import assert_same_boxes, rows_of, table_rows
from tests.support.datasets import label_with, write_every_format, write_scenes
from tests.support.heads import make_spec, random_heads
from tests.support.models import conv, small_cfg, write_model
from yolo_deploy.bench.accuracy import score
from yolo_deploy.bench.machine import processor
from yolo_deploy.darknet.cfg import read_cfg
from yolo_deploy.darknet.model import describe, load_darknet
from yolo_deploy.darknet.weights import write_weights
from yolo_deploy.datasets import load_dataset
from yolo_deploy.engine import builder
from yolo_deploy.errors import UnavailableError
from yolo_deploy.graph import fixed_tail, topology
from yolo_deploy.graph.artifact import load_artifact, remove_tail
from yolo_deploy.graph.fp16 import to_fp32
from yolo_deploy.media.fitting import network_input
from yolo_deploy.media.scenes import generated_scene
from yolo_deploy.quantization import damage
from yolo_deploy.quantization.inputs import Inputs
from yolo_deploy.runtime.onnx_cuda import open_cuda_session
from yolo_deploy.runtime.sessions import open_session
from yolo_deploy.runtime.tensorrt import deserialize
from yolo_deploy.spec import Thresholds

SCENE = generated_scene(120, 80)


@pytest.fixture(scope="module")
def detector(small):
    with yd.Detector(small(), confidence=0.09) as detector:
        yield detector


def test_each_head_has_as_many_anchors_as_its_mask(tmp_path):
    masks, anchors = [(4, 5), (1, 2, 3), (0, 1, 2, 3)], [(n, 10 + n) for n in range(1, 7)]
    text = "[net]\nwidth=96\nheight=160\nchannels=3\n" + conv(8)
    for mask in masks:
        text += "[route]\nlayers=0\n" + conv(6 * len(mask)) + "[yolo]\nclasses=1\nnum=6\n"
        text += re.sub(r"[][()]", "", f"mask={mask}\nanchors={anchors}\n")
    (cfg := tmp_path / "yolov4-tiny.cfg").write_text(text)
    assert [head.anchors for head in describe(read_cfg(cfg)).heads] == [
        tuple(anchors[n] for n in mask) for mask in masks
    ]


@pytest.mark.parametrize("options, top", [({}, 0), ({"net": "letter_box=1"}, 5)], ids=["0", "1"])
def test_a_1080p_frame_is_fitted_as_letter_box_says_and_its_boxes_clipped(small, options, top):
    frame, rows = cv2.resize(SCENE, (1920, 1080)), 64 - 2 * top
    pixels = np.full((1, 3, 64, 96), 0.5, np.float32)
    pixels[0, :, top : top + rows] = cv2.resize(frame, (96, rows)).transpose(2, 0, 1)[::-1] / 255
    feeds = {"images": pixels, "confidence": np.float32([0.05])}
    (expected,) = table_rows(onnxruntime.InferenceSession(small(**options)).run(None, feeds))
    assert ((expected[:, 1] < top + rows) & (expected[:, 3] > top + rows)).any()
    corners = (expected[:, :4] - [0, top] * 2) * ([1920 / 96, 1080 / rows] * 2)
    expected[:, :4] = np.clip(corners, 0, [1920, 1080] * 2)
    found = yd.Detector(small(**options), confidence=0.05)(frame)
    assert_same_boxes(rows_of(found), expected, pixels=0.1, edge=0.05)


# Its two bytes differ, so that taking the wrong one shows.
DEEP = SCENE.astype(np.uint16) * 256 + 100


@pytest.fixture(params=["phone", "gray", "alpha", "16-bit"])
def photo(request, tmp_path):
    """An image file in an unusual form, and its upright 8-bit BGR pixels."""
    (tmp_path / "images").mkdir()
    if request.param == "phone":
        jpeg = cv2.imencode(".jpg", SCENE)[1]
        exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0)
        segment = b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif
        path = tmp_path / "images/photo.jpg"
        path.write_bytes(jpeg[:2].tobytes() + segment + jpeg[2:].tobytes())
        return path, np.rot90(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), -1).copy()
    gray = SCENE[..., 1]
    stored, plain = {
        "gray": (gray, np.dstack([gray] * 3)),
        "alpha": (np.dstack([SCENE, gray | 255]), SCENE),
        "16-bit": (DEEP, SCENE),
    }[request.param]
    cv2.imwrite(str(path := tmp_path / "images/photo.png"), stored)
    return path, plain


def test_a_16_bit_array_gives_its_high_bytes(detector):
    expected = detector(SCENE)
    assert len(expected)
    assert_same_boxes(rows_of(detector(DEEP)), rows_of(expected))


def test_detection_sees_a_file_upright_in_8_bits(detector, photo):
    found, expected = detector(photo)
    assert len(expected)
    assert_same_boxes(rows_of(found), rows_of(expected))


def test_calibration_sees_a_file_upright_in_8_bits(detector, photo, tmp_path):
    path, plain = photo
    seen = Inputs([path], detector.spec, tmp_path).one(0)
    np.testing.assert_array_equal(seen, network_input([plain], detector.spec))


def objects_in(found):
    return [(c, *box) for c, box in zip(found.class_id.tolist(), found.xyxy.tolist(), strict=True)]


def test_evaluation_sees_a_file_upright_in_8_bits(detector, photo, tmp_path):
    pytest.importorskip("hotcoco")
    path, plain = photo
    labels = write_every_format(tmp_path, [path], [objects_in(detector(plain))], detector.labels)
    assert score(detector, load_dataset(labels["yaml"])).ap == pytest.approx(100)


def test_ap_follows_class_names_and_counts_boxes_on_an_image_with_no_objects(small, tmp_path):
    pytest.importorskip("hotcoco")
    (names := tmp_path / "model.names").write_text("car\ndog\nkite\n")
    onnx = yd.export(small().with_suffix(".cfg"), names=names, output=tmp_path / "a.onnx")
    detector, (image,) = yd.Detector(onnx, confidence=0.09), write_scenes(tmp_path / "images", 1)
    objects = [(2 - class_id, *box) for class_id, *box in objects_in(detector(image))]
    (twin := image.with_name("twin.png")).write_bytes(image.read_bytes())
    labels = write_every_format(tmp_path, [twin, image], [[], objects], ["kite", "dog", "car"])
    # Each right box ties with a wrong one on the twin.
    assert score(detector, load_dataset(labels["coco"])).ap == pytest.approx(50)


def test_one_call_can_ask_for_class_agnostic_nms(detector, small):
    found = detector(SCENE, agnostic=True)
    assert 0 < len(found) < len(detector(SCENE))
    expected = yd.Detector(small(), confidence=0.09, agnostic=True)(SCENE)
    assert_same_boxes(rows_of(found), rows_of(expected))


def test_the_tail_without_plugins_keeps_the_best_of_more_boxes_than_it_compares():
    spec = make_spec(grids=[(20, 12), (20, 12)])
    limit = fixed_tail.candidate_rows(spec)
    assert spec.slots > limit
    heads, thresholds = random_heads(spec, batch=1), Thresholds(0.05, 0.2, agnostic=True)
    (found,) = table_rows(tails.run_fixed(heads, spec, thresholds))
    expected = reference.detect([h[0] for h in heads], spec, thresholds, limit)
    assert 0 < len(expected) < spec.rows
    assert_same_boxes(found, expected)


def test_an_engine_takes_its_thresholds_as_inputs_by_default(
    tensorrt, small, monkeypatch, tmp_path
):
    inputs, configure = [], builder._configure

    def note_inputs(library, trt_builder, network, options):
        inputs.extend(network.get_input(index).name for index in range(network.num_inputs))
        return configure(library, trt_builder, network, options)

    monkeypatch.setattr(builder, "_configure", note_inputs)
    yd.build(small(), output=tmp_path / "a.engine")
    assert inputs == ["images", "confidence", "iou", "agnostic"]


def test_an_int8_file_decodes_its_heads_without_rounding(small):
    model, spec = load_artifact(small("yolo", "int8"))
    to_fp32(model)
    feeds = {"images": network_input([SCENE], spec)}
    (found,) = table_rows(open_session(model).run(None, feeds | {"confidence": np.float32([0.09])}))
    remove_tail(model, spec)
    heads = [head[0] for head in open_session(model).run(None, feeds)]
    assert len(found)
    assert_same_boxes(found, reference.detect(heads, spec, Thresholds(0.09)))


def test_int8_scores_that_sink_in_the_same_order_are_refused_or_reported(
    run, scenes, tmp_path, monkeypatch
):
    """Objectness falls from 1 to 0.5 on every box, which would leave AP exactly as it was."""
    cfg = write_model(tmp_path, small_cfg())
    model = load_darknet(cfg)
    for index in model.architecture.heads:
        model.weights[index - 1]["kernel"][4::8] = 0
        model.weights[index - 1]["bias"][4::8] = 20
    write_weights(cfg.with_suffix(".weights"), model.weights)

    def halve_scores(network, *_):
        for head in topology.last_convolutions(network.graph.outputs):
            bias = topology.array_of(head.inputs[2]).copy()
            bias[4::8] = 0
            topology.set_array(head.inputs[2], bias)

    monkeypatch.setattr(damage, "insert_qdq", halve_scores)
    command = ("export", cfg, "--int8", "--calib", scenes)
    assert "no layer can take it" in run(*command).err
    printed = run(*command, "--max-ap-drop", 100).err
    assert printed.count("at 0.25 and 0.0% at 0.5") == 2, printed


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnxruntime_may_not_carry_on_with_the_cpu_when_cuda_does_not_start(small, without_gpu):
    with pytest.raises(UnavailableError, match="could not start CUDA"):
        open_cuda_session(load_artifact(small())[0], 0)


def test_torch_on_a_gpu_that_cannot_start_is_an_error(run, small, scenes, without_gpu):
    cfg = small().with_suffix(".cfg")
    result = run("detect", cfg, scenes, "--backend", "torch", "--device", "cuda")
    assert (result.status, result.out) == (1, "")
    assert re.search(r"NVIDIA|cuda\.bindings", result.err)


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_an_engine_loads_alone_in_a_process_that_has_not_met_its_plugins(
    tensorrt, small, detector, tmp_path
):
    (folder := tmp_path / "alone").mkdir()
    yd.build(small(), output=folder / "a.engine")
    cv2.imwrite(str(image := tmp_path / "scene.png"), SCENE)
    script = """
import sys, yolo_deploy as yd
print(yd.Detector(sys.argv[1], confidence=0.09)(sys.argv[2]).confidence[:5].tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", script, folder / "a.engine", image])
    expected = detector(SCENE).confidence[:5]
    assert len(expected)
    np.testing.assert_allclose(json.loads(printed.splitlines()[-1]), expected, atol=1e-4)


@pytest.mark.parametrize(
    "spoil, reason",
    [
        (lambda plan: plan[:5000], "header.size"),
        (lambda plan: b"ftrt" + plan[4:], "incompatible serialization version"),
    ],
    ids=["truncated", "marked as classic TensorRT's"],
)
def test_an_engine_with_a_wrong_header_says_to_rebuild_and_why(
    tensorrt, small, tmp_path, spoil, reason
):
    """TensorRT-RTX checks this much of a plan before it needs a GPU."""
    if not tensorrt.is_rtx:
        pytest.skip("the reasons are in TensorRT-RTX's words")
    plan = yd.build(small(), output=tmp_path / "a.engine").read_bytes()
    with pytest.raises(yd.YoloDeployError, match=f"(?s)Run `yolo-deploy build`.*{reason}"):
        deserialize(spoil(plan), Path("a.engine"))


@pytest.mark.gpu
@pytest.mark.tensorrt
@pytest.mark.parametrize(
    "fault",
    ["truncated", "another version", pytest.param("another GPU", marks=pytest.mark.hardware)],
)
def test_an_engine_that_does_not_load_says_to_rebuild(
    tensorrt, small, tmp_path, monkeypatch, fault
):
    def target_another_gpu(library, config, device):
        capability = library.api.ComputeCapability
        config.num_compute_capabilities = 1
        other = capability.SM120 if device.architecture < 100 else capability.SM75
        assert config.set_compute_capability(other, 0)

    if fault == "another GPU":
        if not tensorrt.is_rtx:
            pytest.skip("only TensorRT-RTX builds for a GPU that is not here")
        monkeypatch.setattr(builder, "_target", target_another_gpu)
    plan = (engine := yd.build(small(), check=False, output=tmp_path / "a.engine")).read_bytes()
    if fault == "truncated":
        engine.write_bytes(plan[:5000])
    elif fault == "another version":
        major, minor, patch = map(int, tensorrt.api.__version__.split(".")[:3])
        version = bytes([major, minor, patch])
        assert version in plan[:64]
        engine.write_bytes(plan.replace(version, bytes([major + 1, minor, patch]), 1))
    with pytest.raises(yd.YoloDeployError, match="Run `yolo-deploy build`"):
        yd.Detector(engine)


def test_a_benchmark_says_how_it_measured_and_scores_the_file_that_it_timed(
    run, small, detector, tmp_path
):
    pytest.importorskip("hotcoco")
    pytest.importorskip("matplotlib")
    data, files = label_with(detector, tmp_path / "set")["yaml"], [small(), small("yolo", "int8")]
    options = ("--backend", "onnxruntime", "--device", "cpu", "--batch", 3, "--seconds", 0)
    printed = run("bench", *files, "--data", data, "--report", "speed.html", *options).out
    expected = [score(yd.Detector(file), load_dataset(data)).ap for file in files]
    assert expected[0] > expected[1] + 0.1
    rows = json.loads((tmp_path / "speed.json").read_text())
    assert [row["ap"] for row in rows] == pytest.approx(expected, abs=0.01)
    page = html.unescape(re.sub("<.*?>", " ", (tmp_path / "speed.html").read_text("utf-8")))
    for text in (" ".join(printed.split()), " ".join(page.split())):
        for statement in (
            "small 96x64 onnxruntime cpu int8 3 ",
            f"ONNX Runtime {onnxruntime.__version__}, {' '.join(processor().split())}",
            "ms a batch, median and p99, at confidence 0.25 and IoU 0.45",
            "FPS is from array to boxes",
            "on 4 images and 3 classes, at confidence 0.005 and IoU 0.45",
        ):
            assert statement in text
