"""What is particular to the CUDA kernels: compiling, their parameters, selection and resizing."""

import ctypes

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


@pytest.mark.parametrize("fit", ["stretch", "letterbox", "rounded-letterbox", "corner"])
@pytest.mark.parametrize("color", ["rgb", "bgr", "gray"])
def test_resize_gives_the_pixels_of_the_cpu(stream, fit, color):
    spec, random = make_spec(size=(100, 60), fit=fit, color=color), np.random.default_rng(0)
    sizes = [(60, 100), (120, 200), (1080, 1920), (333, 127), (17, 23), (1, 1), (2, 900), (59, 99)]
    images = [random.integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    offsets = np.cumsum([0] + [image.size for image in images]).tolist()
    frames = b"".join(
        describe_frame(Placement.of(image, spec), offset)
        for image, offset in zip(images, offsets, strict=False)
    )
    expected = network_input(images, spec)
    with stream.current():
        pixels = tails.put(stream, np.concatenate([image.ravel() for image in images]))
        frames, result = (
            tails.put(stream, np.frombuffer(frames, np.uint8)),
            stream.mirror(expected.nbytes),
        )
        kernels.enqueue_resize(stream.launch, spec, len(images), pixels, frames, result.device)
        np.testing.assert_array_equal(tails.get(stream, result, np.float32), expected.ravel())
