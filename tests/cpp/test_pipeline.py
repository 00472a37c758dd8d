"""The C++ GPU pipeline gives the reference's boxes without TensorRT, on a real or simulated GPU."""

import shutil
import subprocess

import numpy as np
import pytest

from tests.support import reference, simulation
from tests.support.boxes import assert_same_boxes
from tests.support.heads import make_spec
from yolo_deploy.backends.cuda.device import open_device
from yolo_deploy.core.spec import Head, Thresholds
from yolo_deploy.io.images.preprocessing import preprocess

CPP, KERNELS = simulation.ROOT / "cpp", simulation.ROOT / "plugins"


def build(program):
    names = ["pipeline", "mask_cropper", "staging", "preprocessing", "resize", "antialias"]
    names += ["outputs", "results", "detect_task", "segment_task", "pose_task", "obb_task"]
    sources = [CPP / f"src/{name}.cpp" for name in names]
    arguments = [f"-I{CPP}/src", f"-I{CPP}/include", CPP / "tests/check_pipeline.cpp", *sources]
    arguments += ["-o", program]
    if simulation.IS_ACTIVE:
        launches = ["-xc++", KERNELS / "launch.cu", "-xnone"]
        simulation.compile_cpp(*arguments, *launches, "-rdynamic", simulation.build_driver())
    elif shutil.which("nvcc"):
        options = ["-std=c++17", "--fmad=false", f"-arch=sm_{open_device(0).architecture}"]
        subprocess.run(
            ["nvcc", *options, f"-I{KERNELS}", *arguments, KERNELS / "launch.cu"], check=True
        )
    else:
        pytest.skip("needs nvcc")


@pytest.mark.gpu
def test_the_pipeline_passes_its_checks_and_gives_the_boxes_of_the_reference(tmp_path):
    build(program := tmp_path / "check-pipeline")
    image = np.random.default_rng(0).integers(0, 256, (200, 150, 3), np.uint8)
    result = subprocess.run([program], input=image.tobytes(), capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    spec = make_spec(classes=1, size=(32, 32), heads=(Head("new_coords", 32, 16, ((3.0, 3.0),)),))
    head = preprocess([image], spec).reshape(6, 16, 32)
    expected = reference.detect([head], spec, Thresholds(0.3, 0.45))
    found = np.array(result.stdout.split(), float).reshape(-1, 5)
    assert len(expected) > 20
    assert_same_boxes(np.pad(found, [(0, 0), (0, 1)]), expected)
