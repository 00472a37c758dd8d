"""Another package adds a back end in one file, and every command uses it."""

import json
import sys
from importlib import metadata

import numpy as np
import pytest

import yolo_deploy as yd
from yolo_deploy.backends.base import Backend, Runner, RunOptions
from yolo_deploy.backends.registry import BACKENDS, open_runner, register_backend
from yolo_deploy.sample import ARTIFACT
from yolo_deploy.sample.scenes import labelled_scene

TOY_BACKEND = """
from yolo_deploy.backends.base import Backend
from yolo_deploy.backends.common.reference import ReferenceRunner
from yolo_deploy.graph.artifact import load_fp32_network
from yolo_deploy.graph.sessions import open_session


class ToyBackend(Backend):
    name = "toy"
    calls, error = 0, 0.0

    def open(self, model, options):
        graph, spec = load_fp32_network(model)
        session = open_session(graph)

        def network(pixels):
            self.calls += 1
            return [head + self.error for head in session.run(None, {"images": pixels})]

        spec = spec.with_capacity(options.max_det)
        return ReferenceRunner(network, spec, options.batch or 1, self.name, "Toy 1.0")


BACKEND = ToyBackend()
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """install(code) puts a package on the path whose entry point is a back end named toy."""

    def install(code):
        (info := tmp_path / "site" / "toy_backend-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text("Name: toy-backend\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text("[yolo_deploy.backends]\ntoy = toy_backend:BACKEND")
        (info.parent / "toy_backend.py").write_text(code)
        monkeypatch.syspath_prepend(info.parent)

    yield install
    sys.modules.pop("toy_backend", None)


@pytest.fixture
def toy(install):
    install(TOY_BACKEND)
    return BACKENDS["toy"]


def doctor_row(run):
    result = run("doctor", "--json")
    (row,) = (row for row in json.loads(result.out) if row["part"] == "toy on the CPU")
    return result.status, row["works"], row["detail"]


def test_detect_uses_it(run, small, scenes, toy):
    found, expected = (
        run("detect", small(), scenes, "--conf", 0.1, "--backend", name)
        for name in ("toy", "onnxruntime")
    )
    assert found.status == 0 and toy.calls
    assert len(found.out.splitlines()) == len(expected.out.splitlines()) > 12


def test_bench_uses_it_without_being_told_to(run, small, toy):
    result = run("bench", small(), "--seconds", 0, "--device", "cpu", "--json")
    assert result.status == 0 and toy.calls
    assert "toy" in [row["backend"] for row in json.loads(result.out)]


def test_verify_uses_it_and_finds_its_faults(run, small, scenes, toy):
    command = ("verify", small(), small(), scenes, "--backend", "toy", "--conf", 0.05)
    result = run(*command)
    assert result.status == 0 and "small.onnx on toy agree." in result.out
    assert "not compared" in result.out  # It shows its heads, but not its layers.
    toy.error = 0.5
    result = run(*command)
    assert result.status == 1 and "output 1 of the network differs" in result.out


def test_doctor_uses_it_and_finds_its_faults(run, toy):
    status, works, detail = doctor_row(run)
    assert (status, works) == (0, True) and detail.startswith("Toy 1.0. It agrees with the CPU")
    toy.error = -1.0
    status, works, detail = doctor_row(run)
    assert (status, works) == (1, False) and "disagrees" in detail


@pytest.mark.parametrize(
    "code, reason",
    [
        ("import a_missing_runtime", "No module named 'a_missing_runtime'"),
        ("BACKEND = object()", "must be an instance of Backend"),
        (TOY_BACKEND.replace('"toy"', '"other"'), "whose name is 'toy'"),
    ],
    ids=["cannot be imported", "is not a back end", "has another name"],
)
def test_a_broken_package_is_reported_and_stops_nothing_else(small, install, code, reason):
    install(code)
    with pytest.raises(yd.YoloDeployError, match=reason):
        yd.Detector(small(), backend="toy")
    assert "toy" in BACKENDS.names()
    assert yd.Detector(small()).runner.name == "onnxruntime"


def test_doctor_has_a_row_for_a_broken_package(run, install):
    install("import a_missing_runtime")
    status, works, detail = doctor_row(run)
    assert (status, works) == (0, False) and "a_missing_runtime" in detail


@pytest.mark.parametrize("backend", [None, "onnxruntime"])
def test_our_own_back_ends_start_without_reading_entry_points(small, monkeypatch, backend):
    path = small()
    monkeypatch.delattr(metadata, "entry_points")
    assert yd.Detector(path, backend=backend).runner.name == "onnxruntime"


def test_an_unknown_name_is_answered_with_the_known_ones(small):
    with pytest.raises(yd.YoloDeployError, match="onnxruntime, openvino, tensorrt or torch, not"):
        yd.Detector(small(), backend="toy")


def test_a_runner_needs_only_infer(monkeypatch):
    class Forwarder(Runner):
        name, version, batch = "forwarder", "1.0", 1

        def __init__(self, inner):
            self.inner, self.spec = inner, inner.spec

        def infer(self, images, thresholds):
            return self.inner.infer(images, thresholds)

    class ForwarderBackend(Backend):
        name = "forwarder"

        def open(self, model, options):
            return Forwarder(BACKENDS["onnxruntime"].open(model, options))

    monkeypatch.setattr(BACKENDS, "_items", dict(BACKENDS._items))
    register_backend(ForwarderBackend())
    runner, image = open_runner(ARTIFACT, RunOptions("forwarder")), labelled_scene(0)[0]
    outputs = runner.stages([image]).network()
    np.testing.assert_equal(outputs, runner.infer([image], runner.spec.thresholds))
    assert [tensor.name for tensor in runner.tensors()[1]] == [*outputs]
    assert runner.probes(ARTIFACT) == (None, None, False)
