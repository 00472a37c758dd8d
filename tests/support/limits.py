"""Input past a stated limit must be refused before anything large is allocated."""

import tracemalloc

import pytest

import yolo_deploy as yd


def assert_refused_at_once(work, message):
    tracemalloc.start()  # NumPy's and OpenCV's arrays count too.
    try:
        with pytest.raises(yd.YoloDeployError, match=message):
            work()
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
