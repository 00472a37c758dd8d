"""What is particular to the CUDA kernels: compiling, their parameters and selection."""

import copy
import ctypes

import numpy as np
import pytest

from tests.support import reference, tails
from tests.support.heads import make_spec, planes, random_heads
from tests.support.simulation import compile_cpp
from yolo_deploy.backends.cuda import kernels, parameters
from yolo_deploy.backends.cuda.compiler import SOURCES, compile_kernels
from yolo_deploy.backends.cuda.device import Context, call, driver
from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.core import spec as limits
from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.spec import Head, Thresholds
from yolo_deploy.io.files import shipped_folder


@pytest.mark.parametrize("architecture", [75, 87, 90, 120])
def test_nvrtc_compiles_every_kernel(architecture):
    pytest.importorskip("cuda.bindings.nvrtc")
    cubin = compile_kernels(architecture)
    assert cubin.startswith(b"\x7fELF")
    for name in ("clear", "collect", "rescan", "select", "sort", "nms", "resize"):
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
        "kDefaultCandidates": parameters.DEFAULT_CANDIDATES,
        "kMoreCandidates": limits.MORE_CANDIDATES,
        "kKeyCapacity": parameters.KEY_CAPACITY,
        "kTileSlots": parameters.TILE_SLOTS,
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


def test_the_workspace_is_no_larger_than_released_engines_have_reserved():
    assert kernels.decode_workspace_bytes(3) <= 3 * 524_292


@pytest.mark.parametrize("architecture", [75, 87])
def test_no_kernel_computes_in_fp64(architecture):
    """A Jetson has one FP64 unit for every 32 or 64 others."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    source = "".join(f'#include "{name}"\n' for name in SOURCES).encode()
    options = [b"-arch=compute_%d" % architecture, b"-I" + bytes(shipped_folder("plugins"))]
    options.append(b"-default-device")
    _, program = nvrtc.nvrtcCreateProgram(source, b"all.cu", 0, [], [])
    assert nvrtc.nvrtcCompileProgram(program, len(options), options) == (0,)
    nvrtc.nvrtcGetPTX(program, ptx := bytes(nvrtc.nvrtcGetPTXSize(program)[1]))
    assert b".f32" in ptx and b".f64" not in ptx


@pytest.mark.gpu
@pytest.mark.kernel
@pytest.mark.parametrize("count", [1, 4096, 4097, 4800, 4801, 20_000, 65_536, 65_537, 72_000])
@pytest.mark.parametrize("levels", [1, 7, 1 << 20], ids=["all tied", "some tied", "distinct"])
def test_decode_selects_exactly_the_best_candidates(stream, count, levels):
    spec = make_spec("new_coords", 400, grids=[(9, 5)], max_detections=300)
    random = np.random.default_rng(count)
    (head,) = random_heads(spec, batch=1)
    scores = np.zeros(spec.slots * 400, np.float32)
    scores[:count] = 0.5 + random.integers(0, levels, count) / (1 << 21)
    planes(head, spec)[:, :, 4] = 1
    planes(head, spec)[:, :, 5:] = random.permutation(scores).reshape(1, 4, 400, 5, 9)
    with stream.current():
        mirrors = tails.run_decode(stream, [head], spec, Thresholds())
        found, boxes, found_scores, classes = (t[0] for t in tails.get_tables(stream, mirrors, 1))
    expected = reference.candidates([head[0]], spec, 0.25)[: kernels.candidate_rows(spec)]
    kept = len(expected)
    assert found[0] == kept == min(count, 4800)
    np.testing.assert_allclose(boxes[:kept], [box for box, _, _ in expected], atol=1e-3)
    assert found_scores[:kept].tolist() == [score for _, score, _ in expected]
    assert classes[:kept].tolist() == [class_id for _, _, class_id in expected]


@pytest.mark.gpu
@pytest.mark.kernel
@pytest.mark.parametrize("rows", [1, 20], ids=["in one share", "in every share"])
@pytest.mark.parametrize("limit", [100, 1000])
def test_an_overflow_of_keys_keeps_the_best_wherever_they_lie(stream, rows, limit):
    heads = (Head("new_coords", 64, 20, ((9.0, 9.0),)),)
    spec = make_spec("new_coords", 1100, heads=heads, max_detections=limit)
    head = np.zeros((1, 5 + 1100, 20, 64), np.float32)
    head[:, 4, :rows] = 1
    head[:, 5:] = np.random.default_rng(0).uniform(0.3, 1, head[:, 5:].shape)
    with stream.current():
        mirrors = tails.run_decode(stream, [head], spec, Thresholds())
        scores = tails.get_tables(stream, mirrors, 1)[2][0]
    best = np.sort(head[:, 5:, :rows], axis=None)[::-1][: kernels.candidate_rows(spec)]
    np.testing.assert_array_equal(scores, best)


@pytest.mark.gpu
@pytest.mark.kernel
def test_the_kernels_also_run_in_a_context_that_a_host_has_made(stream):
    spec = make_spec()
    expected = tails.run_kernels(stream, heads := random_heads(spec), spec, Thresholds())
    other = copy.copy(stream.device)
    other._context = Context(call("cuCtxCreate", *[None] * (driver().CUDA_VERSION >= 13000), 0, 0))
    call("cuCtxPopCurrent")
    found = tails.run_kernels(Stream(other), heads, spec, Thresholds())
    assert found[0].all()
    np.testing.assert_equal(found, expected)
