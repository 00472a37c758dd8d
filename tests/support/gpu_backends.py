"""What the tests of the GPU back ends share. Their `start` fixture is in tests/backends."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import yolo_deploy as yd
from benchmarks.gpu_kernels import upload
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.marks import on_gpu
from tests.support.modules import TASK_SPECS, task_module
from yolo_deploy.importers.loading import SourceOptions, load_source
from yolo_deploy.io.images.synthetic import generated_scene

CONFIDENCE = 0.1
DETECTOR = partial(yd.Detector, confidence=CONFIDENCE)
SIZES = [(320, 240), (97, 131), (640, 360), (33, 20), (200, 200)]
IMAGES = [generated_scene(*SIZES[seed % 5], seed) for seed in range(8)]
IMAGES.append(np.zeros((50, 70, 3), np.uint8))
TORCH = pytest.param("torch", marks=on_gpu("hardware"))
ONNXRUNTIME = pytest.param("onnxruntime", marks=on_gpu())
PLUGINS, NO_PLUGINS = (
    pytest.param(name, marks=on_gpu("tensorrt")) for name in ("plugins", "no-plugins")
)


def task_source(name):
    """Return a tiny PyTorch model of a task. The name lets its export lead back to it."""
    source = load_source(task_module(name), SourceOptions(spec=TASK_SPECS[name]))
    source.spec = replace(source.spec, name=name, max_detections=100)
    return source


def assert_as_on_the_cpu(onnx, images, results, confidence=CONFIDENCE, **thresholds):
    expected = yd.Detector(onnx)(images, confidence=confidence, **thresholds)
    assert sum(map(len, expected))
    for found, wanted in zip(results, expected, strict=True):
        assert_same_boxes(rows_of(found), rows_of(wanted), pixels=0.1, score=1e-4, edge=confidence)


class OnDevice:
    """A view of an uploaded array, as CuPy and PyCUDA describe theirs."""

    def __init__(self, stream, whole, view):
        with stream.current():
            address = upload(stream, whole) + view.ctypes.data - whole.ctypes.data
        self.__cuda_array_interface__ = view.__array_interface__ | {
            "data": (address, False),
            "stream": stream.handle,
        }
