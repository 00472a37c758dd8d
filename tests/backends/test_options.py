"""An option is obeyed or refused, and never ignored."""

import re

import cv2
import numpy as np
import onnxruntime
import pytest

import yolo_deploy as yd
from yolo_deploy.backends.base import Runner
from yolo_deploy.backends.onnxruntime.cuda import open_cuda_session
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.graph.artifact import load_artifact

IMAGE = np.zeros((64, 96, 3), np.uint8)


@pytest.mark.parametrize(
    "option, value",
    [("batch", 8), ("backend", "openvino"), ("device", "cuda"), ("device", 0), ("threads", 1)],
)
def test_a_back_end_that_is_already_open_refuses_other_options(small, option, value):
    with yd.Detector(small(), batch=2) as first:
        with pytest.raises(yd.YoloDeployError, match=f"{option}={value!r} cannot apply"):
            yd.Detector(first.runner, **{option: value})
        same = yd.Detector(first.runner, backend="onnxruntime", device="cpu", batch=2)
        assert len(same([IMAGE] * 3)) == 3


def test_the_torch_back_end_obeys_batch_and_threads(small, run, monkeypatch):
    batches, threads, submit = [], [], Runner.submit

    def note(runner, images, thresholds):
        batches.append(len(images))
        return submit(runner, images, thresholds)

    cfg = small().with_suffix(".cfg")
    monkeypatch.setattr(Runner, "submit", note)
    monkeypatch.setattr("torch.set_num_threads", threads.append)
    cv2.imwrite("a.png", IMAGE)
    result = run("detect", cfg, *["a.png"] * 10, "--backend", "torch", "--batch", 8, "--threads", 3)
    assert (result.status, batches, threads) == (0, [8, 2], [3])
    assert "between 1 and" in run("detect", cfg, "a.png", "--backend", "torch", "--batch", 0).err


@pytest.mark.parametrize("command, kind", [("detect", "yolo"), ("classify", "classifier")])
def test_threads_reach_onnx_runtime(small, run, monkeypatch, command, kind):

    artifact, threads, session = small(kind), [], onnxruntime.InferenceSession

    def note(content, options, *more, **named):
        threads.append(options.intra_op_num_threads)
        return session(content, options, *more, **named)

    monkeypatch.setattr(onnxruntime, "InferenceSession", note)
    cv2.imwrite("a.png", IMAGE)
    assert (run(command, artifact, "a.png", "--threads", 3).status, threads) == (0, [3])


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_an_engine_refuses_a_batch_that_it_cannot_run(small, tmp_path):
    engine = yd.build(small(), batch=2, check=False, output=tmp_path / "a.engine")
    with pytest.raises(yd.YoloDeployError, match="takes batches up to 2, not 8"):
        yd.Detector(engine, batch=8)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnxruntime_may_not_carry_on_with_the_cpu_when_cuda_does_not_start(small, without_gpu):
    with pytest.raises(UnavailableError, match="could not start CUDA"):
        open_cuda_session(load_artifact(small())[0], 0)


def test_torch_on_a_gpu_that_cannot_start_is_an_error(run, small, scenes, without_gpu):
    cfg = small().with_suffix(".cfg")
    result = run("detect", cfg, scenes, "--backend", "torch", "--device", "cuda")
    assert (result.status, result.out) == (1, "")
    assert re.search(r"NVIDIA|cuda\.bindings", result.err)
