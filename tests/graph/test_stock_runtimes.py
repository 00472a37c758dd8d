"""Every file that export writes gives Detector's boxes in runtimes that have default options."""

import shutil
from functools import cache

import cv2
import numpy as np
import pytest

import yolo_deploy as yd
from tests.support import squares, stored
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.marks import long
from yolo_deploy.core.tolerances import TOLERANCES
from yolo_deploy.graph.artifact import load_artifact, remove_postprocess
from yolo_deploy.graph.passes.cpu import tune_for_cpu
from yolo_deploy.graph.passes.gpu import tune_for_gpu
from yolo_deploy.io.images.reading import read_image
from yolo_deploy.io.images.synthetic import generated_scene
from yolo_deploy.sample import CHECKPOINT
from yolo_deploy.sample.scenes import labelled_scene, unseen_seeds, write_dataset
from yolo_deploy.tasks.detect import TASK as DETECT
from yolo_deploy.verification.comparison import Matches

RUNTIMES = pytest.mark.parametrize("runtime", ["oldest onnxruntime", "onnxruntime", "openvino"])
PRECISIONS = pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
REAL_MODELS = ("sample", "yolo-fastest-1.1-xl.cfg", "yolov4-tiny.cfg", "yolov8n.onnx")
CLOSE = {
    "fp32": {"pixels": 0.01, "score": 1e-4},
    "fp16": {"pixels": 0.5, "score": 0.02},
    "int8": {"pixels": 1, "score": 0.05},
}


def detections(outputs, spec):
    """Return each image's boxes, clipped as Detector clips them."""
    tables = (outputs[name] for name in ("num_dets", "det_boxes", "det_scores", "det_classes"))
    limits = [spec.width, spec.height] * 2
    return [
        yd.Detections(boxes[:count].clip(0, limits), scores[:count], classes[:count])
        for (count,), boxes, scores, classes in zip(*tables, strict=True)
    ]


def export(source, precision, calib, folder, **options):
    int8 = {"calib": calib, "max_ap_drop": 100} if precision == "int8" else {}
    output = folder / f"{precision}.onnx"
    return yd.export(source, precision=precision, output=output, **int8, **options)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """exported(activation, precision) gives a trained detector of squares."""
    calib = squares.write_images(tmp_path_factory.mktemp("squares"))

    @cache
    def train(activation):
        # Runtimes fuse a linear layer with the rounding that follows it, so one model starts so.
        first = "linear" if activation == "leaky" else activation
        return squares.write_trained_model(tmp_path_factory.mktemp(activation), activation, first)

    return cache(lambda name, precision: export(cfg := train(name), precision, calib, cfg.parent))


def assert_gives_the_boxes_of_detector(run_stock, runtime, path, images, objects):
    with yd.Detector(path) as detector:
        outputs, precision = run_stock(runtime, path, detector.spec, images)
        for image, found in zip(images, detections(outputs, detector.spec), strict=True):
            expected = detector(image)
            assert len(expected) == objects
            assert_same_boxes(rows_of(found), rows_of(expected), **CLOSE[precision])


SQUARES = [squares.scene(seed)[0] for seed in range(20, 26)]


@RUNTIMES
@PRECISIONS
@pytest.mark.parametrize("activation", ["leaky", "mish", "swish"])
def test_a_detector(run_stock, exported, activation, precision, runtime):
    path = exported(activation, precision)
    assert_gives_the_boxes_of_detector(run_stock, runtime, path, SQUARES, squares.OBJECTS)


def test_int8_on_a_processor_whose_integer_sums_saturate(run_stock, exported):
    runtime, path = "openvino without VNNI", exported("swish", "int8")
    assert_gives_the_boxes_of_detector(run_stock, runtime, path, SQUARES, squares.OBJECTS)


def test_our_back_ends_need_no_min_after_a_linear_layer(exported):
    """The file has one there for stock OpenVINO's sake, which would stop them from fusing."""
    model, spec = load_artifact(path := exported("leaky", "int8"))
    remove_postprocess(model, spec)
    tune_for_cpu(on_a_cpu := model.clone())
    tune_for_gpu(on_a_gpu := model.clone(), spec)
    counts = [sum(node.op_type == "Min" for node in m.graph) for m in (model, on_a_cpu, on_a_gpu)]
    assert counts == [1, 0, 0]
    found, expected = (yd.Detector(path, backend=name)(SQUARES[0]) for name in ("openvino", None))
    assert_same_boxes(rows_of(found), rows_of(expected), **CLOSE["int8"])


@pytest.fixture(scope="module")
def after_qat(tmp_path_factory):
    stored.write_data(folder := tmp_path_factory.mktemp("qat"))
    return export(stored.STORED / "best-1.pt", "int8", folder / "images", folder)


@RUNTIMES
def test_int8_from_quantization_aware_training(run_stock, after_qat, runtime):
    assert_gives_the_boxes_of_detector(run_stock, runtime, after_qat, [stored.SCENE], 2)


@RUNTIMES
@PRECISIONS
def test_a_classifier(run_stock, small, precision, runtime):
    path, images = small("classifier", precision), [generated_scene(seed=n) for n in (60, 61)]
    with yd.Classifier(path) as classifier:
        outputs, precision = run_stock(runtime, path, classifier.spec, images)
        expected = [result.probabilities for result in classifier(images)]
    np.testing.assert_allclose(outputs["probabilities"], expected, 0, CLOSE[precision]["score"] / 2)


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    """trained(name, precision) gives a real model's file, and images of what it knows."""

    @cache
    def trained(name, precision):
        folder = tmp_path_factory.mktemp("trained")
        if name == "sample":
            calib = write_dataset(folder, unseen_seeds(0, 12), unseen_seeds(5, 1))
            images = [labelled_scene(seed)[0] for seed in unseen_seeds(1, 12)]
            return export(CHECKPOINT, precision, calib, folder), images
        for path in sorted((data / "coco-train/images").iterdir())[:8]:
            shutil.copyfile(path, folder / path.name)
        images = [*map(read_image, sorted((data / "coco-val").rglob("*.jpg"))[:12])]
        return export(data / "models" / name, precision, folder, folder, size=320), images

    return trained


@RUNTIMES
@PRECISIONS
@pytest.mark.parametrize("name", [*map(long, REAL_MODELS)])
def test_a_real_model(run_stock, trained, name, precision, runtime):
    path, images = trained(name, precision)
    with yd.Detector(path, confidence=0.05) as detector:
        spec = detector.spec
        images = [cv2.resize(image, (spec.width, spec.height)) for image in images]
        outputs, precision = run_stock(runtime, path, spec, images)
        matches, confidence = Matches(TOLERANCES[precision]), spec.thresholds.confidence
        for image, found in zip(images, detections(outputs, spec), strict=True):
            matches.add(
                DETECT.compare(detector(image), found, matches.tolerance, confidence, (False, True))
            )
    assert matches.matched > 20
    assert matches.agree, (matches.matched, matches.unmatched)
