"""`verify` finds the faults that these tests plant in a model, and passes a correct one."""

import json
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest

import yolo_deploy as yd
from tests.support.families import AnchorFree, write_onnx
from tests.support.faults import change_kernel, spoiled_layer
from yolo_deploy.backends.tensorrt.layer_probe import build_probe
from yolo_deploy.core.spec import TASKS
from yolo_deploy.core.tolerances import TOLERANCES
from yolo_deploy.graph import topology
from yolo_deploy.graph.artifact import attach_spec, load_artifact, remove_postprocess, serialize
from yolo_deploy.graph.postprocess.dynamic import append_dynamic_postprocess
from yolo_deploy.verification import comparison


def with_wrong_anchor(spec):
    head = replace(spec.heads[1], anchors=(spec.heads[1].anchors[0], (17.0, 23.0)))
    return replace(spec, heads=(spec.heads[0], head))


def wrong_anchor(model, spec):
    remove_postprocess(model, spec)
    append_dynamic_postprocess(model, wrong := with_wrong_anchor(spec))
    attach_spec(model, wrong)


def wrong_anchor_in_the_postprocessing_alone(model, spec):
    wrong_anchor(model, spec)
    attach_spec(model, spec)


def bgr_in_the_spec(model, spec):
    attach_spec(model, replace(spec, color="bgr"))


def bgr_in_the_weights(model, _):
    change_kernel(model, "layers.0", lambda kernel: kernel[:, ::-1])


@pytest.fixture
def verify(run, scenes):
    def verify(first, second, *options):
        result = run("verify", first, second, scenes, "--conf", 0.05, "--json", *options)
        report = json.loads(result.out)
        assert result.status == (0 if report["agree"] else 1)
        return report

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
def test_a_correct_export_agrees(verify, small, precision):
    report = verify(small().with_suffix(".cfg"), small("yolo", precision))
    assert report["agree"]
    assert report["matched"] > 100
    assert (report["layers_compared"], report["first_diverging_layer"]) == (7, None)
    assert 0 < report["max_score_drift"] < {"fp32": 1e-5, "fp16": 0.01, "int8": 0.1}[precision]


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
    report = verify(*planted(fault, precision))
    assert not report["agree"]
    assert report["causes"][0].startswith(cause)
    assert report["first_diverging_layer"] == first_layer


def test_a_decode_that_strays_from_its_spec(verify, planted):
    (cause,) = verify(*planted(wrong_anchor_in_the_postprocessing_alone))["causes"]
    assert cause.startswith(
        "the decode in bad.onnx does not follow its own spec, at anchor 2 of head 2"
    )


def test_a_slight_fault_in_one_weight(verify, planted):
    def nudge(kernel):
        return kernel + 0.05 * (np.arange(kernel.size) == 5).reshape(kernel.shape)

    report = verify(*planted(lambda model, _: change_kernel(model, "layers.3", nudge)))
    assert (report["agree"], report["first_diverging_layer"]) == (False, "layers.3")


def test_boxes_that_sink_in_int8(verify, planted):
    def sink(model, _):
        for name in ("head0", "head1"):
            bias = topology.convolutions(model)[name].inputs[2]
            topology.set_array(bias, topology.array_of(bias) - 3 * (np.arange(16) % 8 == 4))

    report = verify(*planted(sink, "int8"))
    assert (report["agree"], report["unmatched"] > 100) == (False, True)


def test_no_boxes_are_no_evidence(run, small, scenes):
    result = run("verify", small(), small(), scenes, "--conf", 0.99)
    assert result.status == 1
    assert "Neither found a box" in result.out and "a lower --conf." in result.out
    assert "could not be compared" in result.out


def test_one_image_that_a_classifier_gets_wrong_in_int8():
    matches = comparison.Matches(TOLERANCES["int8"])
    results = (yd.Classification(np.float32(p), ("a", "b")) for p in ([1, 0], [0, 1]))
    matches.add(TASKS["classify"].compare(*results, matches.tolerance, 0.25, (False, False)))
    assert not matches.agree


def test_the_report_in_words(run, planted, scenes):
    lines = run("verify", *planted(spoiled_layer), scenes, "--conf", 0.05).out.splitlines()
    assert lines[0].split() == ["images", "12"]
    assert lines[-2].endswith("small.cfg and bad.onnx DISAGREE:")
    assert "layers.6" in lines[-1]


def test_a_third_party_file_against_its_export(verify, tmp_path):
    write_onnx(tmp_path / "m.onnx", AnchorFree)
    path = yd.export(tmp_path / "m.onnx", size=128, output=tmp_path / "ours.onnx")
    assert verify("m.onnx", path)["agree"]
    change_kernel(model := ir.load(path), name := "/trunk/down/down.0/Conv", np.negative)
    path.write_bytes(serialize(model))
    assert verify("m.onnx", path)["first_diverging_layer"] == name


def test_classifiers(small, scenes):
    models = (small("classifier"), small("classifier", "fp16"))
    report = comparison.verify(*models, scenes)
    assert (report.agree, report.matched) == (True, 12)
    with pytest.raises(yd.YoloDeployError, match="has no boxes"):
        comparison.verify(*models, scenes, confidence=0.1)


def test_the_function_takes_strings_paths_and_lists(small, scenes):
    images = sorted(scenes.iterdir())[:2]
    report = comparison.verify(str(small().with_suffix(".cfg")), small(), images, confidence=0.05)
    assert (report.agree, report.images, report.second) == (True, 2, str(small()))
    with pytest.raises(yd.YoloDeployError, match="no images"):
        comparison.verify(small(), small(), [])


def test_a_model_without_nms_against_one_with_it(verify, planted, run, scenes):
    def drop_nms(model, spec):
        remove_postprocess(model, spec)
        append_dynamic_postprocess(model, spec := replace(spec, nms=False))
        attach_spec(model, spec)

    source, onnx = planted(drop_nms)
    assert verify(onnx, onnx)["agree"]
    assert verify(source, onnx)["causes"] == [
        "the branch is with NMS in the first, NMS-free in the second"
    ]
    assert "has no NMS" in run("verify", source, onnx, scenes, "--iou", 0.3).err


def test_models_that_have_nothing_in_common(run, verify, small, scenes):
    assert "is a classifier, so" in run("verify", small(), small("classifier"), scenes).err
    assert (
        "number of classes is 3 in the first, 2" in verify(small(), small(classes=2))["causes"][0]
    )
    assert "does not apply" in run("verify", small(), small(), scenes, "--size", 64).err


def test_an_engine_needs_a_gpu(run, small, scenes, tmp_path, without_gpu):
    (tmp_path / "m.engine").write_bytes(b"engine")
    assert "GPU" in run("verify", small(), "m.engine", scenes).err


def test_the_engine_that_shows_its_layers_builds(small, tensorrt, without_gpu):
    engine, tensors = build_probe(small("yolo", "fp16"), None)
    assert len(tensors) == 7
    assert all(name.encode() in bytes(engine) for name in tensors.values())


@pytest.mark.gpu
@pytest.mark.tensorrt
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_an_engine_agrees_with_its_onnx_file(verify, small, tensorrt, tmp_path, precision):
    path = small("yolo", precision)
    report = verify(path, yd.build(path, output=tmp_path / "m.engine"))
    assert report["agree"]
    model, spec = load_artifact(path)
    remove_postprocess(model, spec)
    # A fault in the post-processing alone, and gross enough to stand out from INT8's noise.
    heads = tuple(replace(head, anchors=((90.0, 5.0),) * 2) for head in spec.heads)
    append_dynamic_postprocess(model, replace(spec, heads=heads))
    attach_spec(model, spec)
    (tmp_path / "bad.onnx").write_bytes(serialize(model))
    report = verify("bad.onnx", "m.engine", "--conf", 0.01)
    assert (report["layers_compared"], report["first_diverging_layer"]) == (7, None)


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_an_engine_with_fixed_thresholds(run, small, scenes, tensorrt, tmp_path):
    engine = yd.build(small(), fixed_thresholds=True, confidence=0.05, output=tmp_path / "a.engine")
    assert run("verify", small(), engine, scenes).status == 0
    assert "--no-fixed-thresholds" in run("verify", small(), engine, scenes, "--conf", 0.2).err


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_a_file_on_tensorrt_agrees_with_itself_on_onnxruntime(verify, small, tensorrt):
    report = verify(small(), small(), "--backend", "tensorrt")
    assert report["agree"]
    assert report["matched"] > 100
