"""Our own file after another tool has changed it, and other files that are given in its place."""

import json

import cv2
import numpy as np
import onnx
import onnx_ir as ir
import pytest

import yolo_deploy as yd
from tests.support.boxes import assert_same_boxes, rows_of
from yolo_deploy.io.images.synthetic import generated_scene

SCENE = generated_scene(120, 80)


@pytest.fixture
def errors(run, tmp_path, small):
    """errors(path) gives what each command that reads an exported file says about it."""
    cv2.imwrite(str(tmp_path / "a.png"), SCENE)
    commands = [["detect", "a.png"], ["inspect"], ["build"], ["verify", small(), "a.png"]]
    return lambda path: [" ".join(run(name, path, *rest).err.split()) for name, *rest in commands]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_it_runs_after_an_optimizer(small, tmp_path, precision):
    """Like onnxslim and onnxsim, this freezes the optional inputs and merges equal constants."""
    model = ir.load(original := small("yolo", precision))
    for optional in list(model.graph.inputs)[1:]:
        model.graph.inputs.remove(optional)
    ir.passes.common.DeduplicateInitializersPass()(model)
    ir.save(model, changed := tmp_path / "slim.onnx")
    found, expected = (yd.Detector(p, confidence=0.05, iou=0.3)(SCENE) for p in (changed, original))
    assert len(expected) > 3
    assert_same_boxes(rows_of(found), rows_of(expected))


def test_lost_metadata_is_named_by_every_command(small, tmp_path, run, errors):
    model = onnx.load(small())
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "m.onnx")
    for error in (*errors("m.onnx"), " ".join(run("export", "m.onnx").err.split())):
        assert "Another tool has removed its metadata" in error
        assert "yolo-deploy export m.onnx" not in error


@pytest.mark.parametrize("change", ["fixed the size of the batch at 4", "changed the type of the"])
def test_a_change_that_cannot_be_undone_is_named(small, tmp_path, errors, change):
    model = onnx.load(small())
    images = model.graph.input[0].type.tensor_type
    if "batch" in change:
        images.shape.dim[0].dim_value = 4
    else:
        images.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype("float16"))
    onnx.save(model, tmp_path / "m.onnx")
    for error in errors("m.onnx"):
        assert f"another tool has {change}" in error


@pytest.mark.parametrize(
    "model, message",
    [
        ("my.cfg", "a Darknet cfg, not an ONNX file. Export it first with `yolo-deploy export my"),
        ("my.weights", "`yolo-deploy export ITS.cfg --weights my.weights`"),
        ("best.PT", "a PyTorch checkpoint, not an ONNX file"),
        ("net.py:build", "`yolo-deploy export net.py:build`"),
        ("yolov4-tiny", "`yolo-deploy export yolov4-tiny`"),
        ("my.engine", "Give the ONNX file that it was built from"),
        ("renamed.onnx", "a zip archive or a PyTorch checkpoint"),
    ],
)
def test_build_names_what_it_was_given(run, tmp_path, model, message):
    for name in ("my.cfg", "my.weights", "best.PT", "net.py", "my.engine", "renamed.onnx"):
        (tmp_path / name).write_bytes(b"PK\x03\x04")
    assert message in " ".join(run("build", model, "-o", "out.engine").err.split())


@pytest.mark.parametrize("kind", ["yolo", "detection", "classifier"])
def test_a_description_that_was_edited_away_from_its_graph(kind, run, small, scenes):
    model = onnx.load(small(kind))
    (entry,) = (entry for entry in model.metadata_props if entry.key == "yolo_deploy")
    entry.value = json.dumps(json.loads(entry.value) | {"labels": ["a", "b"]})
    onnx.save(model, "m.onnx")
    for command in (("detect", "m.onnx", scenes), ("inspect", "m.onnx")):
        assert "with 2 labels, which its tensor" in run(*command).err


def test_weights_moved_to_another_file_are_refused(run, small, scenes):
    onnx.save(onnx.load(small()), "split.onnx", save_as_external_data=True)
    for command in (("detect", "split.onnx", scenes), ("build", "split.onnx")):
        assert "keeps its weights in another file" in run(*command).err
