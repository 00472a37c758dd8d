"""Each faster way of running gives the plain way's results."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest

import yolo_deploy as yd
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.heads import make_spec
from tests.support.models import KINDS
from yolo_deploy import cache
from yolo_deploy.bench.accuracy import score
from yolo_deploy.datasets import load_dataset
from yolo_deploy.graph.artifact import load_artifact
from yolo_deploy.graph.cpu import tune_for_cpu
from yolo_deploy.graph.stored import CPU_FORM_KEY, StoredModel
from yolo_deploy.media.fitting import fits_in_bytes, network_bytes, network_input
from yolo_deploy.media.scenes import generated_scene, probe_input
from yolo_deploy.runtime.sessions import open_serialized, open_session
from yolo_deploy.sample import CHECKPOINT
from yolo_deploy.sample.scenes import unseen_seeds, write_dataset

SCENES = [generated_scene(90 + 25 * seed, 130 - 9 * seed, seed) for seed in range(7)]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("kind", ["yolo", "classifier"])
def test_the_stored_form_is_the_tuned_graph_and_holds_no_weights(kind, precision, small):
    model, spec = load_artifact(path := small(kind, precision))
    tune_for_cpu(model)
    feeds = {"images": probe_input(spec, 2)}
    stored = open_serialized(StoredModel(path).cpu_form(), precision == "int8", None)
    for found, expected in zip(
        stored.run(None, feeds), open_session(model).run(None, feeds), strict=True
    ):
        np.testing.assert_allclose(found, expected, 1e-5, 1e-5)
    kernel = max(
        (value.const_value for value in load_artifact(path)[0].graph.initializers.values()),
        key=lambda t: t.size * ("kernel" in t.name),
    )
    assert StoredModel(path).cpu_form().count(kernel.tobytes()) == 1


def python_prints(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.check_output(command, text=True, **options).splitlines()[-1]


def test_a_first_detection_imports_no_graph_library(small, scenes):
    script = """
import sys
from yolo_deploy.cli import app
app(["detect", *sys.argv[1:]], standalone_mode=False)
print({"onnx", "onnx_ir", "onnxscript", "torch", "openvino"} & {*sys.modules})
"""
    assert python_prints(script, small("yolo", "int8"), scenes) == "set()"


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_images_side_by_side_and_from_many_threads_give_their_own_boxes(backend, small):
    expected = yd.Detector(small(), confidence=0.08)(SCENES)
    with yd.Detector(small(), confidence=0.08, backend=backend, batch=3, threads=2) as detector:
        with ThreadPoolExecutor(4) as pool:
            results = [*pool.map(detector, [SCENES] * 4)]
        assert detector.backend.stages(SCENES[:3]).decode_nms()[2][0].item() >= 0
    assert any(map(len, expected))
    for result in results:
        for found, alone in zip(result, expected, strict=True):
            assert_same_boxes(rows_of(found), rows_of(alone), edge=0.08)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_batch_survives_a_fork_and_the_end_of_the_main_thread(backend, small):
    script = """
import os, sys, threading, yolo_deploy as yd
from yolo_deploy.media.scenes import generated_scene
detector = yd.Detector(sys.argv[1], backend=sys.argv[2], confidence=0.05, batch=2, threads=3)
def counts(): return [len(found) for found in detector([generated_scene()] * 3)]
expected = counts()
if not (child := os.fork()):
    sys.exit(counts() != expected)
status = os.waitpid(child, 0)[1]
def late():
    threading.main_thread().join()
    print(status, counts() == expected, os.environ["ORT_DISABLE_TELEMETRY"])
threading.Thread(target=late).start()
"""
    unset = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    assert python_prints(script, small(), backend, env=unset, timeout=60) == "0 True 1"


@pytest.mark.parametrize("spoil", [lambda text: "", lambda text: text[:-1] + "é"])
def test_a_file_that_has_lost_its_stored_form_is_tuned_again(spoil, small, tmp_path):
    model = onnx.load(original := small("yolo", "int8"))
    (entry,) = (entry for entry in model.metadata_props if entry.key == CPU_FORM_KEY)
    entry.value = spoil(entry.value)
    onnx.save(model, path := tmp_path / "changed.onnx")
    found, expected = (yd.Detector(file, confidence=0.05)(SCENES[0]) for file in (path, original))
    assert len(expected)
    np.testing.assert_allclose(found.confidence, expected.confidence, 0, 1e-6)


@pytest.mark.parametrize("color", ["rgb", "bgr", "gray"])
@pytest.mark.parametrize("fit", ["stretch", "rounded-letterbox", "corner", "crop"])
def test_bytes_are_the_input_before_scaling(fit, color):
    spec = make_spec(fit=fit, color=color, pad_value=114 / 255)
    assert fits_in_bytes(spec) and not fits_in_bytes(replace(spec, fit="letterbox", pad_value=0.5))
    for image in (SCENES[0], SCENES[6], generated_scene(160, 96)):
        before, scaled = image.copy(), network_bytes(image, spec).transpose(2, 0, 1) / 255
        np.testing.assert_allclose(scaled, network_input([image], spec)[0], 0, 1e-6)
        np.testing.assert_array_equal(image, before)


@pytest.mark.parametrize("model", [*KINDS, "letterbox", "yolov8", "yolox", "yolov5"])
def test_openvino_gives_the_boxes_of_onnxruntime(model, small, adopted):
    if model == "letterbox":
        path = small(net="letter_box=1")
    else:
        path = small(model) if model in KINDS else adopted(model, "fp32")
    found, expected = (
        yd.Detector(path, backend=backend, confidence=0.05, iou=1)(SCENES[1])[:100]
        for backend in ("openvino", "onnxruntime")
    )
    assert_same_boxes(rows_of(found), rows_of(expected), edge=expected.confidence[-1])


def test_openvino_classifies(small):
    found, expected = (
        yd.Classifier(small("classifier"), backend=backend, batch=2)(SCENES[:3])
        for backend in ("openvino", "onnxruntime")
    )
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.probabilities, theirs.probabilities, 0, 1e-5)


def test_openvino_keeps_a_trained_models_ap_in_16_and_8_bits(tmp_path):
    seeds = unseen_seeds(3, 216)
    dataset = load_dataset(data := write_dataset(tmp_path, seeds[:16], seeds[16:]))
    fp16 = yd.export(CHECKPOINT, precision="fp16", output=tmp_path / "a.onnx")
    int8 = yd.export(CHECKPOINT, precision="int8", calib=data, output=tmp_path / "b.onnx")
    expected = score(yd.Detector(fp16), dataset).ap
    for path in (fp16, int8):
        assert score(yd.Detector(path, backend="openvino"), dataset).ap > expected - 0.5


def test_openvino_refuses_a_gpu(small):
    with pytest.raises(yd.YoloDeployError, match="openvino runs on the CPU"):
        yd.Detector(small(), backend="openvino", device="cuda")


def test_openvino_never_loads_its_telemetry(small, tmp_path):
    script = """
import sys, yolo_deploy as yd
yd.Detector(sys.argv[1], backend="openvino")
print([name for name in sys.modules if "telemetry" in name.lower() or ".ovc" in name])
"""
    assert python_prints(script, small(), env=os.environ | {"HOME": str(tmp_path)}) == "[]"
    assert not (tmp_path / "intel").exists()


def test_a_network_takes_the_shape_of_the_frames(run):
    assert run("export", CHECKPOINT, "--frame", "1920x1080").out == "shapes-192x112-fp32.onnx\n"
    tall = run("export", CHECKPOINT, "--frame", "480x640", "--size", 256)
    assert tall.out == "shapes-192x256-fp32.onnx\n"
    assert "such as 1920x1080" in run("export", CHECKPOINT, "--frame", "0x9").err


def test_the_cache_follows_its_inputs_survives_damage_and_stays_small(tmp_path, monkeypatch):
    (source := tmp_path / "source").write_text("a")
    made = []

    def get(setting=0):
        return cache.cached("test", [source], setting, lambda: made.append(1) or b"%d" % len(made))

    assert (get(), get(), get(1)) == (b"1", b"1", b"2")
    source.write_text("b")
    assert get() == b"3"
    for entry in (folder := tmp_path / ".cache/yolo-deploy/test").iterdir():
        entry.write_bytes(entry.read_bytes() + b"!")
    assert [get(n) for n in range(20)] == [b"%d" % n for n in range(4, 24)]
    assert len([*folder.iterdir()]) == cache.KEPT
    monkeypatch.setenv("XDG_CACHE_HOME", str(source))
    assert get() == b"24"
