"""What is particular to the CUDA kernels: compiling, their parameters, selection and resizing."""

import ctypes

import cv2
import numpy as np
import pytest

from tests.support import reference, tails
from tests.support.emulation import compile_cpp
from tests.support.heads import make_spec, planes, random_heads
from yolo_deploy import spec as limits
from yolo_deploy.errors import UnavailableError
from yolo_deploy.gpu import kernels, parameters
from yolo_deploy.gpu.compiler import compile_kernels
from yolo_deploy.media.fitting import Placement, network_input
from yolo_deploy.runtime.pipeline import describe_frame
from yolo_deploy.spec import Thresholds


@pytest.mark.parametrize("architecture", [75, 87, 90, 120])
def test_nvrtc_compiles_every_kernel(architecture):
    pytest.importorskip("cuda.bindings.nvrtc")
    cubin = compile_kernels(architecture)
    assert cubin.startswith(b"\x7fELF")
    for name in ("clear", "collect", "select", "nms", "resize"):
        assert f".text.yolo_{name}".encode() in cubin


def test_a_gpu_that_nvrtc_does_not_know():
    pytest.importorskip("cuda.bindings.nvrtc")
    with pytest.raises(UnavailableError, match="cannot compile for SM 11"):
        compile_kernels(11)


def test_python_mirrors_the_header(tmp_path):
    facts = {
        "kMaxHeads": limits.MAX_HEADS,
        "kMaxAnchors": limits.MAX_ANCHORS,
        "kMaxDetections": limits.MAX_DETECTIONS,
        "kCandidates": parameters.CANDIDATES,
        "kKeyCapacity": parameters.KEY_CAPACITY,
        "kTileThreads": parameters.TILE_THREADS,
        "kImageThreads": parameters.IMAGE_THREADS,
    }
    for structure in ctypes.Structure.__subclasses__():
        if structure.__module__ == parameters.__name__:
            facts[f"sizeof({structure.__name__})"] = ctypes.sizeof(structure)
            for name, _ in structure._fields_:
                facts[f"offsetof({structure.__name__}, {name})"] = getattr(structure, name).offset
    assert "sizeof(DecodeParameters)" in facts
    source = tmp_path / "layout.cpp"
    source.write_text(
        '#include <cstddef>\n#include "parameters.h"\nusing namespace yolo_deploy;\n'
        + "".join(f"static_assert({fact} == {value});\n" for fact, value in facts.items())
    )
    compile_cpp("-fsyntax-only", source)


@pytest.mark.parametrize("count", [1, 4095, 4096, 4097, 20_000, 65_536, 65_537, 72_000])
@pytest.mark.parametrize("levels", [1, 7, 1 << 20], ids=["all tied", "some tied", "distinct"])
def test_decode_selects_exactly_the_best_candidates(stream, count, levels):
    spec, random = make_spec("new_coords", 400, grids=[(9, 5)]), np.random.default_rng(count)
    (head,) = random_heads(spec, batch=1)
    scores = np.zeros(spec.slots * 400, np.float32)
    scores[:count] = 0.5 + random.integers(0, levels, count) / (1 << 21)
    planes(head, spec)[:, :, 4] = 1
    planes(head, spec)[:, :, 5:] = random.permutation(scores).reshape(1, 4, 400, 5, 9)
    with stream.current():
        mirrors = tails.run_decode(stream, [head], spec, Thresholds())
        found, boxes, found_scores, classes = (t[0] for t in tails.get_tables(stream, mirrors, 1))
    expected = reference.candidates([head[0]], spec, 0.25)[: parameters.CANDIDATES]
    kept = len(expected)
    assert found[0] == kept == min(count, parameters.CANDIDATES)
    np.testing.assert_allclose(boxes[:kept], [box for box, _, _ in expected], atol=1e-3)
    assert found_scores[:kept].tolist() == [score for _, score, _ in expected]
    assert classes[:kept].tolist() == [class_id for _, _, class_id in expected]


def resized(stream, spec, frames):
    result = stream.mirror(4 * len(frames) * spec.channels * spec.height * spec.width)
    table = tails.put(stream, np.frombuffer(b"".join(frames), np.uint8))
    kernels.enqueue_resize(stream.launch, spec, len(frames), table, result.device)
    return tails.get(stream, result, np.float32).reshape(len(frames), -1, spec.height, spec.width)


@pytest.mark.parametrize("fit", ["stretch", "letterbox", "rounded-letterbox", "corner"])
@pytest.mark.parametrize("color", ["rgb", "bgr", "gray"])
def test_resize_gives_the_pixels_of_the_cpu(stream, fit, color):
    spec, random = make_spec(size=(100, 60), fit=fit, color=color), np.random.default_rng(0)
    sizes = [(60, 100), (120, 200), (1080, 1920), (333, 127), (17, 23), (1, 1), (2, 900), (59, 99)]
    images = [random.integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    with stream.current():
        frames = [
            describe_frame(Placement.of(i, spec), tails.put(stream, i), i.strides) for i in images
        ]
        np.testing.assert_array_equal(resized(stream, spec, frames), network_input(images, spec))


def test_resize_reads_any_strides(stream):
    spec, whole = make_spec(), np.random.default_rng(0).integers(0, 256, (90, 70, 4), np.uint8)
    grey = np.broadcast_to(whole[..., :1], (90, 70, 3))
    views = [whole[5:50, 7:60, :3], whole[::-1, ::2, 2::-1], whole[:3].transpose(1, 2, 0), grey]
    with stream.current():
        shift = tails.put(stream, whole) - whole.ctypes.data
        frames = [
            describe_frame(Placement.of(v, spec), v.ctypes.data + shift, v.strides) for v in views
        ]
        expected = network_input([view.copy() for view in views], spec)
        np.testing.assert_array_equal(resized(stream, spec, frames), expected)


def test_resize_converts_nv12_as_opencv_does(stream):
    spec, padded = make_spec(), np.random.default_rng(0).integers(0, 256, (120, 128), np.uint8)
    bgr = cv2.cvtColor(padded[:, :110].copy(), cv2.COLOR_YUV2BGR_NV12)
    with stream.current():
        frame = describe_frame(Placement.of(bgr, spec), tails.put(stream, padded), (128, 1, 0))
        frame.chroma = frame.pixels + 80 * 128
        np.testing.assert_array_equal(resized(stream, spec, [frame]), network_input([bgr], spec))
