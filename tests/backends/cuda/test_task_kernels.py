"""The kernels for rotated crowds, extra channels and masks, each against NumPy."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.gpu_kernels import upload
from tests.support import postprocess, reference
from tests.support.boxes import assert_same_boxes, output_rows
from tests.support.heads import make_spec, random_heads
from yolo_deploy.backends.cuda import kernels
from yolo_deploy.backends.cuda.masks import MaskBuffer, MaskCropper
from yolo_deploy.core.spec import MORE_CANDIDATES, Thresholds, task_of
from yolo_deploy.importers.families import with_keypoints, with_masks
from yolo_deploy.io.images.preprocessing import LetterboxTransform
from yolo_deploy.tasks.base import MASK_LOGITS, MASK_WINDOWS, PROTOTYPES, WHOLE_PROTOTYPES
from yolo_deploy.tasks.segment import _logits_around_boxes

pytestmark = [pytest.mark.gpu, pytest.mark.kernel]


@pytest.mark.parametrize("iou", [0.9, 0.05], ids=["rows fill", "rows spare"])
def test_a_turned_crowd_spans_many_blocks(stream, iou):
    spec = make_spec("rotated", 6, grids=[(40, 24)], bins=4, max_detections=256)
    heads, thresholds = random_heads(spec, batch=1), Thresholds(0.05, iou, agnostic=True)
    outputs = postprocess.run_kernels(stream, heads, spec, thresholds)
    expected = reference.detect([heads[0][0]], spec, thresholds, kernels.candidate_rows(spec))
    assert_same_boxes(output_rows(outputs)[0], expected)
    assert (outputs[3][0, -1] == MORE_CANDIDATES) == (len(expected) < 256) == (iou < 0.5)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("values", [None, 2, 3], ids=["plain", "points", "scored points"])
def test_gather_gives_each_box_the_channels_of_its_prediction(stream, dtype, values):
    spec = make_spec("distances", size=(160, 48), max_detections=70)
    spec = with_keypoints(spec, 5, values)[3 - values] if values else with_masks(spec, 7, 4)
    extra, random = task_of(spec).extra_channels(spec), np.random.default_rng(0)
    raw = [random.normal(size=(2, *extra.shape, h.cells)).astype(dtype) for h in spec.heads]
    counts = np.array([70, 9], np.int32)
    indices = np.array([random.permutation(spec.predictions)[:70] for _ in counts], np.int32)
    expected = np.moveaxis(np.concatenate(raw, -1), -1, 1).astype(float)
    if values:
        scale, offset = extra.point_scale_and_offset
        cells = (
            ((column, row), (160 / head.grid_width, 48 / head.grid_height))
            for head in spec.heads
            for row, column in np.ndindex(head.grid_height, head.grid_width)
        )
        cell, stride = np.array([*cells]).swapaxes(0, 1)[:, :, None]
        expected[..., :2] = (scale * expected[..., :2] + cell + offset) * stride
        expected[..., 2:] = reference.sigmoid(expected[..., 2:])
    expected = expected[[[0], [1]], indices]
    expected[1, 9:] = 0
    with stream.current():
        heads = [(upload(stream, x), dtype == np.float16) for x in raw]
        kept = [upload(stream, counts), 0, 0, 0, upload(stream, indices)]
        out = stream.allocate_host_device(4 * expected.size)
        kernels.enqueue_gather(stream.launch, spec, extra, 2, heads, kept, out.device)
        found = postprocess.get(stream, out, np.float32)
    np.testing.assert_allclose(found, expected.ravel(), atol=1e-4)


def crop_masks(stream, spec, outputs, images):
    """Return a batch's outputs as a GPU gives them, with windows in place of the prototypes."""
    batch = len(images)
    with stream.current():
        cropper = MaskCropper(stream, spec, batch, task_of(spec).prototypes(spec))
        addresses = {name: upload(stream, values) for name, values in outputs.items()}
        mirrors = {
            o: stream.allocate_host_device(4 * batch * np.prod(o.shape).item())
            for o in cropper.outputs
        }
        (buffer := MaskBuffer(cropper)).select(images, None)
        cropper.enqueue(batch, addresses | {o.name: m.device for o, m in mirrors.items()})
        found = {name: values for name, values in outputs.items() if name != PROTOTYPES}
        for output, mirror in mirrors.items():
            found[output.name] = postprocess.get(stream, mirror, "i").reshape(batch, *output.shape)
        buffer.add_logits(found)
    return found


def test_masks_are_cropped_as_on_the_cpu_unless_the_prototypes_are_smaller(stream):
    spec = replace(with_masks(make_spec("distances"), 45, 4), max_detections=700)
    random, counts = np.random.default_rng(0), [600, 0, 700, 5, 45]
    corners = random.uniform(-20, (170, 110), (5, 700, 2))
    boxes = np.concatenate([corners, corners + random.uniform(0, 36, corners.shape)], 2)
    boxes[0, :4] = [90, 50, 20, 60], [-3e38, -9, 3e38, 9], [500, 0, 600, 9], [9, 90, 20, 9]
    boxes[2, :, 2:] += 30  # This image's windows take more than its prototypes.
    boxes[4] = 0, 0, 160, 96  # This one's take exactly as much.
    outputs = {
        "num_dets": np.array(counts, np.int32),
        "det_boxes": boxes.astype(np.float32),
        "det_coefficients": random.normal(size=(5, 700, 45)).astype(np.float32),
        PROTOTYPES: random.normal(size=(5, 45, 24, 40)).astype(np.float32),
    }
    images = [np.empty((side, side, 3)) for side in (200, 200, 200, 5, 200)]
    found = crop_masks(stream, spec, outputs, images)
    assert (found[MASK_WINDOWS][:, 0, 0] == WHOLE_PROTOTYPES).tolist() == [0, 0, 1, 0, 0]
    assert not found[MASK_LOGITS][1].any() and not found[MASK_WINDOWS][3, 5:].any()
    for index, (image, count) in enumerate(zip(images, counts, strict=True)):
        transform = LetterboxTransform.of(image, spec)
        windows = (
            _logits_around_boxes({name: x[index] for name, x in side.items()}, count, transform, 4)
            for side in (found, outputs)
        )
        for (logits, origin), (expected, expected_origin) in zip(*windows, strict=True):
            assert origin == expected_origin
            np.testing.assert_allclose(logits, expected, atol=1e-4)
