"""Build and run the C++ programs, and compare what they print with Python's results."""

import fcntl
import json
import subprocess
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from pycocotools import mask as coco_mask

from tests.support.boxes import assert_same_boxes
from tests.support.heads import make_spec
from yolo_deploy.core.spec import ModelSpec, index_labels, task_of
from yolo_deploy.graph.artifact import attach_spec, serialize
from yolo_deploy.graph.builder import builder_for
from yolo_deploy.graph.metadata import SPEC_KEY
from yolo_deploy.graph.ops import constant
from yolo_deploy.graph.postprocess.dynamic import append_dynamic_postprocess
from yolo_deploy.importers.families import with_keypoints, with_masks, with_rotated_boxes
from yolo_deploy.io.images.synthetic import generated_scene

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"
SANITIZED = BUILD / "cpp-sanitized"
RELEASE = BUILD / "yolo-detect"

_DETECTOR = make_spec("distances", fit="rounded-letterbox", best_class=True)
TASK_SPECS = {
    "segment": with_masks(_DETECTOR, 4, 4),
    "pose": with_keypoints(_DETECTOR, 5, 3)[0],
    "pose without scores": with_keypoints(_DETECTOR, 4, 2)[1],
    "obb": with_rotated_boxes(_DETECTOR)[0],
    "detr": make_spec("queries", grids=((10, 6),), nms=False),
    "classify": ModelSpec("test", 32, 32, index_labels(7), (), "classify", fit="antialiased-crop"),
}


def call(*command, status=0, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, **options)
    errors = result.stderr.decode(errors="replace")
    assert result.returncode == status and "Sanitizer" not in errors, errors
    return result


@cache
def make(target):
    """Bring a build up to date, or skip if `make cpp` has not yet found the SDKs."""
    if not RELEASE.exists():
        pytest.skip("needs the C++ SDKs: run `make cpp`")
    with (BUILD / "cpp.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        call("make", "-C", ROOT, target)


def detect(*arguments, program=SANITIZED / "yolo-detect", status=0):
    result = call(program, *arguments, "--json", status=status)
    return [*map(json.loads, result.stdout.splitlines())], result.stderr.decode()


def rows_in(line):
    return [[*box["xyxy"], box["confidence"], box["class_id"]] for box in line["detections"]]


def assert_same_lines(found, expected, edge):
    def without_boxes(line):
        return line | {"detections": {box["class_id"]: box["label"] for box in line["detections"]}}

    assert any(line["detections"] for line in expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert without_boxes(ours) == without_boxes(theirs)
        assert_same_boxes(rows_in(ours), rows_in(theirs), pixels=0.03, score=3e-5, edge=edge)
        for expected_box in theirs["detections"]:
            if expected_box.keys() & {"mask", "keypoints", "xywhr"}:
                assert any(is_same_object(box, expected_box) for box in ours["detections"])


def is_same_object(ours, theirs):
    """A logit within rounding of zero can differ in sign, so a mask may differ in a few pixels."""
    if [*ours] != [*theirs] or ours["class_id"] != theirs["class_id"]:
        return False
    for key in theirs.keys() & {"xyxy", "keypoints", "xywhr"}:
        allowed = np.full(np.shape(theirs[key]), 0.03)
        allowed[..., -1] = 0.03 if key == "xyxy" else 1e-4  # The last is a score or an angle.
        if (np.abs(np.subtract(ours[key], theirs[key])) > allowed).any():
            return False
    if ours.get("mask") == theirs.get("mask"):
        return True
    # OpenCV 4 interpolates in steps of 1/32, which moves some of the pixels on a mask's edge.
    share = 0.05 if cv2.__version__ < "5" else 1e-4
    first, second = (coco_mask.decode(box["mask"]) for box in (ours, theirs))
    return 0 < (first != second).sum() <= 2 + share * second.sum()


def assert_same_classes(found, expected):
    assert expected
    for ours, theirs in zip(found, expected, strict=True):
        close = [
            row | {"confidence": pytest.approx(row["confidence"], abs=2e-5)}
            for row in theirs["classes"]
        ]
        assert ours == theirs | {"classes": close}


def python_lines(run, *arguments, command="detect"):
    return [*map(json.loads, run(command, *arguments, "--json").out.splitlines())]


def described_as(artifact, path, **changes):
    """Save a copy of an ONNX file whose stored spec has these changes, and return its path."""
    model = onnx.load(artifact)
    (entry,) = (item for item in model.metadata_props if item.key == SPEC_KEY)
    entry.value = json.dumps(json.loads(entry.value) | changes)
    onnx.save(model, path)
    return path


def write_random_model(path, spec):
    """Save a model whose every raw output is a random convolution of the image."""
    random, shape = np.random.default_rng(0), ["batch", spec.channels, spec.height, spec.width]
    images = ir.val("images", ir.DataType.FLOAT, shape)
    graph = ir.Graph([images], [], nodes=[], opset_imports={"": 18}, name="random")
    op = builder_for(model := ir.Model(graph, ir_version=9))
    is_detr = any(head.kind == "queries" for head in spec.heads)
    grids = [(10, 6)] if is_detr else 2 * [(h.grid_width, h.grid_height) for h in spec.heads]
    grids.append((spec.width // 4, spec.height // 4) if spec.heads else (1, 1))
    sizes = task_of(spec).network_output_sizes(spec)
    centred = op.Sub(images, 0.4)
    for (name, size), (columns, rows) in zip(sizes.items(), grids, strict=False):
        channels, cell = size // (columns * rows), [spec.height // rows, spec.width // columns]
        weights = random.normal(0, 2 / cell[0], (channels, spec.channels, *cell))
        bias = random.normal(0, 0.1, channels)
        if name.startswith("head") and not is_detr:  # This gives most boxes a positive size.
            weights[:4] /= 4
            bias[:4] += 1
        output = op.Conv(centred, constant(op, weights), constant(op, bias), strides=cell)
        if not spec.heads:
            output = op.Softmax(op.Flatten(output))
        elif is_detr:
            output = op.Reshape(op.Sigmoid(output), constant(op, [0, 0, 1, -1], np.int64))
        output.name, output.dtype = name, ir.DataType.FLOAT
        graph.outputs.append(output)
    if spec.has_postprocess:
        append_dynamic_postprocess(model, spec)
    attach_spec(model, spec)
    Path(path).write_bytes(serialize(model))
    return path


def write_photos(folder):
    folder.mkdir()
    for seed, size in enumerate([(320, 240), (97, 131), (33, 20)]):
        cv2.imwrite(str(folder / f"{seed}.png"), generated_scene(*size, seed))
    return folder
