"""Fixtures that run each form of decode and NMS, and each runtime with its default options."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests.support import postprocess, reference, stock
from tests.support.boxes import assert_same_boxes, output_rows
from tests.support.marks import on_gpu
from yolo_deploy.backends.cuda import kernels
from yolo_deploy.backends.cuda.device import open_device
from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.core.spec import Thresholds
from yolo_deploy.core.tolerances import coarser
from yolo_deploy.graph.postprocess import static
from yolo_deploy.io.images.preprocessing import preprocess

ROOT = Path(__file__).parents[2]
OLDEST = ROOT / "build/oldest/bin/python"
DEFAULT = Thresholds()


class Form:
    def __init__(self, name):
        self.name = name

    def __call__(self, heads, spec, thresholds=DEFAULT):
        run = {"dynamic": postprocess.run_dynamic, "static": postprocess.run_static}.get(self.name)
        if run is None:
            run = partial(postprocess.run_kernels, Stream(open_device(0)))
        return output_rows(run(heads, spec, thresholds))

    def check(self, heads, spec, thresholds=DEFAULT):
        found, limit = self(heads, spec, thresholds), None
        if self.name != "dynamic":
            limit = (static if self.name == "static" else kernels).candidate_rows(spec)
            spec = spec.with_fixed_rows()
        for image, rows in enumerate(found):
            own_heads = [head[image] for head in heads]
            expected = reference.detect(own_heads, spec, thresholds, limit)
            assert_same_boxes(rows, expected)
            assert (np.diff(rows[:, -2]) <= 0).all()
        return found


@pytest.fixture(params=["dynamic", "static", pytest.param("kernels", marks=on_gpu("kernel"))])
def form(request):
    return Form(request.param)


@pytest.fixture
def run_stock(tmp_path):
    """run_stock(runtime, path, spec, images) gives the outputs, and the precision to judge by."""

    def in_subprocess(python, runtime, path, pixels, **variables):
        np.save(images := tmp_path / "images.npy", pixels)
        command = [python, "-m", stock.__name__, runtime, path, images, tmp_path / "outputs.npz"]
        subprocess.run(command, check=True, cwd=ROOT, env=os.environ | variables)
        with np.load(tmp_path / "outputs.npz") as outputs:
            return dict(outputs)

    def run_stock(runtime, path, spec, images):
        pixels = preprocess(images, spec)
        if runtime == "oldest onnxruntime":
            if not OLDEST.exists():
                pytest.skip("needs `make oldest`")
            outputs = in_subprocess(OLDEST, "onnxruntime", path, pixels)
        elif runtime == "openvino without VNNI":
            limit = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
            outputs = in_subprocess(sys.executable, "openvino", path, pixels, **limit)
        else:
            outputs = stock.RUNTIMES[runtime](path)(pixels)
        # OpenVINO's default is the CPU's 16-bit type, if it has one, whatever the file says. bf16
        # keeps 8 significant bits, as INT8 does.
        arithmetic = {"f32": "fp32", "f16": "fp16", "bf16": "int8"}[
            str(outputs.get("floats", "f32"))
        ]
        return outputs, coarser(spec.precision, arithmetic)

    return run_stock
