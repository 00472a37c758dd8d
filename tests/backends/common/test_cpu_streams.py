"""The images of a batch run side by side on a CPU, and give their own boxes."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import yolo_deploy as yd
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.processes import last_line_printed
from yolo_deploy.io.images.synthetic import generated_scene

SCENES = [generated_scene(90 + 25 * seed, 130 - 9 * seed, seed) for seed in range(7)]


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_images_side_by_side_and_from_many_threads_give_their_own_boxes(backend, small):
    expected = yd.Detector(small(), confidence=0.08)(SCENES)
    with yd.Detector(small(), confidence=0.08, backend=backend, batch=3, threads=2) as detector:
        with ThreadPoolExecutor(4) as pool:
            results = [*pool.map(detector, [SCENES] * 4)]
        assert detector.runner.stages(SCENES[:3]).decode_nms()[2]["num_dets"].item() >= 0
    assert any(map(len, expected))
    for result in results:
        for found, alone in zip(result, expected, strict=True):
            assert_same_boxes(rows_of(found), rows_of(alone), edge=0.08)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_batch_survives_a_fork_and_the_end_of_the_main_thread(backend, small):
    script = """
import os, sys, threading, yolo_deploy as yd
from yolo_deploy.io.images.synthetic import generated_scene
detector = yd.Detector(sys.argv[1], backend=sys.argv[2], confidence=0.05, batch=2, threads=3)
def counts(): return [len(found) for found in detector([generated_scene()] * 3)]
expected = counts()
if not (child := os.fork()):
    sys.exit(counts() != expected)
status = os.waitpid(child, 0)[1]
def late():
    threading.main_thread().join()
    print(status, counts() == expected, os.environ["ORT_DISABLE_TELEMETRY"])
threading.Thread(target=late).start()
"""
    unset = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    assert last_line_printed(script, small(), backend, env=unset, timeout=60) == "0 True 1"
