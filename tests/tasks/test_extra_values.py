"""The checks of a model look at its masks, keypoints and angles, and not at its boxes alone."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.heads import make_spec
from yolo_deploy.core.spec import task_of
from yolo_deploy.core.tolerances import TOLERANCES
from yolo_deploy.graph.postprocess.standalone import CpuPostprocessor, decode_every_prediction
from yolo_deploy.importers.families import with_keypoints, with_masks, with_rotated_boxes

DETECTOR = make_spec("distances", fit="rounded-letterbox", best_class=True)
SPECS = {
    "segment": with_masks(DETECTOR, 4, 4),
    "pose": with_keypoints(DETECTOR, 5, 3)[0],
    "pose26": with_keypoints(DETECTOR, 4, 2)[1],
    "obb": with_rotated_boxes(DETECTOR)[0],
}


def network_outputs(spec):
    random, grids = np.random.default_rng(0), [(h.grid_height, h.grid_width) for h in spec.heads]
    sizes = task_of(spec).network_output_sizes(spec).values()
    outputs = [
        random.normal(size=size).astype(np.float32).reshape(1, -1, *grid)
        for size, grid in zip(sizes, [*grids, *grids, (24, 40)], strict=False)
    ]
    for head in outputs[: len(grids)]:
        head[:, :4] = np.abs(head[:, :4]) + 0.5
    return outputs


def run(outputs, spec, thresholds):
    return {name: x[0] for name, x in CpuPostprocessor(spec)(outputs, thresholds).items()}


@pytest.mark.parametrize("name", ["pose", "pose26"])
def test_keypoints_follow_their_generations_formula(name):
    outputs, (count, values) = network_outputs(spec := SPECS[name]), spec.outputs[-1].shape[1:]
    for head in outputs[:2]:
        head[:, 4:] = -20
    outputs[1][0, 4, 2, 7] = 5
    raw = outputs[3][0, :, 2, 7].reshape(count, values)
    points = (2 * raw[:, :2] + (7, 2) if name == "pose" else raw + np.array([7.5, 2.5])) * 16
    scores = 1 / (1 + np.exp(-raw[:, 2])) if values == 3 else np.ones(count)
    on_cpu = run(outputs, spec, spec.thresholds)
    found = task_of(spec).result(on_cpu, np.empty((320, 320, 3)), spec, spec.thresholds)
    expected = np.column_stack([((points - (32, 0)) * 320 / 96).clip(0, 320), scores])
    np.testing.assert_allclose(found.keypoints, expected[None], atol=1e-3)
    assert not on_cpu["det_keypoints"][1:].any()


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("segment", "det_coefficients"),
        ("segment", "prototypes"),
        ("pose", "det_keypoints"),
        ("obb", "det_xywhr"),
    ],
)
def test_a_wrong_output_fails_the_self_check_and_verify(name, output):
    outputs, task = network_outputs(spec := SPECS[name]), task_of(SPECS[name])

    def right(thresholds):
        return run(outputs, spec, thresholds)

    def wrong(thresholds):
        return (result := right(thresholds)) | {output: np.roll(result[output], 1, 0)}

    assert set(task.check_outputs(right, outputs, spec, False)) == {None}
    faults = task.check_outputs(wrong, outputs, spec, False)
    assert sum(map(bool, faults)) > len(faults) / 5
    image, thresholds = np.empty((384, 640, 3)), spec.thresholds
    first, second = (task.result(f(thresholds), image, spec, thresholds) for f in (right, wrong))
    same, other = (
        task.compare(first, x, TOLERANCES["fp16"], 0.25, (False, False)) for x in (first, second)
    )
    assert same.matched > 20 and not same.unmatched and other.unmatched > 3 * other.matched


@pytest.mark.parametrize("name", SPECS)
def test_int8s_estimate_grows_with_noise_that_leaves_boxes_and_scores_alone(name):
    outputs, task = network_outputs(spec := SPECS[name]), task_of(SPECS[name])
    rows, random = np.arange(spec.predictions), np.random.default_rng(1)
    boxes = decode_every_prediction(outputs, spec)[0][0]

    def details(noise):
        noisy = [output.copy() for output in outputs]
        for values in noisy[2:] or [head[:, 4] for head in noisy]:
            values += random.normal(0, noise, values.shape)
        return task.details([x[0] for x in decode_every_prediction(noisy, spec)], rows, boxes)

    none, some, more = (
        task.detail_costs(details(0), details(x), boxes).mean() for x in (0, 0.03, 0.1)
    )
    assert none < 1e-6 and some > 1e-4 and more > 3 * some


def test_one_rotated_box_matches_itself_however_it_is_written():
    spec = SPECS["obb"]
    outputs = run(network_outputs(spec), spec, spec.thresholds)
    first = task_of(spec).result(outputs, np.empty((96, 160, 3)), spec, spec.thresholds)
    turned = replace(first, xywhr=first.xywhr[:, [0, 1, 3, 2, 4]] + (0, 0, 0, 0, np.pi / 2))
    assert task_of(spec).similarity(first, turned).min() > 0.999
