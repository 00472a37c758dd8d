"""verify, against faults that are planted for it to find."""

import json
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest
from yolo_deploy.verification.matching import Matches

import yolo_deploy as yd
from tests.support.families import AnchorFree, write_onnx
from yolo_deploy.backends.tensorrt.layer_probe import build_probe
from yolo_deploy.conversion import export as exporter
from yolo_deploy.core.tolerances import TOLERANCES
from yolo_deploy.graph import topology
from yolo_deploy.graph.artifact import load_artifact, remove_postprocess, serialize, stamp
from yolo_deploy.graph.postprocess.dynamic import append_dynamic_postprocess


def layer(model, name):
    return next(node for node in model.graph if node.name == name)


def change_kernel(model, name, change):
    weights = layer(model, name).inputs[1]
    weights = weights.producer().inputs[0] if weights.producer() else weights
    topology.set_array(weights, change(topology.array_of(weights)))


def with_wrong_anchor(spec):
    head = replace(spec.heads[1], anchors=(spec.heads[1].anchors[0], (17.0, 23.0)))
    return replace(spec, heads=(spec.heads[0], head))


def wrong_anchor(model, spec):
    remove_postprocess(model, spec)
    append_dynamic_postprocess(model, wrong := with_wrong_anchor(spec))
    stamp(model, wrong)


def wrong_anchor_in_the_tail_alone(model, spec):
    wrong_anchor(model, spec)
    stamp(model, spec)


def bgr_in_the_spec(model, spec):
    stamp(model, replace(spec, color="bgr"))


def bgr_in_the_weights(model, _):
    change_kernel(model, "layers.0", lambda kernel: kernel[:, ::-1])


def spoiled_layer(model, _):
    change_kernel(model, "layers.6", lambda kernel: kernel[::-1])


@pytest.fixture
def verify(run, scenes):
    def verify(first, second, *options):
        result = run("verify", first, second, scenes, "--conf", 0.05, "--json", *options)
        verdict = json.loads(result.out)
        assert result.status == (0 if verdict["agree"] else 1)
        return verdict

    return verify


@pytest.fixture
def planted(small, tmp_path):
    def plant(fault, precision="fp32"):
        model, spec = load_artifact(small("yolo", precision))
        fault(model, spec)
        (tmp_path / "bad.onnx").write_bytes(serialize(model))
        return small().with_suffix(".cfg"), "bad.onnx"

    return plant


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_sound_export_agrees(verify, small, precision):
    verdict = verify(small().with_suffix(".cfg"), small("yolo", precision))
    assert verdict["agree"]
    assert verdict["matched"] > 100
    assert (verdict["layers_compared"], verdict["first_diverging_layer"]) == (7, None)
    assert 0 < verdict["max_score_drift"] < {"fp32": 1e-5, "fp16": 0.01, "int8": 0.1}[precision]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize(
    "fault, cause, first_layer",
    [
        (wrong_anchor, "anchor 2 of head 2 is 23x17 in the first, 17x23 in the second", None),
        (bgr_in_the_spec, "the colour order is rgb in the first, bgr in the second", None),
        (bgr_in_the_weights, "the second's network has red and blue swapped", "layers.0"),
        (spoiled_layer, "the first layer that diverges is layers.6 (convolution 4)", "layers.6"),
    ],
)
def test_a_planted_fault_is_pointed_at(verify, planted, precision, fault, cause, first_layer):
    verdict = verify(*planted(fault, precision))
    assert not verdict["agree"]
    assert verdict["causes"][0].startswith(cause)
    assert verdict["first_diverging_layer"] == first_layer


def test_a_tail_that_strays_from_its_spec(verify, planted):
    (cause,) = verify(*planted(wrong_anchor_in_the_tail_alone))["causes"]
    assert cause.startswith(
        "the decode in bad.onnx does not follow its own spec, at anchor 2 of head 2"
    )


def test_a_slight_fault_in_one_weight(verify, planted):
    def nudge(kernel):
        return kernel + 0.05 * (np.arange(kernel.size) == 5).reshape(kernel.shape)

    verdict = verify(*planted(lambda model, _: change_kernel(model, "layers.3", nudge)))
    assert (verdict["agree"], verdict["first_diverging_layer"]) == (False, "layers.3")


def test_boxes_that_sink_in_int8(verify, planted):
    def sink(model, _):
        for name in ("head0", "head1"):
            bias = topology.convolutions(model)[name].inputs[2]
            topology.set_array(bias, topology.array_of(bias) - 3 * (np.arange(16) % 8 == 4))

    verdict = verify(*planted(sink, "int8"))
    assert (verdict["agree"], verdict["unmatched"] > 100) == (False, True)


def test_no_boxes_are_no_evidence(run, small, scenes):
    result = run("verify", small(), small(), scenes, "--conf", 0.99)
    assert result.status == 1
    assert "Neither found a box" in result.out
    assert "could not be compared" in result.out


def test_one_image_that_a_classifier_gets_wrong_in_int8():
    matches = Matches(TOLERANCES["int8"])
    matches.add_classes(*(yd.Classification(np.float32(p)) for p in ([1, 0], [0, 1])))
    assert not matches.agree


def test_the_report_in_words(run, planted, scenes):
    lines = run("verify", *planted(spoiled_layer), scenes, "--conf", 0.05).out.splitlines()
    assert lines[0].split() == ["images", "12"]
    assert lines[-2].endswith("small.cfg and bad.onnx DISAGREE:")
    assert "layers.6" in lines[-1]


def test_a_foreign_file_against_its_export(verify, tmp_path):
    write_onnx(tmp_path / "m.onnx", AnchorFree)
    path = yd.export(tmp_path / "m.onnx", size=128, output=tmp_path / "ours.onnx")
    assert verify("m.onnx", path)["agree"]
    change_kernel(model := ir.load(path), name := "/trunk/down/down.0/Conv", np.negative)
    path.write_bytes(serialize(model))
    assert verify("m.onnx", path)["first_diverging_layer"] == name


def test_classifiers(verify, small):
    verdict = verify(small("classifier"), small("classifier", "fp16"))
    assert (verdict["agree"], verdict["matched"]) == (True, 12)


def test_stages_that_have_nothing_in_common(run, verify, small, scenes):
    assert "one is a classifier" in run("verify", small(), small("classifier"), scenes).err
    assert (
        "number of classes is 3 in the first, 2" in verify(small(), small(classes=2))["causes"][0]
    )
    assert "does not apply" in run("verify", small(), small(), scenes, "--size", 64).err


def test_an_engine_needs_a_gpu(run, small, scenes, tmp_path, without_gpu):
    (tmp_path / "m.engine").write_bytes(b"plan")
    assert "GPU" in run("verify", small(), "m.engine", scenes).err


def test_the_engine_that_shows_its_layers_builds(small, tensorrt, without_gpu):
    plan, tensors = build_probe(small("yolo", "fp16"), None)
    assert len(tensors) == 7
    assert all(name.encode() in bytes(plan) for name in tensors.values())


@pytest.mark.gpu
@pytest.mark.tensorrt
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_an_engine_agrees_with_its_onnx_file(verify, small, tensorrt, tmp_path, precision):
    path = small("yolo", precision)
    verdict = verify(path, yd.build(path, output=tmp_path / "m.engine"))
    assert verdict["agree"]
    model, spec = load_artifact(path)
    remove_postprocess(model, spec)
    # A fault in the tail alone, and gross enough to stand out from INT8's noise.
    heads = tuple(replace(head, anchors=((90.0, 5.0),) * 2) for head in spec.heads)
    append_dynamic_postprocess(model, replace(spec, heads=heads))
    stamp(model, spec)
    (tmp_path / "bad.onnx").write_bytes(serialize(model))
    verdict = verify("bad.onnx", "m.engine", "--conf", 0.01)
    assert (verdict["layers_compared"], verdict["first_diverging_layer"]) == (7, None)


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_a_file_on_tensorrt_agrees_with_itself_on_onnxruntime(verify, small, tensorrt):
    verdict = verify(small(), small(), "--backend", "tensorrt")
    assert verdict["agree"]
    assert verdict["matched"] > 100


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_export_that_disagrees_with_its_source_fails(small, tmp_path, monkeypatch, precision):
    cfg, standardize = small().with_suffix(".cfg"), exporter.standardize

    def faulty(model, spec):
        standardize(model, spec)
        spoiled_layer(model, spec)

    monkeypatch.setattr(exporter, "standardize", faulty)
    with pytest.raises(
        yd.YoloDeployError, match=r"disagrees with PyTorch.* diverges is layers\.6 "
    ):
        yd.export(cfg, precision=precision, output=tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()
