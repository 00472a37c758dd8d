import pickle

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import yolo_deploy as yd
from yolo_deploy.core.masks import shared_pixels

HEIGHT, WIDTH = 7, 9


def random_masks(seed, count=40):
    """Crops of every size and density, many of which touch the image's edges."""
    random, crops, origins = np.random.default_rng(seed), [], []
    for _ in range(count):
        (left, right), (top, bottom) = (
            np.sort(random.integers(-2, side + 3, 2).clip(0, side)) for side in (WIDTH, HEIGHT)
        )
        crops.append(random.random((bottom - top, right - left)) < random.choice([0, 0.5, 0.9, 1]))
        origins.append((left, top))
    crops[0], origins[0] = np.ones((HEIGHT, WIDTH), bool), (0, 0)
    return yd.Masks(crops, np.array(origins, np.int32), (HEIGHT, WIDTH))


@pytest.mark.parametrize("seed", range(5))
def test_rle_is_what_pycocotools_writes_for_the_whole_frame(seed):
    masks = random_masks(seed)
    for index, frame in enumerate(masks):
        expected = coco_mask.encode(np.asfortranarray(frame, np.uint8))
        assert masks.rle(index) == {"size": [HEIGHT, WIDTH], "counts": expected["counts"].decode()}


def test_masks_index_as_their_stack_of_frames_does():
    masks = random_masks(0)
    frames = np.asarray(masks)
    assert frames.shape == masks.shape == (40, HEIGHT, WIDTH) and frames.dtype == bool
    for index in (3, -1, np.int64(2), slice(2, 9, 3), [5, 1], masks.area > 9, slice(0)):
        np.testing.assert_array_equal(np.asarray(masks[index]), frames[index])
    np.testing.assert_array_equal(masks.area, frames.sum((1, 2)))
    np.testing.assert_array_equal(np.asarray(pickle.loads(pickle.dumps(masks))), frames)
    with pytest.raises(IndexError, match="index one mask first"):
        masks[0, 1, 2]


def test_shared_pixels_are_those_of_the_whole_frames():
    first, second = random_masks(1), random_masks(2)
    expected = (np.asarray(first) & np.asarray(second)).sum((1, 2))
    np.testing.assert_array_equal(shared_pixels(first, second), expected)


def test_selecting_detections_selects_all_that_they_carry():
    masks, random = random_masks(0, 3), np.random.default_rng(0)
    boxes, keypoints, xywhr = (random.random(shape) for shape in ((3, 4), (3, 2, 3), (3, 5)))
    found = yd.Detections(boxes, np.ones(3), np.arange(3), False, (), masks, keypoints, xywhr)
    (last,) = found[found.class_id == 2].to_dict()["detections"]
    assert last["mask"] == masks.rle(2)
    np.testing.assert_allclose(last["keypoints"], keypoints[2], atol=0.005)
    np.testing.assert_allclose(last["xywhr"], xywhr[2], atol=0.005)
    assert last["xywhr"][4] == pytest.approx(xywhr[2, 4], abs=1e-5)
