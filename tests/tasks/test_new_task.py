"""A task that is defined in this one file gets every form of NMS, and the survivors' indices."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest

import yolo_deploy as yd
from tests.support import postprocess, reference
from tests.support.heads import make_spec, random_heads
from tests.support.marks import on_gpu
from yolo_deploy.backends.base import RunOptions
from yolo_deploy.backends.common.reference import reference_runner
from yolo_deploy.backends.registry import open_runner
from yolo_deploy.core.spec import TASKS, Output, Thresholds
from yolo_deploy.graph.artifact import attach_spec, load_artifact, remove_postprocess, serialize
from yolo_deploy.graph.ops import constant, take_rows
from yolo_deploy.graph.postprocess.dynamic import append_dynamic_postprocess
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.synthetic import generated_scene
from yolo_deploy.tasks.detect import Detect


class Objectness(Detect):
    """Also returns each box's index, and its objectness logit: a channel that NMS never sees."""

    name = "objectness"

    def outputs(self, spec):
        indices = Output("det_indices", "int32", (spec.rows,), per_box=True)
        logits = Output("det_logits", "float32", (spec.rows, 1), per_box=True)
        return (*super().outputs(spec), indices, logits)

    def postprocess(self, op, network_outputs, select_boxes, spec):
        kept, logits = select_boxes(with_indices=True), []
        for raw, head in zip(network_outputs, spec.heads, strict=True):
            planes = head.decoder.to_planes(op, raw, head, len(spec.labels))
            logits.append(op.Reshape(op.Gather(planes, 4, axis=2), [0, head.predictions, 1]))
        rows = op.Cast(kept.indices, to=ir.DataType.INT64)
        scale = constant(op, spec.task_options["scale"])
        return (*kept, op.Mul(take_rows(op, op.Concat(*logits, axis=1), rows, 1), scale))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(TASKS, "_items", {})
    TASKS.register(Objectness())


def assert_indices_name_the_boxes(outputs, heads, spec):
    for image, ((count,), _, scores, classes, indices, logits) in enumerate(
        zip(*outputs, strict=True)
    ):
        assert count > 5
        planes = (h[image].reshape(-1, 5 + len(spec.labels), *h.shape[2:]) for h in heads)
        rows = np.vstack([np.moveaxis(p, 1, -1).reshape(-1, p.shape[1]) for p in planes])
        own = rows[indices[:count]]
        by_class = own[np.arange(count), 5 + classes[:count]]
        expected = reference.sigmoid(own[:, 4]) * reference.sigmoid(by_class)
        np.testing.assert_allclose(scores[:count], expected, atol=1e-5)
        np.testing.assert_allclose(logits[:count, 0], 2 * own[:, 4], atol=1e-4)
        assert not indices[count:].any()


@pytest.mark.parametrize("run_form", [postprocess.run_dynamic, postprocess.run_static])
@pytest.mark.parametrize("grids", [((5, 3), (10, 6)), ((20, 12), (40, 24))])
@pytest.mark.parametrize("nms", [True, False])
def test_both_onnx_forms_give_the_indices(run_form, grids, nms):
    spec = make_spec(grids=grids, task="objectness", task_options={"scale": 2}, nms=nms)
    heads = random_heads(spec)
    outputs = run_form(heads, spec, replace(spec.thresholds, confidence=0.6))
    assert_indices_name_the_boxes(outputs, heads, spec)


@pytest.fixture
def artifact(small, tmp_path):
    model, spec = load_artifact(small())
    remove_postprocess(model, spec)
    spec = replace(spec, task="objectness", task_options={"scale": 2}, thresholds=Thresholds(0.08))
    append_dynamic_postprocess(model, spec)
    attach_spec(model, spec)
    (path := tmp_path / "objectness.onnx").write_bytes(serialize(model))
    return path


@pytest.mark.parametrize(
    "backend", ["onnxruntime", "openvino", pytest.param("tensorrt", marks=on_gpu("tensorrt"))]
)
def test_back_ends_return_its_outputs_by_name(artifact, backend):
    images, runner = [generated_scene(200, 120)], open_runner(artifact, RunOptions(backend))
    outputs = runner.infer(images, runner.spec.thresholds)
    runner.close()
    heads = reference_runner(artifact).network(preprocess(images, runner.spec))
    assert tuple(outputs) == runner.spec.output_names
    assert_indices_name_the_boxes(outputs.values(), heads, runner.spec)


@pytest.mark.parametrize("plugins", [True, False])
def test_its_engine_builds(artifact, tensorrt, plugins, tmp_path):
    engine = yd.build(artifact, plugins=plugins, output=tmp_path / "m.engine")
    assert b"det_logits" in engine.read_bytes()


def test_a_version_without_the_task_refuses_the_file_by_name(artifact, monkeypatch):
    monkeypatch.setattr(TASKS, "_items", {})
    with pytest.raises(yd.YoloDeployError, match=r"must be classify, detect.*not 'objectness'"):
        yd.Detector(artifact)
