"""Each loss against values worked out by hand from its paper."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.heads import make_spec, random_heads
from tests.support.training import recipe_with
from yolo_deploy.core.spec import Head, ModelSpec
from yolo_deploy.graph.postprocess.standalone import decode_every_box
from yolo_deploy.training.anchors import assign
from yolo_deploy.training.batches import Targets, TrainingBatch
from yolo_deploy.training.decoding import decode_heads
from yolo_deploy.training.losses import (
    anchor_losses,
    box_iou,
    logistic_loss,
    softmax_loss,
    yolov1_losses,
)
from yolo_deploy.training.samples import IGNORED

LN2 = math.log(2)


def batch_of(spec, *objects):
    """Return a batch of one image, from rows of a class and four corners."""
    rows = np.array(objects, np.float32).reshape(-1, 5)
    found = Targets(np.zeros(len(rows), int), rows[:, 0].astype(int), rows[:, 1:])
    return TrainingBatch(torch.zeros(1, 3, spec.height, spec.width), found, torch.zeros(0))


def numbers(losses):
    return {name: loss.item() for name, loss in losses.items()}


def test_the_box_measures():
    # A 4x2 box and a 3x4 one share 2x1, in a hull of 5x5. Their centres are (1.5, 2) apart.
    box, true_box = torch.tensor([0.0, 0, 4, 2]), torch.tensor([2.0, 1, 5, 5])
    iou, distance = 2 / 18, 6.25 / 50
    v = 4 / math.pi**2 * (math.atan(3 / 4) - math.atan(4 / 2)) ** 2
    expected = {
        "iou": iou,
        "giou": iou - (25 - 18) / 25,
        "diou": iou - distance,
        "ciou": iou - distance - v / (1 - iou + v) * v,
    }
    for kind, value in expected.items():
        assert box_iou(box, true_box, kind).item() == pytest.approx(value, abs=1e-6)
        assert box_iou(true_box, true_box, kind).item() == pytest.approx(1)


@pytest.mark.parametrize("kind", ["iou", "giou", "diou", "ciou"])
def test_all_but_iou_pull_a_distant_box_and_none_fails_on_an_empty_one(kind):
    boxes = torch.tensor([[0.0, 0, 2, 2], [5, 5, 5, 5]], requires_grad=True)
    box_iou(boxes, torch.tensor([8.0, 0, 10, 2]), kind).sum().backward()
    assert boxes.grad.isfinite().all()
    assert (boxes.grad[0, [0, 2]].sum() > 0) == (kind != "iou")


def test_label_smoothing():
    logits, classes = torch.tensor([[math.log(3), 0.0]]), torch.tensor([0])
    # Both give 3/4 to class 0. Class 1 has 1/4 by softmax, and 1/2 by itself.
    smoothed = -(0.95 * math.log(0.75) + 0.05 * math.log(0.25))
    assert softmax_loss(logits, classes, 0).item() == pytest.approx(-math.log(0.75))
    assert softmax_loss(logits, classes, 0.1).item() == pytest.approx(smoothed)
    assert logistic_loss(logits, classes, 0.1).item() == pytest.approx(smoothed + LN2)


# With all logits zero, each of the four cells predicts its own square, at 1/2 for everything.
GRID = ModelSpec("grid", 64, 64, ("a", "b"), (Head("yolo", 2, 2, ((32.0, 32.0),)),))


def grid_losses(*objects, changes=(), spec=GRID):
    recipe = recipe_with("box_loss=iou", "box_weight=2", "objectness=one", *changes)
    raw = torch.zeros(1, spec.heads[0].values_per_box(2), 2, 2)
    return numbers(anchor_losses([raw], batch_of(spec, *objects), spec, recipe))


def test_the_loss_of_a_head_with_anchors():
    half_of_a_cell = (1, 32, 8, 64, 24)
    found = grid_losses(half_of_a_cell, changes=["background=objectness"])
    assert found == pytest.approx({"box": 2 * 0.5, "objectness": 4 * LN2, "class": 2 * LN2})
    by_score = grid_losses(half_of_a_cell, changes=["background=score"])
    assert by_score["objectness"] == pytest.approx(LN2 - 3 * 2 * math.log(1 - 0.25))
    empty = grid_losses(changes=["background=objectness"])
    assert empty == pytest.approx({"box": 0, "objectness": 4 * LN2, "class": 0})


def test_a_box_within_a_crowd_is_not_called_background():
    found = grid_losses((IGNORED, 0, 0, 64, 32), changes=["background=objectness"])
    assert found == pytest.approx({"box": 0, "objectness": 2 * LN2, "class": 0})


def test_a_gaussian_head_learns_the_likelihood_of_its_errors():
    spec = replace(GRID, heads=(replace(GRID.heads[0], kind="gaussian"),))
    # The centre is a quarter of a cell off, and the box twice too high.
    errors, variance = np.array([0, 0.25, 0, LN2]), 0.51**2
    expected = (np.log(variance) + errors**2 / variance).mean() / 2
    found = grid_losses((0, 0, 0, 32, 16), spec=spec)
    assert found["uncertainty"] == pytest.approx(expected, abs=1e-6)


def test_the_loss_of_yolov1():
    spec = ModelSpec("v1", 100, 100, ("a", "b"), (Head("detection", 2, 2, ((100, 100),) * 2),))
    classes, confidences, boxes = torch.zeros(4, 2), torch.full((4, 2), 0.2), torch.zeros(4, 2, 4)
    classes[1], confidences[1, 1] = torch.tensor([0.3, 0.6]), 0.9
    boxes[1] = torch.tensor([[0.1, 0.1, 0.1, 0.1], [0.5, 0.4, 0.5, 0.4]])
    raw = torch.cat([part.flatten() for part in (classes, confidences, boxes)])[None, :, None, None]
    # 36x16 about (75, 25), in cell 1. That cell's second box is 25x16 about (75, 20).
    found = numbers(yolov1_losses([raw], batch_of(spec, (1, 57, 17, 93, 33)), spec))
    iou = 25 * 11 / (36 * 16 + 25 * 16 - 25 * 11)
    expected = {
        "box": 5 * ((0.5 - 0.4) ** 2 + (0.6 - 0.5) ** 2),
        "objectness": (0.9 - iou) ** 2 + 0.5 * 7 * 0.2**2,
        "class": 0.3**2 + 0.4**2,
    }
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("kind", ["yolo", "new_coords", "gaussian", "region"])
def test_training_decodes_as_the_exported_file_does(kind):
    spec = make_spec(kind)
    raw = [
        torch.from_numpy(head)
        for head in random_heads(make_spec(kind.replace("new_coords", "yolo")))
    ]
    exported = [(head.sigmoid() if kind == "new_coords" else head).numpy() for head in raw]
    (boxes, scores), found = decode_every_box(exported, spec), decode_heads(raw, spec)
    np.testing.assert_allclose(found.boxes, boxes, 1e-4, 1e-3)
    np.testing.assert_allclose(found.scores(spec.heads[0].decoder), scores, 0, 1e-5)


def test_an_object_goes_to_its_best_anchor_and_cell_on_a_wide_grid():
    fine, coarse = Head("yolo", 8, 4, ((8, 8), (16, 8))), Head("yolo", 4, 2, ((40, 30),), 2)
    spec = ModelSpec("wide", 128, 64, ("a",), (fine, coarse))
    boxes = np.array([[112, 56, 128, 64], [20, 25, 60, 55], [113, 55, 127, 63]], np.float32)
    pairs = assign(np.zeros(3, int), boxes, spec, anchor_iou=1)
    # The large one's centre is near its cell's left and top, so those neighbours are assigned too.
    # The last wants the first's prediction, and suits its anchor less.
    assert sorted(zip(pairs.objects, pairs.predictions, strict=True)) == [
        (0, 32 + 31),
        (1, 64 + 1),
        (1, 64 + 4),
        (1, 64 + 5),
    ]
    assert 31 in assign(np.zeros(3, int), boxes, spec, anchor_iou=0.4).predictions
