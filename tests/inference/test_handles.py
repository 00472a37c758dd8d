"""A Detector that is pickled or forked into other processes."""

import multiprocessing
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

import yolo_deploy as yd
from tests.support import modules
from tests.support.boxes import assert_same_boxes, rows_of
from tests.support.videos import numbered
from yolo_deploy.backends.registry import open_runner

IMAGES = [numbered(number) for number in range(6)]


@pytest.fixture(scope="module")
def detector(small):
    with yd.Detector(small(), confidence=0.1, batch=4) as detector:
        yield detector


def test_a_pickle_carries_the_model_and_opens_it_once(small, tmp_path, detector):
    shutil.copy(small(), path := tmp_path / "m.onnx")
    original = yd.Detector(path, confidence=0.1, threads=1)
    pickled = pickle.dumps(original)
    path.unlink()
    first, second = pickle.loads(pickled), pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert first.runner is second.runner
    first.close()
    assert_same_boxes(rows_of(second(IMAGES[0])), rows_of(detector(IMAGES[0])))
    with pytest.raises(yd.YoloDeployError, match="has changed or gone"):
        pickle.dumps(original)


def test_a_pool_of_new_processes(detector):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for image, found in zip(IMAGES, pool.map(detector, IMAGES), strict=True):
            assert_same_boxes(rows_of(found), rows_of(detector(image)))
        with pytest.raises(yd.YoloDeployError, match="does not exist"):
            pool.submit(detector, "missing.jpg").result()


def test_forked_workers_use_a_global_detector(small):
    script = """
import multiprocessing, sys, yolo_deploy as yd
from yolo_deploy.io.images.synthetic import generated_scene
detector = yd.Detector(sys.argv[1], confidence=0.1, threads=2)
def count(seed): return len(detector(generated_scene(seed=seed)))
expected = [*map(count, range(6))]
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(count, range(6)) == expected == [*map(count, range(6))] and any(expected)
worker = multiprocessing.get_context("fork").Process(target=detector.close)
worker.start(), worker.join()
assert worker.exitcode == 0
"""
    subprocess.run([sys.executable, "-c", script, small()], check=True, timeout=60)


FORK = """
import os, signal, sys, time, yolo_deploy as yd
from yolo_deploy.io.images.synthetic import generated_scene
detector = yd.Detector(sys.argv[1], backend=sys.argv[2], confidence=0.1, threads=2)
def count(): return len(detector(generated_scene()))
expected = count()
time.sleep(0.5)  # A child hangs only on threads that were asleep at the fork.
def is_child():
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    else:
        signal.alarm(40)
    return not child
"""


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_forked_child_exits_whatever_it_does_with_the_detector(small, backend):
    script = """
for action in ("pass", "assert count() == expected", "detector.close()", "del detector"):
    if is_child():
        exec(action)
        sys.exit()
assert count() == expected > 0
"""
    command = [sys.executable, "-c", FORK + script, small(), backend]
    assert subprocess.check_output(command, text=True, timeout=200).split() == ["0"] * 4


def test_a_source_model_in_a_forked_child_is_a_clear_error(small):
    script = """
if is_child():
    try:
        count()
    except yd.YoloDeployError as error:
        sys.exit("open the model in each process" not in str(error))
    sys.exit(2)
assert count() == expected
"""
    command = [sys.executable, "-c", FORK + script, small().with_suffix(".cfg"), "torch"]
    assert subprocess.check_output(command, text=True, timeout=200).split() == ["0"]


def test_only_a_model_in_one_file_can_be_pickled(small):
    for detector in (
        yd.Detector(small().with_suffix(".cfg"), backend="torch"),
        yd.Detector(modules.trained(modules.Yolo), backend="torch", spec=modules.SPEC),
        yd.Detector(open_runner(small())),
    ):
        with pytest.raises(yd.YoloDeployError, match=r"can be pickled.*yd\.export"):
            pickle.dumps(detector)


def test_a_worker_keeps_the_four_models_that_it_used_last(small):
    pickles = [pickle.dumps(yd.Classifier(small("classifier"), threads=1)) for _ in range(5)]
    first = [pickle.loads(pickles[index]).runner for index in (0, 1, 2, 3, 0, 4)]
    assert pickle.loads(pickles[0]).runner is first[0] is first[4]
    assert pickle.loads(pickles[1]).runner is not first[1]
