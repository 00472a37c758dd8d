"""The simulated CUDA driver catches the mistakes that the other GPU tests rely on it to catch."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.marks import on_gpu
from yolo_deploy.backends.cuda.device import call, open_device
from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.core.errors import YoloDeployError

pytestmark = on_gpu("simulated")


@pytest.fixture(autouse=True)
def current(stream):
    with stream.current():
        yield


def refused(status):
    return pytest.raises(YoloDeployError, match=status)


def test_nothing_runs_until_something_waits_for_it(stream):
    mirror, other = stream.allocate_host_device(4), Stream(stream.device)
    other.fill(mirror.device, 1, 1)
    stream.download(mirror, 4)
    stream.synchronize()
    assert mirror.host.tolist() == [0x5A] * 4
    stream.wait_for(other.handle)
    other.fill(mirror.device, 2, 1)
    stream.download(mirror, 4)
    assert mirror.host.tolist() == [0x5A] * 4
    stream.synchronize()
    assert mirror.host.view(np.float32) == 1
    with refused("NOT_READY"):
        call("cuStreamDestroy", other.handle)


def test_copies_must_stay_inside_live_memory_of_the_right_kind(stream):
    mirror, pageable = stream.allocate_host_device(16), np.zeros(16, np.uint8)
    for device, host, size in (
        (mirror.device, mirror.host_address, 17),
        (mirror.host_address, mirror.device, 16),
        (mirror.device, pageable.ctypes.data, 16),
    ):
        with refused("INVALID_VALUE"):
            call("cuMemcpyHtoDAsync", device, host, size, stream.handle)
    stream.upload(mirror, 16)
    stream.free(mirror)
    with refused("INVALID_VALUE"):
        stream.synchronize()


def test_handles_must_be_alive_and_of_the_current_context(stream):
    graph = stream.capture(lambda: None)
    graph.destroy()
    with refused("INVALID_HANDLE"):
        graph.replay()
    with refused("INVALID_HANDLE"):
        call("cuEventSynchronize", stream.handle)
    with refused("INVALID_HANDLE"), open_device(1).current():
        stream.synchronize()
    with refused("INVALID_CONTEXT"):
        ThreadPoolExecutor(1).submit(stream.allocate, 1).result()


def test_allocating_or_waiting_spoils_a_capture(stream):
    for mistake in (lambda: stream.allocate(1), stream.synchronize):
        with refused("CAPTURE_UNSUPPORTED"):
            stream.capture(mistake)


def test_a_kernel_that_overruns_its_memory_crashes():
    script = """
from yolo_deploy.backends.cuda import parameters
from yolo_deploy.backends.cuda.device import open_device
from yolo_deploy.backends.cuda.stream import Stream
with (stream := Stream(open_device(0))).current():
    too_few = parameters.DecodeParameters(batch=3, key_counts=stream.allocate(8))
    stream.launch("yolo_clear", (1, 1), 32, too_few)
    stream.synchronize()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -11
