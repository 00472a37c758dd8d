"""What the GPU pipeline asks of the driver, and in what order."""

import gc
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import yolo_deploy as yd
from tests.support.gpu_backends import IMAGES, PLUGINS, TORCH, OnDevice, assert_as_on_the_cpu
from yolo_deploy.backends.cuda import device, kernels, pipeline
from yolo_deploy.backends.cuda.device import call, open_device
from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.backends.tensorrt.runner import TensorRtRunner

pytestmark = pytest.mark.parametrize("start", [TORCH, PLUGINS], indirect=True)
# These break the driver on purpose, or count memory that other processes share on a real GPU.
simulated = pytest.mark.simulated


def free_memory():
    gc.collect()
    with open_device(0).current():
        return call("cuMemGetInfo")


def test_a_steady_stream_replays_graphs_and_allocates_nothing(start, small, driver_calls):
    with start(small(), batch=3) as detector:
        detector([IMAGES[2]] * 6)
        driver_calls.clear()
        for count in (1, 2, 3, 7):
            detector(IMAGES[:count], confidence=count / 10)
        assert driver_calls.count("cuGraphLaunch") == driver_calls.count("cuLaunchKernel") == 6
        assert not {"cuMemAlloc", "cuMemHostAlloc", "cuStreamBeginCapture"} & {*driver_calls}


def test_a_batch_size_with_no_graph_runs_without_recording_one(start, small, monkeypatch):
    monkeypatch.setattr(pipeline, "CUDA_GRAPH_BATCH_LIMIT", 1)
    with start(small(), batch=4) as detector:
        assert_as_on_the_cpu(small(), IMAGES[:7], detector(IMAGES[:7]))
        assert [batch for _, batch in detector.runner.graphs] == [1, 4]


def test_the_application_may_synchronise_the_device_while_frames_flow(start, small):
    def synchronise_until_stopped():
        with open_device(0).current():
            while not stopped.wait(0.0005):
                call("cuCtxSynchronize")

    stopped = threading.Event()
    with start(small(), batch=3) as detector, ThreadPoolExecutor(1) as pool:
        application = pool.submit(synchronise_until_stopped)
        try:
            results = [found for count in (1, 2, 6) for found in detector(IMAGES[:count])]
        finally:
            stopped.set()
        application.result()
    assert_as_on_the_cpu(small(), IMAGES[:1] + IMAGES[:2] + IMAGES[:6], results)


def test_a_list_uploads_each_batch_before_it_waits_for_the_last(start, small, driver_calls):
    with start(small()) as detector:
        driver_calls.clear()
        detector(IMAGES[:3])
        steps = {"cuMemcpyHtoDAsync": "upload", "cuEventSynchronize": "wait"}
        order = [steps[name] for name in driver_calls if name in steps]
    assert order == ["upload", "upload", "wait", "upload", "wait", "wait"]


def test_a_stream_starts_the_next_batch_while_it_waits_for_the_last(start, small, monkeypatch):
    def submit(*arguments):
        wait = real(*arguments)
        submitted.release()
        return lambda: submitted.acquire(timeout=10) and wait()

    with start(small()) as detector:
        # Each wait takes one permit, and there is none for the first until the second is submitted.
        real, submitted = detector.runner.submit, threading.Semaphore(0)
        monkeypatch.setattr(detector.runner, "submit", submit)
        with detector.stream(IMAGES) as frames:
            assert submitted.acquire(timeout=10)
            results = [next(frames).detections for _ in IMAGES[:-1]]
    assert_as_on_the_cpu(small(), IMAGES[:-1], results)


def test_results_may_be_read_late_in_any_order_and_after_closing(start, small):
    with start(small()) as detector:
        thresholds = [detector.thresholds.override(c, None, None) for c in (0.1, 1, 0.1, 1, 0.1)]
        waits = [detector.runner.submit(IMAGES[:1], one) for one in thresholds]
    counts = [wait()["num_dets"].item() for wait in reversed(waits)]
    assert counts[0] > 0 and counts == [counts[0], 0, counts[0], 0, counts[0]]


def test_a_host_image_may_be_reused_once_it_is_submitted(start, small):
    with start(small()) as detector:
        expected = detector.runner.infer([image := IMAGES[0].copy()], detector.thresholds)
        wait = detector.runner.submit([image], detector.thresholds)
        image[...] = 0
        np.testing.assert_equal(wait(), expected)


def test_a_device_array_is_not_uploaded(start, small, stream):
    with start(small()) as detector:
        found = detector(OnDevice(stream, IMAGES[2], IMAGES[2]))
        assert all(len(b.staging.buffer.host) < 8192 for b in detector.runner._buffers)
    assert_as_on_the_cpu(small(), IMAGES[2:3], [found])


@simulated
@pytest.mark.parametrize("fails_in", ["require_readable", "download"])
def test_a_batch_that_fails_half_way_leaves_no_work_behind(
    start, small, stream, monkeypatch, fails_in
):
    def interrupt(*_):
        raise KeyboardInterrupt

    with start(small(), batch=2) as detector:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Stream, fails_in, interrupt)
            detector([IMAGES[3], OnDevice(stream, IMAGES[3], IMAGES[3])])
        # Larger images make it free the buffers that the failed batch was using.
        assert_as_on_the_cpu(small(), IMAGES[:6], detector(IMAGES[:6]))


@simulated
def test_a_frame_too_large_for_memory_leaves_a_working_detector(start, small, monkeypatch):
    refusal = (device.driver().CUresult.CUDA_ERROR_OUT_OF_MEMORY, None)
    with start(small()) as detector:
        with monkeypatch.context() as patch, pytest.raises(yd.YoloDeployError, match="OF_MEMORY"):
            patch.setattr(device.driver(), "cuMemAlloc", lambda _: refusal)
            detector(IMAGES[2])
        assert_as_on_the_cpu(small(), IMAGES[:3], detector(IMAGES[:3]))


@simulated
def test_a_dropped_detector_frees_its_memory_and_refuses_more_work(start, small):
    before, detector = free_memory(), start(small())
    network = detector.runner.stages(IMAGES[:1]).network
    submit = partial(detector.runner.submit, IMAGES[:1], detector.thresholds)
    submit()
    assert free_memory() < before
    del detector
    assert free_memory() == before
    for work in (network, submit):
        with pytest.raises(yd.YoloDeployError, match="closed"):
            work()


@simulated
def test_timing_a_stage_waits_for_it(start, small, monkeypatch):
    with start(small()) as detector:
        runner, runs = detector.runner, []
        network = runner.stages(IMAGES[:1]).network
        session = runner._engine.session
        monkeypatch.setattr(session, "run", lambda *a, run=session.run: runs.append(1) or run(*a))
        network()
        assert runs == [1]


@simulated
@pytest.mark.parametrize("spoilt, graphs", [(1, 1), (pipeline.CAPTURE_ATTEMPTS, 0)])
def test_a_capture_that_another_thread_spoils_is_tried_again(
    start, small, monkeypatch, caplog, spoilt, graphs
):
    def synchronise():
        with open_device(0).current():
            device.driver().cuCtxSynchronize()

    def begin_capture(*arguments):
        status = begin(*arguments)
        if next(attempts) < spoilt:
            ThreadPoolExecutor(1).submit(synchronise).result()
        return status

    start(small()).close()  # Builds the engine, whose check would use up the attempts.
    attempts, begin = iter(range(100)), device.driver().cuStreamBeginCapture
    monkeypatch.setattr(device.driver(), "cuStreamBeginCapture", begin_capture)
    with caplog.at_level(logging.WARNING), start(small()) as detector:
        assert len(detector.runner.graphs) == graphs
        assert_as_on_the_cpu(small(), IMAGES[:1], detector(IMAGES[:1]))
    assert ("Running with no CUDA graph" in caplog.text) == (not graphs)


@simulated
def test_a_second_gpu_and_an_image_that_is_on_the_other(start, small, stream, tmp_path):
    engine = yd.build(small(), output=tmp_path / "a.engine")
    with yd.Detector(engine, confidence=0.1, device="cuda:1") as detector:
        assert_as_on_the_cpu(small(), IMAGES[:1], detector(IMAGES[:1]))
        with pytest.raises(yd.YoloDeployError, match="on cuda:0, and the model on cuda:1"):
            detector(OnDevice(stream, IMAGES[0], IMAGES[0]))
    with pytest.raises(yd.YoloDeployError, match="the last GPU is cuda:1"):
        yd.Detector(engine, device="cuda:2")


@simulated
def test_an_error_in_a_plugin_keeps_its_cause_and_leaves_no_work_behind(
    start, small, monkeypatch, driver_calls
):
    def fail(*_):
        raise yd.YoloDeployError("the launch was refused.")

    start(small()).close()
    monkeypatch.setattr(kernels, "enqueue_nms", fail)
    monkeypatch.setattr(
        TensorRtRunner, "release_network", lambda _: driver_calls.append("release_network")
    )
    with pytest.raises(yd.YoloDeployError, match="YoloNms failed: the launch was refused"):
        start(small())
    assert driver_calls[driver_calls.index("release_network") - 1] == "cuStreamSynchronize"
