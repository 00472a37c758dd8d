"""What surrounds an engine on a GPU: the check of its first run, and the caches."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import yolo_deploy as yd
from tests.support.gpu_backends import DETECTOR, IMAGES, assert_as_on_the_cpu
from tests.support.marks import on_gpu
from yolo_deploy.backends.cuda import device, kernels
from yolo_deploy.backends.tensorrt import builder, engine_check
from yolo_deploy.backends.tensorrt.runner import TensorRtRunner
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.graph.artifact import load_artifact
from yolo_deploy.sample import ARTIFACT

pytestmark = [*on_gpu("tensorrt"), pytest.mark.usefixtures("tensorrt")]


def stored(tmp_path, kind):
    return [path.read_bytes()[32:] for path in tmp_path.glob(f".cache/yolo-deploy/{kind}/*")]


def spoil_decode(monkeypatch, **changes):
    def enqueue(launch, settings, *others, real=kernels.enqueue_decode):
        spoilt = {name: [*map(change, getattr(settings, name))] for name, change in changes.items()}
        real(launch, replace(settings, **spoilt), *others)

    monkeypatch.setattr(kernels, "enqueue_decode", enqueue)


def spoil_nms(monkeypatch, **changes):
    def enqueue(launch, *others, real=kernels.enqueue_nms):
        def spoilt(kernel, blocks, threads, parameters):
            for name, change in changes.items():
                setattr(parameters, name, change(parameters))
            launch(kernel, blocks, threads, parameters)

        real(spoilt, *others)

    monkeypatch.setattr(kernels, "enqueue_nms", enqueue)


def swap_colours(monkeypatch):
    def enqueue(launch, spec, *others, real=kernels.enqueue_resize):
        real(launch, replace(spec, color="bgr"), *others)

    monkeypatch.setattr(kernels, "enqueue_resize", enqueue)


@pytest.mark.parametrize(
    "options", [(), ("--no-plugins",), ("--fixed-thresholds", "--conf", 0.01), ("--batch", 3)]
)
def test_build_runs_the_engine_beside_the_cpu(run, options):
    result = run("build", ARTIFACT, *options)
    assert result.status == 0 and "It agrees with the CPU in" in result.err


def test_build_says_when_there_was_nothing_to_compare(run):
    assert "has not been compared" in run("build", ARTIFACT, "--fixed-thresholds", "--conf", 1).err


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (partial(spoil_decode, anchors=lambda side: 1.3 * side), "the CPU has no box of class"),
        (swap_colours, "the CPU has no box of class"),
        (partial(spoil_nms, max_detections=lambda _: 1), "the GPU misses the box"),
        (partial(spoil_nms, distance_exponent=lambda _: 1e-9), "NMS keeps"),
    ],
    ids=["wrong anchors", "swapped colours", "lost boxes", "no suppression"],
)
def test_an_engine_that_disagrees_is_not_written(run, tmp_path, monkeypatch, spoil, cause):
    (engine := tmp_path / "a.engine").write_bytes(b"the last good engine")
    spoil(monkeypatch)
    result = run("build", ARTIFACT, "-o", engine)
    assert result.status == 1 and "disagrees with" in result.err and cause in result.err
    assert engine.read_bytes() == b"the last good engine"
    assert run("build", ARTIFACT, "--no-check", "-o", engine).status == 0


def test_a_fault_that_only_a_large_batch_shows_is_found(run, monkeypatch):
    def enqueue(launch, spec, batch, *others, real=kernels.enqueue_resize):
        real(launch, spec, min(batch, 4), *others)

    monkeypatch.setattr(kernels, "enqueue_resize", enqueue)
    assert run("build", ARTIFACT, "--batch", 4).status == 0
    assert "disagrees" in run("build", ARTIFACT, "--batch", 5).err


def test_an_engine_with_fixed_thresholds_that_finds_nothing_is_refused(run, monkeypatch):
    monkeypatch.setattr(kernels, "enqueue_resize", lambda *_: None)
    assert "the GPU misses" in run("build", ARTIFACT, "--no-plugins").err


def test_an_engine_that_carries_its_plugins_is_checked_in_another_process(tmp_path):
    content = yd.build(ARTIFACT, check=False, output=tmp_path / "a.engine").read_bytes()
    engine = builder.BuiltEngine(
        content, load_artifact(ARTIFACT)[1], "any GPU", embeds_plugins=True
    )
    gpu = device.open_device(0)
    assert engine_check.check_engine(engine, ARTIFACT, gpu).startswith("It agrees with the CPU")
    with pytest.raises(yd.YoloDeployError, match=r"failed its check: .* does not load"):
        engine_check.check_engine(replace(engine, content=engine.content[:5000]), ARTIFACT, gpu)


def test_a_classifier_is_checked_too(small, run, monkeypatch):
    assert "in 8 of 8 results" in run("build", small("classifier"), "--fp16").err
    # With so many classes, every probability is below the tolerance for a confident one.
    monkeypatch.setattr(TensorRtRunner, "infer", lambda *_: {"probabilities": np.zeros((1, 900))})
    assert "a probability is off by" in run("build", small("classifier", "fp16", classes=900)).err


def test_build_says_that_it_cannot_check_without_onnx_runtime(small, run, monkeypatch):
    def missing():
        raise UnavailableError("onnxruntime cannot be imported.")

    monkeypatch.setattr(engine_check, "onnxruntime", missing)
    result = run("build", small())
    assert result.status == 0 and "has not been compared with the CPU" in result.err


def test_an_engine_is_cached_only_once_it_has_agreed(small, tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as patch, pytest.raises(yd.YoloDeployError, match="disagrees"):
        spoil_decode(patch, anchors=lambda side: 2 * side)
        DETECTOR(small(), backend="tensorrt")
    assert not stored(tmp_path, "engines")
    with caplog.at_level(logging.INFO):
        DETECTOR(small(), backend="tensorrt").close()
    assert "It agrees with the CPU" in caplog.text
    DETECTOR(small(), backend="tensorrt", batch=2).close()
    assert len(stored(tmp_path, "engines")) == 2
    monkeypatch.delattr(builder, "build_engine")
    with DETECTOR(small(), backend="tensorrt") as detector:
        assert_as_on_the_cpu(small(), IMAGES[:1], detector(IMAGES[:1]))


def test_a_missing_nvrtc_is_named_before_tensorrt_can_hide_it(small, run, monkeypatch):
    def missing(_):
        raise UnavailableError("NVRTC is missing.")

    assert run("build", small(), "-o", "a.engine").status == 0
    monkeypatch.setattr(device, "_library", missing)
    assert "NVRTC is missing" in run("build", small(), "--no-check").err
    for load in (partial(yd.Detector, "a.engine"), yd.register_plugins):
        with pytest.raises(UnavailableError, match="NVRTC is missing"):
            load()


@pytest.mark.simulated
def test_classic_tensorrt_keeps_its_timings_between_builds(small, tmp_path):
    for kind in ("yolo", "region"):
        yd.build(small(kind), trt="classic", output=tmp_path / "a.engine")
    assert stored(tmp_path, "tensorrt-timings") == [b"2"]


@pytest.mark.simulated
def test_tensorrt_rtx_keeps_its_compiled_kernels_between_processes(small, tmp_path):
    engine = yd.build(small(), trt="rtx", check=False, batch=2, output=tmp_path / "a.engine")
    for contexts in (b"2", b"4"):
        with DETECTOR(engine) as detector:
            assert stored(tmp_path, "rtx-kernels") == [contexts]
            assert_as_on_the_cpu(small(), IMAGES[:3], detector(IMAGES[:3]))


@pytest.mark.simulated
def test_engines_that_differ_only_in_their_largest_batch_do_not_share_compiled_kernels(
    small, tmp_path
):
    for batch in (1, 2):
        yd.build(small(), trt="rtx", batch=batch, output=tmp_path / "a.engine")
    assert sorted(stored(tmp_path, "rtx-kernels")) == [b"1", b"2"]
