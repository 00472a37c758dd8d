"""Masks, keypoints and rotated boxes are drawn where they are, and captions leave them in view."""

from dataclasses import replace

import numpy as np
import pytest

import yolo_deploy as yd
from yolo_deploy.core.masks import Masks
from yolo_deploy.core.results import rotated_corners
from yolo_deploy.io.drawing import layout

GRAY = np.full((200, 300, 3), 100, np.uint8)


def boxes(*xyxy, classes=None, **fields):
    classes = np.int32(classes or [0] * len(xyxy))
    return yd.Detections(np.float32(xyxy), np.ones(len(xyxy), np.float32), classes, **fields)


def changed(found):
    return (yd.draw(GRAY, found) != GRAY).any(2)


def with_masks(crops, origins, **options):
    masks = Masks(crops, np.int32(origins), GRAY.shape[:2])
    corners = [(x, y, x + c.shape[1], y + len(c)) for c, (x, y) in zip(crops, origins, strict=True)]
    return boxes(*corners, mask=masks, **options)


def test_a_mask_tints_its_own_pixels_and_lets_the_image_show():
    found = with_masks([np.tri(100, dtype=bool)], [(60, 50)])
    is_changed = changed(found)
    assert is_changed[110:140, 65:100].all() and not is_changed[55:90, 120:155].any()
    assert not is_changed[:, 170:].any()
    assert (yd.draw(GRAY + 50, found)[120, 80] > yd.draw(GRAY, found)[120, 80]).all()


def test_a_small_mask_lies_on_a_large_one_whatever_their_scores():
    crops, origins = [np.ones((150, 200), bool), np.ones((40, 40), bool)], [(20, 30), (90, 90)]
    found = with_masks(crops, origins, classes=[0, 1])
    blue, _, red = yd.draw(GRAY, found)[110, 110]
    assert red > blue  # Class 0 is blue, and class 1 is orange.
    assert np.array_equal(yd.draw(GRAY, found[::-1])[110, 110], yd.draw(GRAY, found)[110, 110])


def test_masks_that_are_empty_or_fill_the_image():
    crops = [np.ones((0, 5), bool), np.zeros((5, 5), bool), np.ones(GRAY.shape[:2], bool)]
    assert changed(found := with_masks(crops, [(0, 0)] * 3)).all()
    assert not changed(found[:0]).any()


def test_masks_of_another_image_are_refused():
    with pytest.raises(yd.YoloDeployError, match="a 300x200 image, and this one is 150x100"):
        yd.draw(GRAY[::2, ::2], with_masks([np.ones((9, 9), bool)], [(0, 0)]))


@pytest.mark.parametrize("count", [17, 16, 21])
def test_only_cocos_keypoints_are_joined_and_only_confident_ones_are_shown(count):
    keypoints = np.tile(np.float32([200, 150, 0.4]), (1, count, 1))
    keypoints[0, [5, 7]] = [[60, 100, 0.9], [140, 100, 0.6]]  # The left shoulder and elbow.
    keypoints[0, 0] = np.nan, np.inf, 1
    is_changed = changed(boxes((20, 40, 280, 190), keypoints=keypoints))
    assert is_changed[100, 60] and is_changed[100, 140]
    assert is_changed[100, 100] == (count == 17)
    assert not is_changed[110:180, 30:270].any()


def test_a_rotated_box_is_drawn_in_place_of_the_upright_one():
    xywhr = np.float32([[150, 110, 140, 50, 0.5]])
    corners = rotated_corners(xywhr)[0]
    is_changed = changed(boxes((*corners.min(0), *corners.max(0)), xywhr=xywhr))
    columns, rows = ((corners + np.roll(corners, 1, 0)) / 2).astype(int).T
    assert is_changed[rows, columns].all()
    assert not is_changed[110, 150] and not is_changed[150:, :100].any()


@pytest.mark.parametrize("box", [(0, 0, 0, 0, 0), (-50, 400, 30, 9, 1), (9, 9, 1e12, 1e12, 2)])
@pytest.mark.parametrize("side", [1, 100])
def test_any_rotated_box_gets_a_caption_inside_any_image(box, side):
    found = replace(boxes((0, 0, 1, 1)), xywhr=np.float32([box]))
    assert (yd.draw(GRAY[:side, :side], found) != 100).any()


def test_captions_hide_no_small_object_except_to_name_a_class():
    centres = np.indices((5, 5)).reshape(2, -1).T * 20 + 100
    polygons = rotated_corners(np.column_stack([centres, np.tile([16.0, 16, 0], (25, 1))]))
    arguments = [(12, 40)] * 25, (300, 300)
    places = [*layout.clear_of_objects(polygons, np.ones(25, bool), [0] * 25, *arguments)]
    covered = np.zeros((300, 300), int)
    for place in filter(None, places):
        covered[place] += 1
    assert covered.max() == 1 and not covered[92:188, 92:188].any()
    assert places[12] is None
    classes = [int(index == 12) for index in range(25)]
    assert [*layout.clear_of_objects(polygons, np.ones(25, bool), classes, *arguments)][12]
