"""A module's description is read as people type it, and a mistake in it is explained."""

import numpy as np
import pytest

import yolo_deploy as yd
from tests.support.modules import ANCHORS, SPEC, Yolo, trained
from yolo_deploy.core.spec import DECODERS
from yolo_deploy.graph.heads.base import HeadDecoder
from yolo_deploy.graph.postprocess.standalone import decode_every_box
from yolo_deploy.importers.loading import SourceOptions, load_source
from yolo_deploy.importers.options import ParsedOptions
from yolo_deploy.importers.pytorch.description import read_description
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.synthetic import generated_scene, probe_input


def head(stride, anchors):
    return {"stride": stride, "anchors": anchors}


@pytest.mark.parametrize(
    "changes, message",
    [
        (
            {"heads": [head(8, ANCHORS[16]), head(16, ANCHORS[8])]},
            "stride 8 larger anchors than stride 16",
        ),
        (
            {"heads": [head(16, ANCHORS[8]), head(32, ANCHORS[16])]},
            r"head 2 .* needs \[N, 16, 2, 3\]",
        ),
        ({"heads": [head(8, ANCHORS[8])]}, "accounts for 1 of them"),
        ({"heads": [head(8, [[0.1, 0.2], [0.3, 0.2]])]}, "too small to be pixels"),
        ({"heads": [head(8, [10, 13, 16])]}, "must be pairs"),
        ({"heads": [head(8, "ten")]}, "anchors in head 1 of the description must be numbers"),
        ({"heads": [head(7, ANCHORS[8])]}, "must divide the size"),
        ({"heads": [{"strides": 8}]}, "Did you mean stride"),
        ({"heads": [{"stride": 8}]}, "has no anchors"),
        ({"heads": "three"}, "must be a list"),
        ({"names": ["a", "b"]}, r"returns \[N, 16, 8, 12\], \[N, 16, 4, 6\]. With 2 classes"),
        ({"classes": 4}, "disagrees with the 3 names"),
        ({"scoring": "argmax"}, "must be best-class or multi-label"),
        ({"order": ["box", "classes"]}, "must list these"),
        ({"std": [1, 0, 1]}, "must not be zero"),
        ({"mean": [124, 116, 104]}, "not in the range of the pixels, 0 to 1"),
        ({"pixel_range": 255, "std": [0.2] * 3}, "not in the range of the pixels, 0 to 255"),
        ({"mean": [0.5]}, "must be 3 numbers"),
        (
            {"color": "gray"},
            "does not run on a batch of two 96x64 images: RuntimeError.*modules.py, line",
        ),
        ({"nms": "none", "iou": 0.5}, "iou in the description does not apply with nms: none"),
        ({"decode": "yolov6"}, "decode in the description must be .*yolov8"),
        ({"decode": "yolox"}, "head 1 of the description has the unknown key anchors"),
        ({"decode": "yolox", "anchor_unit": "cells"}, "unknown key anchor_unit"),
        ({"task": "classify"}, "unknown key heads"),
        ({"fit": "crop"}, "fit in the description must be"),
        ({"pixel_range": 100}, "must be 1 or 255, the value of a white pixel"),
        ({"confidence": 25}, "confidence in the description must be a number from 0 to 1"),
        ({"pad": "nan"}, "pad in the description must be a number"),
        ({"heads": []}, "must be a list, with keys and values for each head"),
        ({"size": None}, "the description has no size"),
        ({"names": None}, "needs names: or classes:, or give `names=`"),
        ({"size": 0}, "must be at least"),
        ({"size": 80_000}, "the limit is 8,192"),
    ],
)
def test_descriptions_that_do_not_fit(changes, message):
    with pytest.raises(yd.YoloDeployError, match=message):
        load_source(Yolo(), SourceOptions(spec=SPEC | changes))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffsize: 96x64\r\nnames: [a, b, c]  # three\r\n\r\nheads:\r\n- stride: 8\r\n"
        "  anchors: 10,13,  16,30\r\n- stride: 16.0\r\n  anchors: [(40, 28), (36, 75)]",
        "size: [96, 64]\nnames: {0: a, 1: b, 2: c}\nscoring: Multi_Label\nheads:\n"
        "  - {stride: 8, anchors: [10, 13, 16, 30]}\n"
        "  - {stride: 16, anchors: [[40, 28], [36, 75]]}",
    ],
)
def test_descriptions_as_people_type_them(tmp_path, text):
    (tmp_path / "m.yaml").write_bytes(text.encode())
    typed, clean = (load_source(Yolo(), SourceOptions(spec=s)) for s in (tmp_path / "m.yaml", SPEC))
    assert typed.spec == clean.spec


def spec_of(**changes):
    return read_description("m", ParsedOptions(spec=SPEC | changes)).spec


@pytest.mark.parametrize("name", [name for name in DECODERS.names() if name != "queries"])
def test_every_decoder_of_a_grid_can_be_named(name):
    decoder = DECODERS[name]
    keys = {"stride": 8} | ({"anchors": ANCHORS[8]} if decoder.has_anchors else {})
    (found,) = spec_of(
        task="obb" if decoder.is_rotated else "detect",
        decode=name,
        heads={"grid": 3, "boxes": 2} if decoder.is_flat else keys,
    ).heads
    assert (found.kind, found.scale_xy) == (name, decoder.default_scale_xy)
    assert found.bins == (16 if decoder.has_bins else 1)


def test_a_decoder_that_is_added_later_needs_no_other_change(monkeypatch):
    class Linear(HeadDecoder):
        name, default_scale_xy = "my_linear", 1.5

        def size(self, op, rows):
            return op.Add(op.Mul(super().size(op, rows), 0.0), 1.0)

    monkeypatch.setitem(DECODERS._items, "my_linear", Linear())
    source = load_source(trained(Yolo), SourceOptions(spec=SPEC | {"decode": "my_linear"}))
    assert [(head.kind, head.scale_xy) for head in source.spec.heads] == [("my_linear", 1.5)] * 2
    boxes, _ = decode_every_box(source.heads(probe_input(source.spec, 1)), source.spec)
    np.testing.assert_allclose(boxes[0, 0, 2:] - boxes[0, 0, :2], ANCHORS[8][0], atol=1e-4)


def test_a_model_without_nms_keeps_every_box_above_the_threshold(tmp_path):
    module, scene = trained(Yolo), generated_scene(96, 64)
    path = yd.export(module, SPEC | {"nms": "none"}, output=tmp_path / "m.onnx")
    detector = yd.Detector(path)
    source = load_source(module, SourceOptions(spec=SPEC))
    _, scores = decode_every_box(source.heads(preprocess([scene], source.spec)), source.spec)
    expected = np.sort(scores[scores > 0.25])[::-1]
    assert len(expected) > 50
    np.testing.assert_allclose(detector(scene).confidence, expected, atol=1e-5)
    with pytest.raises(yd.YoloDeployError, match="has no NMS, so `iou=` does not apply"):
        yd.Detector(path, iou=0.5)
