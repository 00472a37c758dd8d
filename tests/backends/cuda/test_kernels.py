"""The CUDA kernels compile, match their Python structures, and select and index candidates."""

import copy
import ctypes

import numpy as np
import pytest

from benchmarks.gpu_kernels import upload
from tests.support import postprocess, reference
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
from yolo_deploy.tasks.base import WHOLE_PROTOTYPES


@pytest.mark.parametrize("architecture", [75, 87, 90, 120])
def test_nvrtc_compiles_every_kernel(architecture):
    pytest.importorskip("cuda.bindings.nvrtc")
    cubin = compile_kernels(architecture)
    assert cubin.startswith(b"\x7fELF")
    names = "clear collect rescan select sort nms suppress keep gather windows masks resize"
    for name in names.split():
        assert f".text.yolo_{name}".encode() in cubin


def test_a_gpu_that_nvrtc_does_not_know_is_refused():
    pytest.importorskip("cuda.bindings.nvrtc")
    with pytest.raises(UnavailableError, match="cannot compile for SM 11"):
        compile_kernels(11)


def test_python_has_the_constants_and_layouts_of_the_header(tmp_path):
    facts = {
        "kMaxHeads": limits.MAX_HEADS,
        "kMaxAnchors": limits.MAX_ANCHORS,
        "kMaxDetections": limits.MAX_DETECTIONS,
        "kDefaultCandidates": parameters.DEFAULT_CANDIDATES,
        "kMoreCandidates": limits.MORE_CANDIDATES,
        "kKeyCapacity": parameters.KEY_CAPACITY,
        "kTilePredictions": parameters.TILE_PREDICTIONS,
        "kTileThreads": parameters.TILE_THREADS,
        "kMaskBlocks": parameters.MASK_BLOCKS,
        "kWholePrototypes": WHOLE_PROTOTYPES,
        "kImageThreads": parameters.IMAGE_THREADS,
    }
    for structure in ctypes.Structure.__subclasses__():
        if structure.__module__ == parameters.__name__:
            struct = structure.__name__
            facts[f"sizeof({struct})"] = ctypes.sizeof(structure)
            for name, _ in structure._fields_:
                facts[f"offsetof({struct}, {name})"] = getattr(structure, name).offset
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
    scores = np.zeros(spec.predictions * 400, np.float32)
    scores[:count] = 0.5 + random.integers(0, levels, count) / (1 << 21)
    planes(head, spec)[:, :, 4] = 1
    planes(head, spec)[:, :, 5:] = random.permutation(scores).reshape(1, 4, 400, 5, 9)
    with stream.current():
        mirrors = postprocess.run_decode(stream, [head], spec, Thresholds())
        found, boxes, found_scores, classes = (
            t[0] for t in postprocess.get_outputs(stream, mirrors, 1)
        )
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
        mirrors = postprocess.run_decode(stream, [head], spec, Thresholds())
        scores = postprocess.get_outputs(stream, mirrors, 1)[2][0]
    best = np.sort(head[:, 5:, :rows], axis=None)[::-1][: kernels.candidate_rows(spec)]
    np.testing.assert_array_equal(scores, best)


def run_with_indices(stream, heads, spec, thresholds):
    """Return the five outputs of decode and the five of NMS."""
    batch, rows = len(heads[0]), kernels.candidate_rows(spec)
    with stream.current():
        confidence, *others = (
            upload(stream, np.full(batch, value, np.float32))
            for value in (thresholds.confidence, thresholds.iou, thresholds.agnostic)
        )
        found, kept = (
            [
                stream.allocate_host_device(size)
                for size in kernels.output_bytes(batch, count, indices=True)
            ]
            for count in (rows, spec.rows)
        )
        candidates = [mirror.device for mirror in found]
        inputs = [(upload(stream, head), False) for head in heads]
        workspace = stream.allocate(kernels.decode_workspace_bytes(batch))
        decode, nms = kernels.DecodeSettings.of(spec, True), kernels.NmsSettings.of(spec, True)
        kernels.enqueue_decode(
            stream.launch, decode, batch, inputs, confidence, workspace, candidates
        )
        outputs = [mirror.device for mirror in kept]
        kernels.enqueue_nms(stream.launch, nms, batch, rows, [*candidates, *others], outputs)

        def download(mirrors, count):
            for mirror in mirrors:
                stream.download(mirror, len(mirror.host))
            stream.synchronize()
            layouts = zip(mirrors, kernels.output_layouts(count, indices=True), strict=True)
            return [m.host.view(kind).reshape(batch, *shape).copy() for m, (kind, shape) in layouts]

        return download(found, rows), download(kept, spec.rows)


def reference_scores(heads, spec):
    """Return one image's class scores, with a row for each prediction in the order of indices."""
    return np.array(
        [
            reference.decode_box(raw.astype(np.float64), head, len(spec.labels), *cell)[3]
            for raw, head in zip(heads, spec.heads, strict=True)
            for cell in np.ndindex(len(head.anchors), head.grid_height, head.grid_width)
        ]
    )


@pytest.mark.gpu
@pytest.mark.kernel
@pytest.mark.parametrize("kind", ["yolo", "detection", "distances"])
@pytest.mark.parametrize("iou", [0.3, 1], ids=["with NMS", "without NMS"])
def test_each_box_has_the_index_of_its_prediction(stream, kind, iou):
    spec, thresholds = make_spec(kind, max_detections=700), Thresholds(0.35, iou)
    heads = random_heads(spec)
    candidates, detections = run_with_indices(stream, heads, spec, thresholds)
    for image in range(2):
        own_heads = [head[image] for head in heads]
        expected = reference.detect(own_heads, spec, thresholds)
        (count,), boxes, *_ = (output[image] for output in detections)
        np.testing.assert_allclose(boxes[:count], expected[:, :4], rtol=1e-4, atol=1e-3)
        assert (count == candidates[0][image]) == (iou == 1)
        every_score = reference_scores(own_heads, spec)
        for outputs in (candidates, detections):
            (count,), _, scores, classes, indices = (output[image] for output in outputs)
            assert 0 < count < len(indices) and not indices[count:].any()
            indexed = every_score[indices[:count], classes[:count]]
            np.testing.assert_allclose(indexed, scores[:count], atol=1e-6)


def test_the_survivors_indices_need_those_of_the_candidates():
    settings = kernels.NmsSettings.of(make_spec(), indices=True)
    with pytest.raises(ValueError, match="needs the candidates' indices"):
        kernels.enqueue_nms(print, settings, 1, 1, [0] * 6, [0] * 5)


@pytest.mark.gpu
@pytest.mark.kernel
def test_the_kernels_also_run_in_a_context_that_a_host_has_made(stream):
    spec = make_spec()
    expected = postprocess.run_kernels(stream, heads := random_heads(spec), spec, Thresholds())
    other = copy.copy(stream.device)
    other._context = Context(call("cuCtxCreate", *[None] * (driver().CUDA_VERSION >= 13000), 0, 0))
    call("cuCtxPopCurrent")
    found = postprocess.run_kernels(Stream(other), heads, spec, Thresholds())
    assert found[0].all()
    np.testing.assert_equal(found, expected)
