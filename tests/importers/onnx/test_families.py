"""Each family's ONNX file is imported, and gives the boxes of that family's own predictor."""

import json

import cv2
import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch

import yolo_deploy as yd
from tests.support import reference
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.families import FAMILIES, NAMES, Anchored, AnchorFree, Yolox, write_onnx
from tests.support.heads import make_spec
from tests.support.marks import long
from tests.support.modules import ANCHORS
from yolo_deploy.graph.artifact import load_artifact
from yolo_deploy.graph.passes.fp16 import to_fp16
from yolo_deploy.io.datasets import load_dataset
from yolo_deploy.io.images.preprocessing import LetterboxTransform, preprocess
from yolo_deploy.io.images.synthetic import generated_scene

SCENES = [
    generated_scene(*size, seed) for seed, size in enumerate([(120, 80), (70, 56), (301, 170)])
]


def own_boxes(module, image, spec):
    """Return the boxes from the module's own decode, with its family's choice of class and NMS."""
    with torch.no_grad():
        decoded = module(torch.from_numpy(preprocess([image], spec)))[0].numpy()
    if not getattr(module, "keep", 0):
        decoded = decoded.T if isinstance(module, AnchorFree) else decoded
        scores = (
            decoded[:, 4:] if isinstance(module, AnchorFree) else decoded[:, 4:5] * decoded[:, 5:]
        )
        corners = [decoded[:, :2] - decoded[:, 2:4] / 2, decoded[:, :2] + decoded[:, 2:4] / 2]
        ranked = np.column_stack([*corners, scores.max(1), scores.argmax(1)])
        decoded = []
        for row in ranked[np.argsort(-ranked[:, 4])]:
            rivals = (r for r in decoded if spec.thresholds.agnostic or r[5] == row[5])
            if all(reference.overlap(r, row, spec) <= spec.thresholds.iou for r in rivals):
                decoded.append(row)
    rows = np.array(decoded)
    rows[:, :4] = LetterboxTransform.of(image, spec).to_source(rows[:, :4])
    return rows[rows[:, 4] > spec.thresholds.confidence]


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_gives_its_own_boxes_in_a_batch(tmp_path, name):
    options, family = FAMILIES[name]
    module = write_onnx(tmp_path / "theirs.onnx", **options)
    path = yd.export(tmp_path / "theirs.onnx", family=family, output=tmp_path / "ours.onnx")
    onnx.checker.check_model(path, full_check=True)
    with yd.Detector(path, batch=3) as detector:
        for image, found in zip(SCENES, detector(SCENES), strict=True):
            assert len(found) > 3
            assert_same_boxes(rows_of(found), own_boxes(module, image, detector.spec))
    assert detector.labels == (("0", "1", "2") if family else tuple(NAMES.values()))


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_each_family_builds_engines(third_party, tensorrt, tmp_path, name, precision):
    path = third_party(name, precision)
    for plugins in (True, False):
        engine = yd.build(path, batch=2, plugins=plugins, output=tmp_path / "m.engine").read_bytes()
        assert (b"YoloDecode" in engine) == plugins
        assert load_artifact(path)[1].heads[0].kind.encode() in engine


@pytest.mark.parametrize("name", FAMILIES)
def test_int8_stays_close(third_party, name):
    found, expected = (
        yd.Detector(third_party(name, p), iou=1)(SCENES[0]) for p in ("int8", "fp16")
    )
    assert 0 < np.abs(found.confidence[:20] - expected.confidence[:20]).max() < 0.05


def test_each_family_has_its_own_defaults(third_party):
    def facts(name):
        spec = load_artifact(third_party(name, "fp16"))[1]
        levels = (spec.thresholds, spec.scoring_thresholds)
        pad = round(spec.pad_value / spec.pixel_scale)
        return spec.color, spec.fit, pad, *((t.confidence, t.iou, t.agnostic) for t in levels)

    usual = ("rgb", "rounded-letterbox", 114)
    assert facts("yolov8") == (*usual, (0.25, 0.7, False), (0.001, 0.7, False))
    assert facts("yolov5") == (*usual, (0.25, 0.45, False), (0.001, 0.6, False))
    assert facts("yolov7") == (*usual, (0.25, 0.45, False), (0.001, 0.65, False))
    assert facts("yolo26") == (*usual, (0.25, 1, False), (0.001, 1, False))
    assert facts("yolox") == ("bgr", "corner", 114, (0.3, 0.45, True), (0.01, 0.65, False))
    heads = load_artifact(third_party("yolov5", "fp16"))[1].heads
    assert [np.array(head.anchors).tolist() for head in heads] == list(ANCHORS.values())


@pytest.mark.parametrize(
    "fit, expected",
    [
        ("letterbox", (0, 106, 640, 427)),
        ("rounded-letterbox", (0, 106, 640, 428)),
        ("corner", (0, 0, 640, 427)),
    ],
)
def test_each_fit_rounds_as_its_family_does(fit, expected):
    image = np.zeros((334, 500, 3), np.uint8)
    assert LetterboxTransform.of(image, make_spec(size=(640, 640), fit=fit))[2:] == expected


def test_yolox_with_its_boxes_left_raw(tmp_path):
    write_onnx(tmp_path / "raw.onnx", Yolox, metadata=False, decode=False)
    path = yd.export(tmp_path / "raw.onnx", family="yolox", output=tmp_path / "ours.onnx")
    module = write_onnx(tmp_path / "decoded.onnx", Yolox, metadata=False)
    detector = yd.Detector(path)
    assert_same_boxes(rows_of(detector(SCENES[0])), own_boxes(module, SCENES[0], detector.spec))


@pytest.mark.parametrize("dynamic", [False, True])
def test_another_size(tmp_path, dynamic):
    metadata = {"imgsz": [64, 96]}
    module = write_onnx(tmp_path / "m.onnx", AnchorFree, dynamic=dynamic, metadata=metadata)
    detector = yd.Detector(
        yd.export(tmp_path / "m.onnx", size="48x160", output=tmp_path / "o.onnx")
    )
    assert (detector.spec.width, detector.spec.height) == (48, 160)
    assert_same_boxes(rows_of(detector(SCENES[1])), own_boxes(module, SCENES[1], detector.spec))


def test_a_half_precision_file_with_its_weights_beside_it(tmp_path):

    module = write_onnx(tmp_path / "m.onnx", AnchorFree)
    ir.passes.common.LiftConstantsToInitializersPass(True, 0)(model := ir.load(tmp_path / "m.onnx"))
    to_fp16(model)
    ir.save(model, tmp_path / "half.onnx", external_data="half.data", size_threshold_bytes=64)
    path = yd.export(tmp_path / "half.onnx", output=tmp_path / "ours.onnx")
    (tmp_path / "half.data").unlink()
    detector = yd.Detector(path)
    expected = own_boxes(module, SCENES[0], detector.spec)
    np.testing.assert_allclose(detector(SCENES[0]).confidence[:5], expected[:5, 4], atol=0.005)


@pytest.mark.parametrize(
    "file, options, message",
    [
        (
            {"make": Anchored, "metadata": False},
            [],
            "Give --family: its heads look like those of yolov5 or yolov7",
        ),
        ({"make": Yolox, "metadata": False}, ["--family", "yolov5"], "look like --family yolox"),
        ({"make": Yolox, "metadata": False}, ["--family", "yolov8"], "look like --family yolox"),
        ({"make": AnchorFree}, ["--family", "dfine"], "has no D-FINE heads"),
        ({"make": Yolox, "metadata": False}, ["--family", "ssd"], "--family must be yolov5,"),
        ({"make": Anchored, "decode": False}, [], "add --grid"),
        ({"make": Anchored, "power": 1}, [], "does not decode its boxes as"),
        ({"make": AnchorFree, "metadata": {"task": "depth"}}, [], "is a depth model"),
        ({"make": AnchorFree, "metadata": {"task": "segment"}}, [], "but its graph's is detect"),
        (
            {"make": AnchorFree, "metadata": {"names": "{0: open('x')}"}},
            [],
            "names in the metadata",
        ),
        ({"make": AnchorFree, "metadata": {"names": ["a", "b"]}}, [], "names 2 classes"),
        ({"make": AnchorFree}, ["--size", "100"], "multiples of 16, not 100x100. Try --size 96x96"),
        (
            {"make": AnchorFree, "attention": True},
            ["--size", "128"],
            "has 96x64 built into its layers",
        ),
        ({"make": AnchorFree, "attention": True}, ["--size", "64x96"], "has 96x64 built into"),
        ({"make": AnchorFree}, ["--weights", "w.pt"], "--weights does not apply"),
        ({"make": AnchorFree}, ["-o", "m.onnx"], "would be overwritten"),
    ],
)
def test_refusals(run, tmp_path, file, options, message):
    write_onnx(tmp_path / "m.onnx", **file)
    result = run("export", "m.onnx", *options)
    assert (result.status, result.out) == (1, "")
    assert message in result.err
    assert [path.name for path in tmp_path.glob("*.onnx")] == ["m.onnx"]


def test_a_finished_file_is_not_exported_again_nor_a_third_party_one_run(run, small, tmp_path):
    assert "is already exported" in run("export", small()).err
    write_onnx(tmp_path / "m.onnx", AnchorFree)
    cv2.imwrite(str(tmp_path / "a.png"), SCENES[0])
    assert "`yolo-deploy export m.onnx`" in run("detect", "m.onnx", "a.png").err


def test_bench_takes_a_third_party_file_beside_a_cfg(run, small, tmp_path):
    write_onnx(tmp_path / "m.onnx", Yolox, metadata=False)
    cfg = small().with_suffix(".cfg")
    options = ["--family", "yolox", "--weights", cfg.with_suffix(".weights"), "--seconds", 0]
    result = run("bench", "m.onnx", cfg, *options, "--json", "--device", "cpu")
    rows = [(row["model"], row["backend"], row["confidence"]) for row in json.loads(result.out)]
    assert rows == [
        ("m", "onnxruntime", 0.3),
        ("m", "openvino", 0.3),
        ("small", "torch", 0.25),
        ("small", "onnxruntime", 0.25),
        ("small", "openvino", 0.25),
    ]


@pytest.mark.parametrize(
    "name, family, ap", [long("yolov8n", None, 39.22), ("yolox_nano", "yolox", 28.17)]
)
def test_trained_models_keep_their_ap(data, tmp_path, name, family, ap):
    path = yd.export(data / f"models/{name}.onnx", family=family, output=tmp_path / "m.onnx")
    dataset = load_dataset(data / "coco-val/annotations.json")
    assert yd.Detector(path).evaluate(dataset)["ap"] == pytest.approx(ap, abs=0.1)
