from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.training import COLOURS, PLAIN, recipe_with, write_blocks
from yolo_deploy.importers.darknet.architectures import BUILT_IN
from yolo_deploy.importers.darknet.model import describe
from yolo_deploy.io.datasets import load_dataset
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.training.batches import BatchLoader
from yolo_deploy.training.samples import IGNORED, load_samples


def loader_for(folder, *changes, fit="stretch", size=(160, 96)):
    spec = describe(BUILT_IN["yolov4-micro"](3))
    spec = replace(spec, width=size[0], height=size[1], fit=fit)
    samples = load_dataset(write_blocks(folder, 6, 150, 120)["coco"]).samples
    samples, _ = load_samples(samples, {0: 0, 1: 1, 2: 2}, spec, ())
    return BatchLoader(samples, spec, recipe_with(*PLAIN, "plain_finish=0", *changes), 9, 0, 16)


@pytest.mark.parametrize("fit", ["stretch", "letterbox"])
@pytest.mark.parametrize("mosaic", [0, 1])
def test_boxes_stay_on_their_objects(mosaic, fit, tmp_path):
    changes = (f"mosaic={mosaic}", "flip=0.5", "scale=0.6", "shift=0.3", "multi_scale=0.3")
    loader, sizes, checked = loader_for(tmp_path, *changes, fit=fit), set(), 0
    for number in range(70):
        image, boxes, classes = loader.augmented_image(number, number % 6)
        sizes.add(image.shape[:2])
        is_unexplained = np.ptp(image, axis=2) > 100
        for box, class_id in zip(boxes, classes, strict=True):
            left, top, right, bottom = box.round().astype(int)
            is_unexplained[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = False
            inside = image[top + 1 : bottom - 1, left + 1 : right - 1].astype(int)
            if class_id != IGNORED:
                assert abs(inside - [*COLOURS.values()][class_id]).max(initial=0) < 60
                checked += 1
        # Only a sliver, under two pixels across, may have no box.
        assert not (is_unexplained[:-2, :-2] & is_unexplained[2:, 2:]).any()
    assert checked > 100
    assert len(sizes) > 2
    assert all(height % 16 == width % 16 == 0 for height, width in sizes)


def test_with_no_augmentation_training_sees_what_detection_sees(tmp_path):
    loader = loader_for(tmp_path)
    expected = preprocess([loader.samples[2].source.read()], loader.spec)
    np.testing.assert_array_equal(loader.batch(np.array([[0, 2]])).images, expected)


def test_colour_jitter_changes_pixels_and_no_box(tmp_path):
    plain = loader_for(tmp_path)
    jittered = replace(plain, recipe=replace(plain.recipe, hue=0.2, saturation=0.5, brightness=0.5))
    before, after = plain.augmented_image(0, 0), jittered.augmented_image(0, 0)
    assert abs(before.image.astype(int) - after.image).max() > 20
    np.testing.assert_array_equal(before.boxes, after.boxes)


def test_processes_share_out_the_same_images_that_one_would_see(tmp_path):
    loader = loader_for(tmp_path, "mosaic=1", "batch=4")
    whole = [batch.images for batch in loader.batches(1, 0, 1, workers=0)]
    halves = zip(*(loader.batches(1, rank, 2, workers=2 * rank) for rank in (0, 1)), strict=True)
    assert len(whole) == 2
    for images, (first, second) in zip(whole, halves, strict=True):
        assert images.equal(torch.cat([first.images, second.images]))
