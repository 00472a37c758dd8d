"""A crowded image gives every box on a CPU, and a result that reached a limit says so."""

import json
import pickle
from functools import cache, partial

import cv2
import numpy as np
import pytest

import yolo_deploy as yd
from benchmarks.crowds import crowd, write_cell_finder, write_crowd
from tests.support import postprocess, reference
from tests.support.boxes import assert_same_boxes, output_rows
from tests.support.heads import blank_head, make_spec, planes, random_heads
from tests.support.marks import on_gpu
from tests.support.stored import STORED
from yolo_deploy.backends.cuda.device import open_device
from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.backends.openvino.runner import openvino
from yolo_deploy.core.spec import MORE_CANDIDATES, Head, Thresholds
from yolo_deploy.graph.artifact import serialize
from yolo_deploy.graph.builder import FLOAT, INT32, builder_for, identity_model
from yolo_deploy.graph.postprocess import dynamic_nms as sparse_nms
from yolo_deploy.graph.postprocess.standalone import postprocess_model
from yolo_deploy.graph.sessions import open_session

CELLS = 56
IMAGE, CORNERS = crowd(CELLS, 2000)
SPARSE = crowd(CELLS, 7)[0]


def by_position(xyxy):
    corners = np.round(xyxy)
    return corners[np.lexsort(corners.T[:2])]


@pytest.fixture(scope="module")
def finder(tmp_path_factory):
    cfg = write_cell_finder(tmp_path_factory.mktemp("crowds"), CELLS)

    @cache
    def export(**options):
        return yd.export(cfg, output=cfg.with_name(f"{len(options)}.onnx"), **options)

    return export


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_cpu_finds_every_object(finder, backend, caplog):
    with yd.Detector(finder(), backend=backend, batch=2) as detector:
        many, few = detector([IMAGE, SPARSE])
    np.testing.assert_array_equal(by_position(many.xyxy), CORNERS)
    assert (len(few), many.truncated, few.truncated) == (7, False, False)
    assert "limit" not in caplog.text


def test_the_files_outputs_grow_to_the_most_crowded_image_of_a_batch(finder):
    session = pytest.importorskip("onnxruntime").InferenceSession(finder())
    pixels = np.float32([SPARSE, IMAGE, 0 * IMAGE]).transpose(0, 3, 1, 2) / 255
    tables = session.run(None, {"images": pixels})
    assert [len(rows) for rows in output_rows(tables)] == [7, 2000, 0]
    assert tables[1].shape == (3, 2000, 4)
    count, boxes, *_ = session.run(None, {"images": pixels, "max_det": np.float32([5])})
    assert (count.ravel().tolist(), boxes.shape) == ([5, 5, 0], (3, 1000, 4))


def test_a_limit_keeps_the_best_boxes_and_is_reported_once(finder, caplog):
    with yd.Detector(finder()) as detector:
        every, best = detector(IMAGE), detector(IMAGE, max_det=40)
    np.testing.assert_array_equal(best.xyxy, every.xyxy[:40])
    assert (best.truncated, best[:3].truncated, "limit" in caplog.text) == (True, True, False)
    with yd.Detector(finder(), max_det=40) as detector:
        results = pickle.loads(pickle.dumps(detector))([IMAGE, SPARSE, IMAGE])
    assert [(len(one), one.truncated) for one in results] == [(40, True), (7, False), (40, True)]
    assert caplog.text.count("reached the limit with 40 boxes") == 1


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_file_with_a_limit_has_fixed_outputs_which_a_detector_can_enlarge(finder, backend):
    with yd.Detector(finder(max_det=np.int64(300)), backend=backend) as detector:
        assert detector.runner.infer([SPARSE], Thresholds())["det_boxes"].shape == (1, 300, 4)
        assert (len(found := detector(IMAGE)), found.truncated) == (300, True)
        with pytest.raises(yd.YoloDeployError, match="outputs hold 300 boxes"):
            detector(IMAGE, max_det=301)
    for room in (301, 2500):
        with yd.Detector(finder(max_det=300), backend=backend, max_det=room) as detector:
            assert len(detector(IMAGE)) == min(room, 2000)


@pytest.mark.parametrize("max_det", [0, -1, 2.5, 65_537, "9"])
def test_a_limit_out_of_range_is_refused(finder, max_det):
    for use in (partial(yd.Detector, finder()), finder):
        with pytest.raises(yd.YoloDeployError, match="`max_det=` must be a whole number from 1"):
            use(max_det=max_det)


def test_detect_prints_every_box_or_says_that_it_reached_the_limit(finder, run):
    cv2.imwrite("crowd.png", IMAGE)
    line = json.loads(run("detect", finder(), "crowd.png", "--json").out)
    assert (len(line["detections"]), "truncated" in line) == (2000, False)
    line = json.loads(run("detect", finder(), "crowd.png", "--json", "--max-det", 9).out)
    assert (len(line["detections"]), line["truncated"]) == (9, True)
    result = run("detect", finder(), "crowd.png", "--max-det", 9)
    assert "9 objects, which is the limit" in result.out


@pytest.mark.parametrize("options", [{}, {"max_det": 300}])
def test_an_exact_model_scores_100_on_a_crowd(finder, run, tmp_path, options):
    labels = write_crowd(tmp_path, CELLS, 2000)
    command = ("--data", labels, "--backend", "onnxruntime", "--seconds", 0, "--json")
    (row,) = json.loads(run("bench", finder(**options), *command).out)
    assert (round(row["ap"], 3), row["ap_max_det"]) == (100, 6000)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "backend", ["onnxruntime", pytest.param("tensorrt", marks=on_gpu("tensorrt"))]
)
def test_a_gpu_holds_1000_boxes_unless_it_is_asked_for_more(finder, backend):
    with yd.Detector(finder(), backend=backend, device="cuda") as detector:
        assert [(len(x), x.truncated) for x in detector([IMAGE, SPARSE])] == [
            (1000, True),
            (7, False),
        ]
    with yd.Detector(finder(), backend=backend, device="cuda", max_det=2500) as detector:
        found = detector(IMAGE)
    np.testing.assert_array_equal(by_position(found.xyxy), CORNERS)
    assert not found.truncated


def test_an_engine_takes_its_rows_from_build(finder, run, tensorrt):
    run("build", finder(), "--max-det", 2500, "--no-check", "--save-onnx", "graph.onnx")
    graph = pytest.importorskip("onnx").load("graph.onnx").graph
    assert graph.output[1].type.tensor_type.shape.dim[1].dim_value == 2500


def test_a_checkpoint_of_the_first_release_exports_with_no_limit(tmp_path):
    with yd.Detector(yd.export(STORED / "best-1.pt", output=tmp_path / "m.onnx")) as detector:
        assert detector.spec.max_boxes == 65_536


@pytest.mark.parametrize("cells", [60, 900])
def test_nms_is_exact_in_stock_openvino(cells):
    """In a chain of boxes that each overlap the next alone, every second one survives."""
    spec = make_spec(
        classes=1, size=(8 * cells, 8), heads=(Head("yolo", cells, 1, ((24.0, 8.0),)),)
    )
    planes(head := blank_head(spec), spec)[0, 0, 4:, 0] = np.linspace(4, 1, cells)
    core, exact = openvino().Core(), {"INFERENCE_PRECISION_HINT": "f32"}
    network = core.read_model(serialize(postprocess_model(spec)))
    network.reshape([-1, *head.shape[1:]])
    (found,) = output_rows(core.compile_model(network, "CPU", exact)(head).to_tuple())
    assert found[:, 0].round().tolist() == list(range(-8, 8 * cells - 8, 16))


def objects_seen_by_many_anchors(side, anchors, **changes):
    head = Head("yolo", side, side, ((28.0, 28.0),) * anchors)
    spec = make_spec(classes=1, size=(32 * side,) * 2, heads=(head,), **changes)
    raw = blank_head(spec)
    planes(raw, spec)[0, :, 4:] = np.linspace(5, 2, side * side).reshape(side, side)
    return [raw], spec


def run_kernels(*arguments):
    return postprocess.run_kernels(Stream(open_device(0)), *arguments)


@pytest.mark.gpu
@pytest.mark.kernel
def test_the_kernels_have_room_for_ten_candidates_for_each_of_900_objects():
    count, _, _, classes = run_kernels(*objects_seen_by_many_anchors(30, 10), Thresholds())
    assert (count.item(), classes[0, -1]) == (900, 0)


@pytest.mark.parametrize(
    "form, kept",
    [
        (postprocess.run_static, 1024 // 32),
        pytest.param(run_kernels, 4096 // 32, marks=on_gpu("kernel")),
    ],
)
def test_an_engine_flags_candidates_that_it_had_no_room_for(form, kept):
    heads, spec = objects_seen_by_many_anchors(12, 16, max_detections=200, labels=("a", "b"))
    count, _, _, classes = form(heads, spec, Thresholds(agnostic=True))
    assert (count.item(), classes[0, -1]) == (kept, MORE_CANDIDATES)


@pytest.mark.parametrize("iou", [0, 0.3, 0.7, 0.95])
@pytest.mark.parametrize("kind", ["yolo", "distances"])
def test_the_search_for_neighbours_misses_no_overlap(kind, iou):
    """The boxes are of every size, and some are inside out or lie past the edges."""
    spec = make_spec(kind, 2, grids=[(16, 12)], size=(128, 96))
    heads, thresholds = random_heads(spec, batch=1, seed=3), Thresholds(0.1, iou)
    (found,) = output_rows(postprocess.run_dynamic(heads, spec, thresholds))
    assert_same_boxes(found, reference.detect([heads[0][0]], spec, thresholds))


def test_the_pairs_that_nms_measures_grow_with_the_crowd_and_not_with_its_square():
    spec = make_spec(classes=1, size=(4096, 4096), grids=[(1, 1)])
    op = builder_for(model := identity_model(spec))
    boxes, groups = (
        op.builder.input("boxes", FLOAT, ["n", 4]),
        op.builder.input("groups", INT32, ["n"]),
    )
    pairs = sparse_nms._neighbours(op, boxes, groups, [0], op.Constant(value_float=0.45), spec)
    model.graph.outputs[:] = pairs
    session = open_session(model)
    for count in (1000, 16_000):
        random = np.random.default_rng(0)
        corners = random.uniform(0, 4096, (count, 2))
        xyxy = np.hstack([corners, corners + 4096 / count**0.5]).astype(np.float32)
        feeds = {"boxes": xyxy, "groups": np.zeros(count, np.int32), "head0": xyxy[None, None]}
        assert count / 4 < len(session.run(None, feeds)[0]) < 3 * count
