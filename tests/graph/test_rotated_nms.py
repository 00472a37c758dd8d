"""NMS of rotated boxes: its rule, its measure, its search for neighbours and its runtimes."""

import math

import numpy as np
import pytest

import yolo_deploy as yd
from tests.support import postprocess, reference
from tests.support.boxes import assert_same_boxes, output_rows
from tests.support.heads import make_spec, random_heads
from tests.support.modules import export_task_module
from yolo_deploy.backends.openvino.runner import openvino
from yolo_deploy.core.spec import Thresholds
from yolo_deploy.graph.artifact import serialize
from yolo_deploy.graph.builder import FLOAT, INT32, builder_for, identity_model
from yolo_deploy.graph.postprocess import dynamic_rotated_nms
from yolo_deploy.graph.postprocess.probiou import Gaussians
from yolo_deploy.graph.postprocess.standalone import postprocess_model
from yolo_deploy.graph.sessions import open_session
from yolo_deploy.io.images.synthetic import generated_scene


def heads_with(boxes):
    """Return heads that decode to these rotated boxes, best first, and their spec."""
    boxes, count = np.array(boxes, float), len(boxes)
    spec = make_spec("rotated_radians", 1, [(count, 1)], (2 * count, 2))
    cells = np.column_stack([np.arange(count) + 0.5, np.full(count, 0.5)])
    shift = np.einsum("jin,nj->ni", reference.rotation(boxes[:, 4]), boxes[:, :2] / 2 - cells)
    half = boxes[:, 2:4] / 4
    rows = np.column_stack([half - shift, half + shift, boxes[:, 4], np.linspace(4, 1, count)])
    return [rows.T[None, :, None].astype(np.float32, order="C")], spec


def chain(count):
    """Boxes that each overlap the next alone."""
    return [(8 * index, 4, 24, 8, 0) for index in range(count)]


def random_boxes(count, side, seed=0):
    """Boxes of every size, shape and angle. Some lie past the edges."""
    random = np.random.default_rng(seed)
    centres, sizes = random.uniform(-9, side + 9, (count, 2)), random.lognormal(2.5, 1, (count, 2))
    return np.column_stack([centres, sizes, random.uniform(-4, 4, count)]).astype(np.float32)


def neighbours(boxes, iou, side):
    spec = make_spec("rotated", 1, [(1, 1)], (side, side))
    op = builder_for(model := identity_model(spec))
    xywhr, groups = op.builder.input("xywhr", FLOAT, ["n", 5]), op.builder.input("g", INT32, ["n"])
    model.graph.outputs[:] = dynamic_rotated_nms._neighbours(
        op, Gaussians.of(op, xywhr), groups, [0], op.Constant(value_float=float(iou)), spec
    )
    feeds = {"xywhr": boxes, "g": np.zeros(len(boxes), np.int32), "head0": boxes[None, None]}
    return np.transpose(open_session(model, threads=1).run(None, feeds))


def test_a_suppressed_box_still_suppresses(form):
    assert form.check(*heads_with(chain(9)))[0][:, 0].round().tolist() == [0]


def test_boxes_that_cross_both_stay_and_one_turned_to_match_goes(form):
    boxes = [(9, 9, 60, 8, 0.7), (9, 9, 60, 8, -0.7), (9, 9, 8, 60, 0.7 + math.pi / 2)]
    (found,) = form.check(*heads_with(boxes))
    np.testing.assert_allclose(found[:, :5], boxes[:2], atol=1e-4)


@pytest.mark.parametrize("width, height", [(40, 20), (900, 0.5)])
def test_the_threshold_is_on_probiou(form, width, height):
    """Equal boxes that are d apart along a side of length s have B = 1.5 (d / s)²."""
    x, y = reference.rotation(0.8) @ (0, height / 4)
    heads, spec = heads_with([(0, 0, width, height, 0.8), (x, y, width, height, 0.8)])
    overlap = 1 - math.sqrt(1 - math.exp(-1.5 / 16))
    assert len(form(heads, spec, Thresholds(iou=overlap - 0.002))[0]) == 1
    assert len(form(heads, spec, Thresholds(iou=overlap + 0.002))[0]) == 2


def test_an_iou_of_one_suppresses_nothing(form):
    heads, spec = heads_with(np.repeat(random_boxes(50, 64), 2, axis=0))
    assert len(form(heads, spec, Thresholds(iou=1))[0]) == 100
    assert len(form(heads, spec, Thresholds(iou=0.99))[0]) == 50


def test_empty_and_vast_boxes_suppress_nothing(form):
    sizes = [(0, 0), (0, 0), (0, 9), (1e30, 1e30), (9, 9), (9, 9)]
    heads, spec = heads_with([(4, 4, *size, 0) for size in sizes])
    assert len(form(heads, spec)[0]) == 5


@pytest.mark.parametrize("thresholds", [Thresholds(0.1, 0.7), Thresholds(0.3, 0.2, True)])
def test_more_candidates_than_one_round_takes(form, thresholds):
    spec = make_spec("rotated", grids=[(32, 24)], size=(256, 192), bins=4)
    assert len(form.check(random_heads(spec, batch=1), spec, thresholds)[0]) > 10


@pytest.mark.parametrize("limit", [1, 700, 1100])
def test_the_best_survivors_fill_a_limit(limit):
    boxes = [(4 * (index // 2), 1, 3, 1, 0.1) for index in range(2400)]
    (found,) = output_rows(postprocess.run_dynamic(*heads_with(boxes), Thresholds(max_det=limit)))
    np.testing.assert_allclose(found[:, :5], boxes[::2][:limit], atol=0.01)


@pytest.mark.parametrize("iou", [0, 0.05, 0.3, 0.7, 0.9])
def test_the_search_for_neighbours_misses_no_overlap(iou):
    boxes = random_boxes(300, 300)
    nearby = boxes * np.random.default_rng(1).normal(1, 0.01, boxes.shape).astype(np.float32)
    boxes = np.vstack([boxes, nearby]).astype(float)
    expected = {
        (better, worse)
        for worse, box in enumerate(boxes)
        for better in np.flatnonzero(reference.probiou(boxes[:worse], box) > iou).tolist()
    }
    assert len(expected) > 20
    assert expected <= {*map(tuple, neighbours(boxes.astype(np.float32), iou, 300).tolist())}


@pytest.mark.parametrize("count", [1000, 16_000])
def test_the_pairs_grow_with_the_crowd_and_not_with_its_square(count):
    boxes = random_boxes(count, 4096)
    boxes[:, 2:4] = np.array([2, 1]) * 4096 / count**0.5
    assert count / 10 < len(neighbours(boxes, 0.7, 4096)) < 3 * count


def test_openvino_is_exact_over_several_rounds_and_images():
    spec = make_spec("rotated", grids=[(32, 24)], size=(256, 192), bins=4)
    (head,) = random_heads(spec, batch=3)
    head[1] = -9
    core, exact = openvino().Core(), {"INFERENCE_PRECISION_HINT": "f32"}
    network = core.read_model(serialize(postprocess_model(spec)))
    network.reshape([-1, *head.shape[1:]])
    count, _, scores, classes, xywhr = core.compile_model(network, "CPU", exact)(head).to_tuple()
    for found, image in zip(output_rows([count, xywhr, scores, classes]), head, strict=True):
        assert_same_boxes(found, reference.detect([image], spec, spec.thresholds))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return export_task_module("obb", tmp_path_factory.mktemp("obb"))


@pytest.mark.parametrize("runtime", ["oldest onnxruntime", "openvino"])
def test_stock_runtimes(run_stock, model, runtime):
    with yd.Detector(model) as detector:
        scene = generated_scene(detector.spec.width, detector.spec.height)
        images = [scene, np.full_like(scene, 128), scene[::-1]]
        outputs, precision = run_stock(runtime, model, detector.spec, images)
        expected = detector(images)
    assert [len(one) > 0 for one in expected] == [True, False, True]
    for (count,), xywhr, own in zip(
        outputs["num_dets"], outputs["det_xywhr"], expected, strict=True
    ):
        if precision == "fp32":
            np.testing.assert_allclose(xywhr[:count], own.xywhr, atol=0.01)
        else:  # Rounding decides which of two nearly equal scores is the better.
            assert count == pytest.approx(len(own), rel=0.3)


def test_an_engine_without_plugins_builds(model, tensorrt, run):
    result = run("build", model, "--no-plugins", "--no-fixed-thresholds", "--batch", 2)
    assert result.status == 0, result.err
