"""Both ONNX forms of decode and NMS, and the CUDA kernels, each against the NumPy reference."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import postprocess, reference
from tests.support.boxes import assert_same_boxes, output_rows
from tests.support.heads import HEAD_KINDS, blank_head, make_spec, planes, random_heads
from yolo_deploy.backends.cuda import kernels, parameters
from yolo_deploy.core.spec import Head, Thresholds
from yolo_deploy.graph.postprocess import static

DEFAULT = Thresholds()


@pytest.mark.parametrize("kind", HEAD_KINDS)
@pytest.mark.parametrize("exponent", [None, 0.6])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_every_kind_of_head(form, kind, exponent, dtype):
    spec = make_spec(kind, distance_exponent=exponent)
    found = form.check(random_heads(spec, dtype=dtype), spec)
    assert all(len(rows) > 10 for rows in found)


@pytest.mark.parametrize(
    "thresholds",
    [Thresholds(0.0, 0.2), Thresholds(0.6, 0.9), Thresholds(0.3, 0.0), Thresholds(0.2, 0.3, True)],
)
def test_thresholds_are_inputs(form, thresholds):
    spec = make_spec(distance_exponent=1.5)
    assert len(form.check(random_heads(spec, seed=1), spec, thresholds)[0])


@pytest.mark.parametrize("max_detections", [None, 20])
def test_without_nms_the_best_scores_are_kept_as_they_are(form, max_detections):
    spec = make_spec(nms=False, max_detections=max_detections)
    heads = random_heads(spec)
    found = form.check(heads, spec, spec.thresholds)
    candidates = reference.candidates([head[0] for head in heads], spec, spec.thresholds.confidence)
    assert len(found[0]) == (max_detections or len(candidates))


@pytest.mark.parametrize("classes", [1, 2, 601])
@pytest.mark.parametrize("kind", ["yolo", "region"])
def test_class_counts(form, kind, classes):
    spec = make_spec(kind, classes)
    thresholds = Thresholds(0.02 if kind == "region" else 0.7)
    assert len(form.check(random_heads(spec, batch=1), spec, thresholds)[0])


@pytest.mark.parametrize("bins", [2, 16])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_distances_as_distributions(form, bins, dtype):
    spec = make_spec("distances", bins=bins)
    heads = random_heads(spec, batch=3, dtype=dtype)
    heads[0][:, : 4 * bins] *= 100  # A softmax that did not subtract its peak would overflow.
    for head in heads:
        head[1, 4 * bins :] = -9
    assert [len(rows) > 10 for rows in form.check(heads, spec)] == [True, False, True]


@pytest.mark.parametrize("kind", HEAD_KINDS)
@pytest.mark.parametrize("classes", [1, 7])
def test_best_class_scoring(form, kind, classes):
    spec = make_spec(kind, classes, best_class=True)
    heads = random_heads(spec, batch=2)
    for head in heads:
        head[1] = 0 if kind == "detection" else -9
    found, nothing = form.check(heads, spec, Thresholds(0.2, 1.0))
    assert len(np.unique(found[:, :4], axis=0)) == len(found) > 10
    assert not len(nothing)


def test_the_first_of_equal_classes_is_the_best(form):
    spec = make_spec(grids=[(5, 3)], best_class=True)
    head = blank_head(spec)
    planes(head, spec)[0, 0, 4:, 1, 1] = [9, np.nan, 2, 2]
    assert form([head], spec)[0][:, 5].tolist() == [1]


def test_an_iou_of_one_keeps_the_best_scores_as_an_nms_free_model_does(form):
    spec = make_spec("distances", 20, max_detections=100)
    heads = random_heads(spec, batch=1)
    logits = np.concatenate([head[0, 4:].ravel() for head in heads])
    (rows,) = form.check(heads, spec, Thresholds(0.25, 1.0))
    np.testing.assert_allclose(rows[:, 4], reference.sigmoid(np.sort(logits)[::-1][:100]), 1e-5)


def test_heads_of_different_kinds(form):
    spec = make_spec()
    spec = replace(spec, heads=(spec.heads[0], replace(spec.heads[1], kind="gaussian")))
    assert len(form.check(random_heads(spec), spec)[0])


@pytest.mark.parametrize("kind", HEAD_KINDS)
def test_an_image_with_no_boxes_between_two_with_some(form, kind):
    spec = make_spec(kind)
    heads = random_heads(spec, batch=3)
    for head in heads:
        head[1] = 0 if kind == "detection" else -9
    assert [bool(len(rows)) for rows in form.check(heads, spec)] == [True, False, True]


@pytest.mark.parametrize("width, height", [(96, 160), (160, 96)])
def test_an_object_in_the_last_cell(form, width, height):
    spec = make_spec(grids=[(width // 32, height // 32)], size=(width, height))
    head = blank_head(spec)
    planes(head, spec)[0, 1, [4, 7], -1, -1] = 20
    x, y = width - 16, height - 16
    assert_same_boxes(form([head], spec)[0], [[x - 30, y - 20, x + 30, y + 20, 1, 2]])


def test_a_score_equal_to_the_threshold_is_dropped(form):
    spec = make_spec("new_coords", grids=[(1, 1)])
    head = np.full_like(blank_head(spec), 0.5)
    assert len(form([head], spec, Thresholds(0.25))[0]) == 0
    assert len(form([head], spec, Thresholds(0.2499))[0]) > 0


def test_one_box_keeps_two_classes_unless_agnostic(form):
    spec = make_spec(grids=[(5, 3)])
    head = blank_head(spec)
    planes(head, spec)[0, 0, 4:, 1, 1] = [9, 1, -9, 2]
    assert form([head], spec)[0][:, 5].tolist() == [2, 0]
    assert form([head], spec, Thresholds(agnostic=True))[0][:, 5].tolist() == [2]


def test_large_fp16_boxes_of_a_high_class_that_nearly_coincide(form):
    heads = (Head("yolo", 13, 13, ((400.0, 400.0), (398.0, 401.0))),)
    spec = make_spec(classes=80, size=(416, 416), heads=heads, distance_exponent=0.6)
    head = blank_head(spec)
    planes(head, spec)[0, :, [4, 84], 6, 6] = [5, 4]
    assert form.check([head.astype(np.float16)], spec)[0][:, 5].tolist() == [79]


def test_a_suppressed_box_suppresses_nothing(form):
    """A chain, each box overlapping the next alone, across every chunk boundary."""
    heads = (Head("yolo", 500, 1, ((24.0, 8.0),)),)
    spec = make_spec(classes=1, size=(4000, 8), heads=heads)
    head = blank_head(spec)
    planes(head, spec)[0, 0, 4:, 0] = np.linspace(4, 1, 500)
    assert form.check([head], spec)[0][:, 0].round().tolist() == list(range(-8, 3992, 16))


def test_ties_fall_in_order_of_position(form):
    spec = make_spec(distance_exponent=0.6)
    heads = random_heads(spec, batch=1)
    for head in heads:
        planes(head, spec)[:, :, 4:] = 1
    expected = reference.detect([head[0] for head in heads], spec, DEFAULT)
    np.testing.assert_allclose(form(heads, spec)[0], expected, atol=1e-3)


@pytest.mark.parametrize("kind", HEAD_KINDS)
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_spoil_their_own_box_alone(form, kind, poison):
    spec = make_spec(kind, distance_exponent=0.6)
    heads = random_heads(spec, batch=1)
    for head in heads:
        head[np.random.default_rng(1).random(head.shape) < 0.02] = poison
        if not spec.heads[0].decoder.has_objectness and kind != "detection":
            # ONNX leaves the maximum of a NaN and a number open, so all of a box's classes are hit.
            scores = head[:, -len(spec.labels) :]
            scores[:] = np.where(np.isnan(scores).any(1, keepdims=True), poison, scores)
    (rows,) = form.check(heads, spec)
    assert len(rows) > 10
    assert np.isfinite(rows).all()


@pytest.mark.parametrize("classes", [30, 400], ids=["past the sort", "past the key buffer"])
@pytest.mark.parametrize("tied", [False, True])
def test_the_best_candidates_survive_an_overflow(form, classes, tied):
    spec = make_spec(classes=classes, max_detections=300)
    assert spec.predictions * 30 > kernels.candidate_rows(spec)
    assert spec.predictions * 400 > parameters.KEY_CAPACITY
    heads = random_heads(spec, batch=1)
    for head in heads if tied else []:
        planes(head, spec)[:, :, 4:] = 1
    # Agnostic NMS keeps so few that the result depends on every candidate that reaches it.
    thresholds = Thresholds(0.0, 0.45, agnostic=True)
    (rows,) = form.check(heads, spec, thresholds)
    assert len(rows) < spec.max_detections
    np.testing.assert_array_equal(rows, form(heads, spec, thresholds)[0])


@pytest.mark.parametrize("best_class", [False, True])
def test_a_distances_head_with_every_score_above_the_threshold(form, best_class):
    spec = make_spec("distances", 300, grids=[(20, 12)], bins=4, best_class=best_class)
    assert spec.predictions * 300 > parameters.KEY_CAPACITY
    assert len(form.check(random_heads(spec, batch=1), spec, Thresholds(0.0, 0.45, True))[0])


@pytest.mark.parametrize("limit", [1, 300, 1400])
def test_detections_stop_at_the_limit(form, limit):
    spec = make_spec(classes=8, max_detections=limit)
    assert len(form.check(random_heads(spec, batch=1), spec, Thresholds(0, 1))[0]) == limit


def test_the_form_without_plugins_keeps_the_best_of_more_boxes_than_it_compares():
    spec = make_spec(grids=[(20, 12), (20, 12)])
    limit = static.candidate_rows(spec)
    assert spec.predictions > limit
    heads, thresholds = random_heads(spec, batch=1), Thresholds(0.05, 0.2, agnostic=True)
    (found,) = output_rows(postprocess.run_static(heads, spec, thresholds))
    expected = reference.detect([h[0] for h in heads], spec, thresholds, limit)
    assert 0 < len(expected) < spec.rows
    assert_same_boxes(found, expected)
