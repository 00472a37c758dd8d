"""A user's own module may predict masks, keypoints, rotated boxes or a DETR's queries."""

import numpy as np
import pytest
import torch

import yolo_deploy as yd
from tests.support.modules import TASK_SPECS, AnchorFree, Detr, task_module, trained
from yolo_deploy.importers.loading import SourceOptions, load_source
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.synthetic import generated_scene

SCENE = generated_scene(96, 64)  # At the network's size, so that nothing needs scaling.


def load(name, module=None, **keys):
    return load_source(module or task_module(name), SourceOptions(spec=TASK_SPECS[name] | keys))


def network_outputs(source):
    return source.heads(preprocess([SCENE, SCENE[::-1].copy()], source.spec))


def branches(name):
    """Return each scale's box, classes and extra channels, as the module computes them."""
    pixels = preprocess([SCENE], load(name).spec)
    with torch.no_grad():
        return task_module(name, arrange=list)(torch.from_numpy(pixels))


def by_field(scales):
    return list(zip(*scales, strict=True))


def flattened(scales):
    return [torch.cat([x.flatten(2) for x in field], 2) for field in by_field(scales)]


LAYOUTS = {
    "a tensor for each field": list,
    "fields first and scales reversed": lambda s: by_field(s[::-1])[::-1],
    "the extra channels apart": lambda s: [(torch.cat(x[:2], 1), x[2]) for x in s],
    "all scales in one tensor": lambda s: dict(zip("abc", flattened(s), strict=True)),
    "rows": lambda s: torch.cat(flattened(s), 1).transpose(1, 2),
    "YOLOv8 in training": lambda s: ([torch.cat(x[:2], 1) for x in s], flattened(s)[2]),
    "channels last": lambda s: [torch.cat(x, 1).permute(0, 2, 3, 1)[:, None] for x in s],
}


@pytest.mark.parametrize("name", ["segment", "pose", "obb"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_network_outputs(name, layout):
    source = load(name, task_module(name, arrange=LAYOUTS[layout]))
    found, expected = network_outputs(source), network_outputs(load(name))
    assert len(found) == len(source.spec.network_outputs)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one, other)


def test_an_angle_moves_from_last_to_where_the_decoder_reads_it():
    box, classes, angle = branches("obb")[0]
    expected = torch.cat([box, angle, classes], 1)[0]
    np.testing.assert_allclose(network_outputs(load("obb"))[0][0], expected, atol=1e-5)
    module = task_module("obb", arrange=lambda s: [torch.cat([b, a, c], 1) for b, c, a in s])
    source = load("obb", module, order=["box", "angle", "classes"])
    np.testing.assert_allclose(network_outputs(source)[0][0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "keys", "scale", "offset"),
    [
        ("pose", {}, 2, 0),
        ("pose26", {}, 1, 0.5),
        ("pose", {"keypoint_scale": 1, "keypoint_offset": -0.5}, 1, -0.5),
    ],
)
def test_keypoints_follow_the_formula_of_the_description(name, keys, scale, offset):
    found = yd.Detector(load(name, **keys), backend="torch")(SCENE)
    points = []
    for (_, _, raw), stride in zip(branches(name), (8, 16), strict=True):
        cells = np.indices(raw.shape[2:])[::-1].reshape(2, -1).T[:, None]
        rows = raw[0].flatten(1).T.reshape(len(cells), 5, -1).numpy()[..., :2]
        points.append(((scale * rows + cells + offset) * stride).clip(0, (96, 64)))
    errors = np.abs(found.keypoints[:, None, :, :2] - np.vstack(points)).max((2, 3))
    assert len(found) > 5
    assert errors.min(1).max() < 1e-3


def test_a_query_is_a_centre_and_a_size_as_fractions():
    source = load("detr")
    with torch.no_grad():
        raw = task_module("detr")(torch.from_numpy(preprocess([SCENE], source.spec)))
    scores, boxes = raw["pred_logits"][0].sigmoid().numpy(), raw["pred_boxes"][0].numpy()
    x, y, w, h = boxes[scores.max(1).argmax()] * (96, 64, 96, 64)
    found = yd.Detector(source, backend="torch")(SCENE)
    assert len(found) == (scores > 0.25).sum() > 5
    expected = np.clip([x - w / 2, y - h / 2, x + w / 2, y + h / 2], 0, (96, 64, 96, 64))
    np.testing.assert_allclose(found.xyxy[0], expected, atol=1e-3)


@pytest.mark.parametrize("name", ["segment", "pose", "obb", "detr"])
def test_an_export_gives_what_pytorch_gives(name, tmp_path):
    module = task_module(name)
    yd.export(module, TASK_SPECS[name], output=(path := tmp_path / "model.onnx"))
    found, expected = yd.Detector(path)(SCENE), yd.Detector(load(name), backend="torch")(SCENE)
    assert len(found) == len(expected) > 5
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.01)
    if name == "segment":
        assert np.abs(found.mask.area - expected.mask.area).max() <= 1
    elif field := {"pose": "keypoints", "obb": "xywhr"}.get(name):
        np.testing.assert_allclose(getattr(found, field), getattr(expected, field), atol=0.01)


def test_tensors_of_one_shape_need_an_order():
    module = task_module("detr", classes=4)
    with pytest.raises(yd.YoloDeployError, match=r"which is which.*order: \[box, classes\]"):
        load("detr", module, names=[*"abcd"])
    head = network_outputs(load("detr", module, names=[*"abcd"], order=["classes", "box"]))[0]
    assert head[:, :4].min() > 0 > head[:, 4:].min()


def test_order_settles_which_tensor_has_the_classes():
    """The box and the keypoints both have 4 channels, so the classes could be beside either."""
    keys = {"keypoints": [2, 2], "heads": [{"stride": s, "bins": 1} for s in (8, 16)]}
    module = trained(AnchorFree, 4, arrange=LAYOUTS["the extra channels apart"], bins=1)
    with pytest.raises(yd.YoloDeployError, match="which is which"):
        load("pose", module, **keys)
    found = network_outputs(load("pose", module, order=["box", "classes", "keypoints"], **keys))
    expected = network_outputs(load("pose", trained(AnchorFree, 4, bins=1), **keys))
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one, other)


class UnboundedDetr(Detr):
    def forward(self, x):
        found = super().forward(x)
        return found["pred_logits"], found["pred_boxes"].logit()


def test_boxes_of_queries_must_be_fractions():
    with pytest.raises(yd.YoloDeployError, match="return it after its sigmoid"):
        load("detr", trained(UnboundedDetr))


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("pose", {"keypoints": 17}, r"needs \[N, 70, 8, 12\].*box 16, classes 3, keypoints 51"),
        ("pose", {"keypoints": [5, 4]}, "2 values, or 3 with its score, not 4"),
        ("pose", {"keypoints": "many"}, "a count such as 17"),
        ("pose", {"decode": "yolov5"}, "must be yolov8, yolo11, yolo26 or yolox with task: pose"),
        ("pose", {"task": "detect"}, "keypoints"),
        ("segment", {"prototype_stride": 2}, r"prototypes needs \[N, 6, 32, 48\]"),
        ("segment", {"prototype_stride": 5}, "prototype_stride in the description must divide"),
        ("obb", {"fit": "stretch"}, "fit in the description must be corner, letterbox"),
        ("obb", {"task": "detect", "decode": "rotated"}, "need task: obb"),
        ("obb", {"order": ["box", "classes"]}, r"\[box, classes, angle\]"),
        ("detr", {"queries": 300}, r"needs \[N, 300, 7\]"),
        ("detr", {"iou": 0.5}, "does not apply with nms: none"),
    ],
)
def test_a_description_that_does_not_fit_is_explained(name, keys, message):
    with pytest.raises(yd.YoloDeployError, match=message):
        load(name, **keys)
