"""Masks, keypoints, rotated boxes and a DETR's queries on each GPU back end, against the CPU."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest

import yolo_deploy as yd
from tests.support import simulation
from tests.support.boxes import rows_of
from tests.support.gpu_backends import PLUGINS, OnDevice, task_source
from tests.support.marks import long
from yolo_deploy.backends.common.self_check import require_match_with_cpu
from yolo_deploy.compression.options import int8_options
from yolo_deploy.conversion.export import export_model
from yolo_deploy.core.spec import task_of
from yolo_deploy.graph.artifact import attach_spec, load_artifact, serialize
from yolo_deploy.tasks.base import MASK_LOGITS, MASK_WINDOWS, PROTOTYPES, WHOLE_PROTOTYPES

# Noise gives no two boxes the same score. The smallest image needs a wider margin around its masks.
SIZES = [(240, 320), (131, 97), (96, 160), (7, 9), (200, 200)]
IMAGES = [np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8) for size in SIZES]


def cases(precisions, quick):
    """Return each model in each precision. All but one are long."""
    pairs = product(["segment", "pose", "obb", "detr"], precisions)
    return [pair if pair == quick else long(*pair) for pair in pairs]


@pytest.fixture(scope="module")
def exported(tmp_path_factory, scenes):
    sources = cache(task_source)

    @cache
    def export(name, precision="fp32"):
        output = tmp_path_factory.mktemp(name) / "model.onnx"
        int8 = int8_options(True, scenes, 100) if precision == "int8" else None
        return export_model(sources(name), precision, output, int8)

    return export


def assert_same_results(results, expected):
    assert sum(map(len, expected)) > len(expected)
    for found, wanted in zip(results, expected, strict=True):
        assert len(found) == len(wanted)
        # Rounding may swap two boxes whose scores are nearly equal.
        if len(found):
            found = found[np.abs(rows_of(wanted)[:, None] - rows_of(found)).sum(2).argmin(1)]
        np.testing.assert_allclose(found.confidence, wanted.confidence, atol=1e-4)
        for field in ("xyxy", "class_id", "keypoints", "xywhr"):
            if getattr(wanted, field) is not None:
                np.testing.assert_allclose(getattr(found, field), getattr(wanted, field), atol=0.01)
        if wanted.mask is not None:
            differences = np.asarray(found.mask) != np.asarray(wanted.mask)
            assert differences.sum() <= 0.005 * wanted.mask.area.sum()


@pytest.mark.parametrize("name", ["segment", "pose", "obb", long("detr")])
def test_every_way_of_calling_gives_the_results_of_the_cpu(start, exported, stream, name):
    expected = yd.Detector(exported(name))(IMAGES)
    with start(exported(name), 2, yd.Detector) as detector:
        # Each batch of a list is submitted before the one before it is collected.
        assert_same_results(detector(IMAGES), expected)
        on_device = [OnDevice(stream, image, image) for image in IMAGES[3:]]
        assert_same_results(detector(on_device), expected[3:])
        assert_same_results([detector(IMAGES[0], max_det=3)], [expected[0][:3]])


@pytest.mark.parametrize("name, precision", cases(["fp16", "int8"], ("segment", "fp16")))
def test_lower_precisions_pass_the_check_of_a_new_engine(start, exported, name, precision, request):
    if precision == "int8" and simulation.IS_ACTIVE:
        request.getfixturevalue("fp16_rounding")
    if precision == "int8" and request.node.callspec.params["start"] == "torch":
        pytest.skip("PyTorch runs no INT8 file")
    with start(onnx := exported(name, precision), 2, yd.Detector) as detector:
        assert require_match_with_cpu(detector.runner, onnx, IMAGES[1:3]).startswith("It agrees")


def test_batches_in_flight_keep_their_own_masks_whether_cropped_or_whole(start, exported):
    cpu = yd.Detector(exported("segment"))
    few, many = (cpu.spec.thresholds_with(0.01, 1, max_det=count) for count in (4, 100))
    batches = [(IMAGES[:2], few), (IMAGES[2:4], many), (IMAGES[3:], few)]
    with start(exported("segment"), 2, yd.Detector) as detector:
        waits = [detector.runner.submit(*batch) for batch in batches]
        for wait, (images, thresholds) in reversed([*zip(waits, batches, strict=True)]):
            outputs = wait()
            assert PROTOTYPES not in outputs
            is_whole = outputs[MASK_WINDOWS][:, 0, 0] == WHOLE_PROTOTYPES
            assert is_whole.tolist() == [thresholds is many] * 2
            assert (outputs[MASK_LOGITS].shape[1] == 6 * 16 * 24) == (thresholds is many)
            results = [
                task_of(cpu.spec).result(
                    {name: x[index] for name, x in outputs.items()}, image, cpu.spec, thresholds
                )
                for index, image in enumerate(images)
            ]
            assert_same_results(results, cpu.predict(images, thresholds))
        for stage in filter(None, detector.runner.stages(IMAGES[:2])):
            stage()
        assert_same_results(detector(IMAGES[:1]), cpu(IMAGES[:1]))


@pytest.mark.parametrize("start", [PLUGINS], indirect=True)
def test_masks_are_in_the_graph_of_an_engine_with_no_room_for_labels(
    start, exported, tmp_path, driver_calls
):
    model, spec = load_artifact(exported("segment"))
    spec = replace(spec, name="n" * 1000, labels=tuple(chr(0x1F600 + i) * 250 for i in range(3)))
    attach_spec(model, spec)
    (onnx := tmp_path / "long.onnx").write_bytes(serialize(model))
    with start(onnx, 1, yd.Detector) as detector:
        assert "labels" in detector.runner.addresses and detector.spec.labels == spec.labels
        driver_calls.clear()
        assert_same_results(detector(IMAGES[:1]), yd.Detector(onnx)(IMAGES[:1]))
        assert driver_calls.count("cuLaunchKernel") == driver_calls.count("cuGraphLaunch") == 1


@pytest.mark.parametrize("name, precision", cases(["fp32", "fp16", "int8"], ("obb", "fp32")))
@pytest.mark.parametrize("plugins", [True, False])
def test_engines_build(tensorrt, exported, tmp_path, name, precision, plugins):
    onnx = exported(name, precision)
    content = yd.build(onnx, batch=2, plugins=plugins, output=tmp_path / "a.engine").read_bytes()
    assert (b"YoloNms" in content) == plugins
    assert all(output.encode() in content for output in load_artifact(onnx)[1].output_names)
