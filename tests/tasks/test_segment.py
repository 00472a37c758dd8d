import math
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from tests.support.heads import make_spec
from yolo_deploy.core.tolerances import TOLERANCES
from yolo_deploy.importers.families import with_masks
from yolo_deploy.io.images.preprocessing import LetterboxTransform
from yolo_deploy.tasks.segment import TASK

SPEC = with_masks(make_spec("distances", fit="rounded-letterbox"), 4, 4)


def outputs_with(boxes, spec=SPEC, seed=0):
    random, count = np.random.default_rng(seed), len(boxes)
    return {
        "num_dets": np.array([count], np.int32),
        "det_boxes": np.array(boxes, np.float32),
        "det_scores": np.linspace(0.9, 0.3, count, dtype=np.float32),
        "det_classes": np.zeros(count, np.int32),
        "det_coefficients": random.normal(size=(count, 4)).astype(np.float32),
        "prototypes": random.normal(size=spec.outputs[-1].shape).astype(np.float32),
    }


def result(outputs, width, height, spec=SPEC):
    image = np.broadcast_to(np.uint8(0), (height, width, 3))
    return TASK.result(outputs, image, spec, spec.thresholds)


def whole_frame_masks(outputs, transform):
    """Resize every mask's logits to the whole frame, and only then crop it to its box."""
    width, height, left, top, *resized = transform
    unit = math.gcd(4, left, top, *resized)
    logits = torch.tensor(np.tensordot(outputs["det_coefficients"], outputs["prototypes"], 1))
    logits = interpolate(logits[None], scale_factor=4 // unit, mode="bilinear")
    logits = logits[..., top // unit :, left // unit :][
        ..., : resized[1] // unit, : resized[0] // unit
    ]
    masks = interpolate(logits, (height, width), mode="bilinear")[0].numpy() > 0
    x1, y1, x2, y2 = transform.to_source(outputs["det_boxes"]).T[..., None, None]
    rows, columns = np.ogrid[:height, :width]
    return masks & (x1 <= columns) & (columns < x2) & (y1 <= rows) & (rows < y2)


@pytest.mark.parametrize("fit", ["rounded-letterbox", "stretch", "corner"])
@pytest.mark.parametrize(
    "size", [(160, 96), (640, 480), (333, 500), (500, 281), (156, 96), (7, 5), (1, 1), (900, 3)]
)
def test_a_mask_from_its_box_alone_is_the_whole_frames_mask(size, fit):
    spec = replace(SPEC, fit=fit)
    corners = np.random.default_rng(1).uniform(-20, (180, 116), (60, 2, 2))
    outputs = outputs_with(np.sort(corners, 1).reshape(-1, 4))
    found = result(outputs, *size, spec)
    expected = whole_frame_masks(outputs, LetterboxTransform.of(np.empty(size[::-1]), spec))
    is_kept = expected.any((1, 2))
    np.testing.assert_array_equal(found.confidence, outputs["det_scores"][is_kept])
    # OpenCV 4 interpolates in steps of 1/32, which moves a few of the pixels on a mask's edge.
    allowed = 0.02 if cv2.__version__ < "5" else 1e-4
    assert (np.asarray(found.mask) != expected[is_kept]).sum() <= allowed * expected.sum()


def test_boxes_that_are_inverted_or_outside_the_image_are_dropped():
    found = result(outputs_with([[50, 50, 40, 60], [-1e30, -9, -5, 1e30], [0, 0, 15, 96]]), 96, 96)
    assert len(found) == 0 and np.asarray(found.mask).shape == (0, 96, 96)


def test_a_hundred_masks_in_a_4k_frame_take_the_memory_of_their_boxes():
    corners = np.random.default_rng(0).uniform((0, 4), (150, 80), (100, 2))
    outputs = outputs_with(np.hstack([corners, corners + 8]))
    tracemalloc.start()
    found = result(outputs, 3840, 2160)
    found.to_dict()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    covered = (found.xyxy[:, 2:] - found.xyxy[:, :2]).prod(1).sum()
    assert len(found) > 90 and peak < 1.3 * covered < 3840 * 2160


def test_verify_tells_other_masks_in_the_same_boxes_apart():
    boxes = [[10, 10, 90, 80], [100, 20, 150, 90]]
    first, same, other = (result(outputs_with(boxes, seed=seed), 640, 384) for seed in (0, 0, 1))
    for second, matched in ((same, 2), (other, 0)):
        assert (
            TASK.compare(first, second, TOLERANCES["fp16"], 0.25, (False, False)).matched == matched
        )
