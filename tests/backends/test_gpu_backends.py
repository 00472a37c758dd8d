"""Each back end that uses the GPU pipeline, against the same artifact on the CPU."""

import gc
import mmap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import yolo_deploy as yd
from tests.support import simulation
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.gpu_backends import (
    CONFIDENCE,
    DETECTOR,
    IMAGES,
    NO_PLUGINS,
    ONNXRUNTIME,
    PLUGINS,
    TORCH,
    OnDevice,
    assert_as_on_the_cpu,
)
from tests.support.models import KINDS, conv, write_model
from yolo_deploy.backends.common.reference import reference_runner
from yolo_deploy.backends.cuda.device import call, open_device
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.spec import Output, task_of
from yolo_deploy.graph.artifact import attach_spec, load_artifact, remove_postprocess, serialize
from yolo_deploy.graph.postprocess.dynamic import append_dynamic_postprocess
from yolo_deploy.importers.darknet.model import load_darknet
from yolo_deploy.importers.darknet.weights import write_weights


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_head(start, small, kind):
    with start(small(kind), batch=2) as detector:
        assert_as_on_the_cpu(small(kind), IMAGES[:2], detector(IMAGES[:2]))


@pytest.mark.parametrize("start", [ONNXRUNTIME, PLUGINS, NO_PLUGINS], indirect=True)
@pytest.mark.parametrize("family", ["yolov5", "yolox", "yolov8", "yolo26"])
def test_every_family(start, third_party, family):
    # Images that leave little padding, whose equal scores could rank either way.
    onnx, images = third_party(family, "fp32"), [IMAGES[0], IMAGES[2]]
    with start(onnx, batch=2) as detector:
        assert_as_on_the_cpu(onnx, images, detector(images))


@pytest.mark.parametrize("precision, error", [("fp32", 1e-5), ("fp16", 5e-3)])
def test_a_classifier(start, small, precision, error):
    with start(small("classifier", precision), 4, yd.Classifier) as classifier:
        assert not classifier.runner.fixed_thresholds
        results = classifier(IMAGES)
        for stage in filter(None, classifier.runner.stages(IMAGES[:1])):
            stage()
    for found, expected in zip(results, yd.Classifier(small("classifier"))(IMAGES), strict=True):
        np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=error)


def test_fp16(start, small):
    # Rounding can tip a suppression either way, so this compares the boxes before any.
    with start(small("yolo", "fp16")) as detector:
        found = detector(IMAGES[1], iou=1)
    expected = yd.Detector(small())(IMAGES[1], confidence=CONFIDENCE, iou=1)
    assert len(expected)
    assert_same_boxes(rows_of(found), rows_of(expected), pixels=1, score=0.01, edge=CONFIDENCE)


def test_mish_of_extreme_values_in_fp16(start, tmp_path):
    text = "[net]\nwidth=32\nheight=32\n" + conv(4, 1, 32, "mish", 0) + conv(9, 1, 1, "linear", 0)
    cfg = write_model(tmp_path, text + "[yolo]\nclasses=4\nanchors=9,9\n")
    first, head, _ = weights = load_darknet(cfg).weights
    first["bias"][:] = [-20, 12, 100, 1000]
    head["kernel"][:], head["bias"][:] = 0, 0
    head["kernel"][5:, :, 0, 0] = np.diag(1 / first["bias"])  # Each class reads one of them.
    write_weights(cfg.with_suffix(".weights"), weights)
    with start(yd.export(cfg, precision="fp16", output=cfg.with_suffix(".onnx"))) as detector:
        found = detector(np.zeros((32, 32, 3), np.uint8))
    logits = np.array([0, 1, 1, 1])
    scores = found.confidence[found.class_id.argsort()]
    np.testing.assert_allclose(scores, 0.5 / (1 + np.exp(-logits)), atol=2e-3)


@pytest.mark.parametrize("start", [ONNXRUNTIME, PLUGINS, NO_PLUGINS], indirect=True)
def test_int8(start, small, request):
    if simulation.IS_ACTIVE:
        request.getfixturevalue("fp16_rounding")
    with start(small("yolo", "int8")) as detector:
        found = detector(IMAGES[1], iou=1)
    expected = yd.Detector(reference_runner(small("yolo", "int8")))(
        IMAGES[1], confidence=CONFIDENCE, iou=1
    )
    assert len(expected)
    assert_same_boxes(rows_of(found), rows_of(expected), pixels=3, score=0.02, edge=CONFIDENCE)


def test_letterbox(start, small):
    onnx = small(net="letter_box=1")
    with start(onnx, batch=3) as detector:
        assert_as_on_the_cpu(onnx, IMAGES[:3], detector(IMAGES[:3]))


def test_batches_of_any_length_and_images_of_any_size(start, small):
    with start(small(), batch=8) as detector:
        results = [detector(IMAGES[-count:]) for count in (1, 8, 3, 9, 1, 3)]
    # Compared after closing, because results must own their memory.
    for found in results:
        assert_as_on_the_cpu(small(), IMAGES[-len(found) :] + IMAGES[:1], [*found, results[3][0]])


def test_thresholds_change_without_a_rebuild(start, small):
    with start(small()) as detector:
        for thresholds in ({"confidence": 0.06}, {"iou": 0.1}, {"agnostic": True}, {}):
            assert_as_on_the_cpu(
                small(), IMAGES[:1], detector(IMAGES[:1], **thresholds), **thresholds
            )


def test_a_model_without_nms(start, small, tmp_path):
    model, spec = load_artifact(small())
    remove_postprocess(model, spec)
    append_dynamic_postprocess(model, spec := replace(spec, nms=False))
    attach_spec(model, spec)
    for source in small().parent.iterdir():
        (tmp_path / source.name).write_bytes(source.read_bytes())
    (onnx := tmp_path / small().name).write_bytes(serialize(model))
    with start(onnx, batch=2) as detector:
        assert not detector.runner.fixed_thresholds
        for confidence in (CONFIDENCE, 0.08):
            results = detector(IMAGES[:2], confidence=confidence)
            assert_as_on_the_cpu(onnx, IMAGES[:2], results, confidence)
        with pytest.raises(yd.YoloDeployError, match="has no NMS"):
            detector(IMAGES[0], iou=0.5)
    assert len(results[0]) > len(yd.Detector(small())(IMAGES[0], confidence=0.08))


def test_views_of_arrays(start, small):
    views = [IMAGES[0][10:200:2, 30:], IMAGES[0][..., ::-1], np.rot90(IMAGES[1])]
    with start(small(), batch=3) as detector:
        assert_as_on_the_cpu(small(), [view.copy() for view in views], detector(views))


class OnlyDlpack:
    """NumPy makes the capsule, for an array at the device's address that it never reads."""

    def __init__(self, stream, whole, view):
        self._stream, interface = stream, OnDevice(stream, whole, view).__cuda_array_interface__
        self._array = np.asarray(SimpleNamespace(__array_interface__=interface))

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        with self._stream.current():
            self._stream.record(written := self._stream.create_event())
            call("cuStreamWaitEvent", stream, written, 0)
        return self._array.__dlpack__()


@pytest.mark.parametrize("kind", [OnDevice, OnlyDlpack])
def test_device_arrays_beside_host_arrays(start, small, stream, kind):
    whole = np.dstack([IMAGES[0], IMAGES[0][..., :1]])
    views = [whole, whole[10:200:2, 30:, :3], whole[::-1, :, 0]]
    with start(small(), batch=4) as detector:
        arrays = [kind(stream, whole, view) for view in views]
        assert_as_on_the_cpu(small(), [*views, IMAGES[1]], detector([*arrays, IMAGES[1]]))
        assert_as_on_the_cpu(small(), [IMAGES[0][..., ::-1]], [detector(arrays[0], rgb=True)])


@pytest.mark.gpu
def test_device_arrays_that_cannot_be_used(small, stream):
    array = OnDevice(stream, IMAGES[2], IMAGES[2])
    with pytest.raises(yd.YoloDeployError, match="Open it with `device='cuda'`"):
        yd.Detector(small())(array)
    for changes, message in (({"shape": (3, 90, 60)}, "permute"), ({"typestr": "<f4"}, "uint8")):
        wrong = SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__ | changes)
        with pytest.raises(yd.YoloDeployError, match=message):
            yd.Detector(small())(wrong)
    floats = IMAGES[3].astype(np.float32)
    with pytest.raises(yd.YoloDeployError, match="uint8 values, not <f4"):
        yd.Detector(small())(OnlyDlpack(stream, floats, floats))


@pytest.mark.hardware
@pytest.mark.parametrize("start", [TORCH, ONNXRUNTIME, PLUGINS], indirect=True)
@pytest.mark.parametrize("as_dlpack", [False, True])
def test_a_tensor_that_is_still_being_written_on_the_callers_stream(start, small, as_dlpack):
    planes = torch.from_numpy(IMAGES[0][..., ::-1].transpose(2, 0, 1).copy()).cuda()
    with start(small()) as detector:
        late = torch.zeros_like(planes)
        detector(late.permute(1, 2, 0))
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)
            image = late.copy_(planes).permute(1, 2, 0)
            if as_dlpack:
                methods = {
                    name: getattr(image, name) for name in ("__dlpack__", "__dlpack_device__")
                }
                image = SimpleNamespace(**methods)
            found = detector(image, rgb=True)
    assert_as_on_the_cpu(small(), IMAGES[:1], [found])


def test_a_stream_of_frames(start, small):
    with start(small(), batch=4) as detector:
        assert_as_on_the_cpu(
            small(), IMAGES, [frame.detections for frame in detector.stream(IMAGES)]
        )


@pytest.mark.parametrize("kind, predictor", [("yolo", DETECTOR), ("classifier", yd.Classifier)])
def test_labels_that_do_not_fit_in_an_engines_name(start, small, kind, predictor):
    onnx = small(kind, classes=900)
    with start(onnx, 2, predictor) as model:
        assert model.labels == tuple(map(str, range(900)))
        found, expected = (np.max(one(IMAGES[0]).confidence) for one in (model, predictor(onnx)))
    assert found == pytest.approx(expected, rel=1e-3)


def test_eight_threads_get_the_serial_results(start, small):
    with start(small()) as detector, ThreadPoolExecutor(8) as pool:
        assert_as_on_the_cpu(small(), IMAGES * 2, list(pool.map(detector, IMAGES * 2)))


def test_timing_each_stage_leaves_the_results_unchanged(start, small):
    with start(small()) as detector:
        for stage in filter(None, detector.runner.stages(IMAGES[:1])):
            stage()
        assert_as_on_the_cpu(small(), IMAGES[:2], detector(IMAGES[:2]))


def assert_flat_memory(work, warm_ups, repeats):
    """The GPU's figure is for the whole device, so nothing else may be using it."""

    def used_after(count):
        for _ in range(count):
            work()
        gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
        with open_device(0).current():
            return np.array([resident, -call("cuMemGetInfo")]) / 2**20

    before = used_after(warm_ups)
    host_mib, gpu_mib = used_after(repeats) - before
    assert host_mib < 32 and gpu_mib < 8


@pytest.mark.hardware
def test_memory_stays_flat_over_50_000_frames(start, small):
    frames = (IMAGES * 12)[:100]  # Several upload sizes, and a short last batch.
    with start(small(), batch=8) as detector:
        assert_flat_memory(lambda: detector(frames), warm_ups=10, repeats=500)


@pytest.mark.hardware
@pytest.mark.parametrize("start", [TORCH, ONNXRUNTIME, PLUGINS], indirect=True)
def test_memory_stays_flat_over_100_opens_and_closes(start, small):
    def use_once():
        with start(small()) as detector:
            detector(IMAGES[0])

    assert_flat_memory(use_once, warm_ups=5, repeats=100)


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_fixed_thresholds(tensorrt, small, tmp_path):
    output = tmp_path / "a.engine"
    with yd.Detector(
        yd.build(small(), fixed_thresholds=True, confidence=0.1, output=output)
    ) as fixed:
        assert_as_on_the_cpu(small(), IMAGES[:1], fixed(IMAGES[:1]))
        with pytest.raises(yd.YoloDeployError, match="`fixed_thresholds=False`"):
            fixed(IMAGES[0], confidence=0.5)


@pytest.mark.gpu
def test_our_kernels_refuse_a_task_whose_outputs_they_cannot_fill(small, monkeypatch):
    spec = load_artifact(small())[1]
    outputs = (*spec.outputs, Output("det_angles", "float32", (spec.rows,), per_box=True))
    monkeypatch.setattr(type(task_of(spec)), "outputs", lambda *_: outputs)
    with pytest.raises(UnavailableError, match=r"can only decode boxes.*det_angles"):
        yd.Detector(small(), backend="onnxruntime", device="cuda")
