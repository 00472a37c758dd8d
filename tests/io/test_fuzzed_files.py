"""Any edit of a good file must give a result or a helpful error, and never a crash.

`make fuzz` tries many more edits, with no fixed seed.
"""

import contextlib
import errno
import os
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.datasets import write_every_format, write_scenes
from tests.support.models import small_cfg, write_model
from tests.support.shapes import LABELLED, exact_scores, write_shapes
from yolo_deploy.benchmarking.plan import BenchmarkPlan, read_plan
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.importers.darknet.cfg import parse_cfg, read_cfg
from yolo_deploy.importers.darknet.cfg_writer import cfg_text
from yolo_deploy.importers.darknet.model import describe
from yolo_deploy.importers.darknet.weights import (
    check_parameter_count,
    read_starting_weights,
    read_weights,
)
from yolo_deploy.importers.options import ParsedOptions
from yolo_deploy.importers.pytorch.description import read_description
from yolo_deploy.io.datasets import load_classification_dataset, load_dataset
from yolo_deploy.io.files import shipped_folder
from yolo_deploy.io.text_files import read_names, read_text
from yolo_deploy.training.recipe import read_recipe

LONG_RUN = int(os.environ.get("FUZZ_EXAMPLES", 0))
FUZZING = settings(
    max_examples=LONG_RUN or 120, derandomize=not LONG_RUN, deadline=None, database=None
)

NUMBERS = "0 1 2 3 7 -1 -99 0.5 1e9 1e308 1e999 1e-320 4294967296 nan NaN Infinity ² ٣ 1_0"
WORDS = "null true [] {} [[1]] [a,b] {a:b} *a &a !!x x .. / ~ C:\\a \\u0000 \\ud800 \\UFFFFFFFF 犬"
PIECES = st.sampled_from(
    [*NUMBERS.split(), *WORDS.split(), *"\"'\n\r\t ,;:=#-[]{}<>&\0\ufeff", "", "9" * 5000]
)
EDITS = st.lists(
    st.tuples(st.integers(0, 999), st.booleans(), PIECES | st.text(max_size=4)),
    min_size=1,
    max_size=3,
)

DESCRIPTION = """size: 96x64
names: [a, b]
decode: yolov3
mean: [0.5, 0.5, 0.5]
order: [objectness, box, classes]
confidence: 0.3
pad: 114
heads:
- {stride: 8, anchors: [[10, 14], [23, 17]], scale_xy: 1.1}
- {stride: 16, anchors: "30,40, 50,60"}
"""
PLAN = (
    "models: [yolov4, a.cfg]\nsizes: [416, 64x32]\nbatches: [1, 8]\nprecisions: [fp16]\ndata: a\n"
)
TABLE = 'file,label\n"scene 0.png",1\nscene 1.png,0\n'


def edited(text, edits):
    """Return the text with whole values replaced, so that most edits get past the syntax."""
    tokens = re.findall(r'"[^"\n]*"|[\w.-]+|\s+|.', text)
    values = [at for at, token in enumerate(tokens) if re.search(r"\w", token)]
    for position, on_a_value, piece in edits:
        tokens[values[position % len(values)] if on_a_value else position % len(tokens)] = piece
    return "".join(tokens)


@contextlib.contextmanager
def a_result_or_a_message():
    try:
        yield
    except YoloDeployError as error:
        assert str(error)
    except OSError as error:
        assert error.errno == errno.ENAMETOOLONG


def check_cfg(path):
    check_parameter_count(architecture := read_cfg(path))
    check_spec(describe(architecture))
    assert describe(parse_cfg(cfg_text(architecture), path)) == describe(architecture)


def check_spec(spec):
    assert spec.predictions > 0 or spec.task == "classify"
    assert ModelSpec.from_json(spec.to_json(), "it") == spec


def check_dataset(dataset):
    for annotation in (annotation for sample in dataset.samples for annotation in sample.objects):
        assert 0 <= annotation.class_id < len(dataset.classes)
        assert np.isfinite(annotation.xywh).all()
        assert min(annotation.xywh[2:]) >= 0


def check_names(path):
    assert all(name and name == name.strip() for name in read_names(path))


def dataset_in(name):
    return lambda _: check_dataset(load_dataset(Path(name)))


def shapes_in(name, iou_type):
    def check(_):
        check_dataset(dataset := load_dataset(Path(name), iou_type=iou_type))
        assert 0 <= exact_scores(dataset, iou_type).ap <= 100

    return check


READERS = {
    **dict.fromkeys(("yolo.cfg", "region.cfg", "detection.cfg", "classifier.cfg"), check_cfg),
    "obj.names": check_names,
    "obj.data": dataset_in("obj.data"),
    "valid.txt": dataset_in("obj.data"),
    "data.yaml": dataset_in("data.yaml"),
    "labels/scene 0.txt": dataset_in("data.yaml"),
    "labels.json": dataset_in("labels.json"),
    "Annotations/scene 0.xml": dataset_in("."),
    **{f"{kind}/labels.json": shapes_in(f"{kind}/labels.json", kind) for kind in LABELLED},
    **{f"{kind}/labels/scene 0.txt": shapes_in(f"{kind}/data.yaml", kind) for kind in LABELLED},
    "keypoints/data.yaml": shapes_in("keypoints/data.yaml", "keypoints"),
    "obb/labelTxt/scene 0.txt": shapes_in("obb/labelTxt", "obb"),
    "table.csv": lambda path: check_dataset(load_classification_dataset(path)),
    "description.yaml": lambda path: check_spec(
        read_description("m", ParsedOptions(spec=path)).spec
    ),
    "recipe.yaml": lambda path: read_recipe([str(path)]),
    "plan.yaml": lambda path: BenchmarkPlan(**read_plan(str(path))),
    "spec.json": lambda path: check_spec(ModelSpec.from_json(read_text(path), path)),
}


@pytest.fixture
def good_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    boxes = [[(1, 12, 8, 72, 48), (0, 0, 0, 120, 80)], []]
    write_every_format(tmp_path, write_scenes("images", 2), boxes, ["cat", "dog"])
    for kind, found in LABELLED.items():
        write_shapes(Path(kind), [found])
    texts = {name: small_cfg(name[:-4]) for name in READERS if name.endswith(".cfg")} | {
        "table.csv": TABLE,
        "description.yaml": DESCRIPTION,
        "recipe.yaml": (shipped_folder("configs") / "recipes/yolov4.yaml").read_text(),
        "plan.yaml": PLAN,
        "spec.json": describe(parse_cfg(small_cfg(), Path("m.cfg"))).to_json(),
    }
    for name, text in texts.items():
        Path(name).write_text(text)


@pytest.mark.parametrize("name", READERS)
def test_an_edited_text_file(name, good_files):
    read, path = READERS[name], Path(name)
    good = path.read_text()
    read(path)

    @FUZZING
    @given(EDITS)
    def check(edits):
        text = edited(good, edits)
        # It would search there.
        assume(path.name != "data.yaml" or not re.search(r"[/\\]|\.\.", text))
        path.write_text(text, "utf-8")
        with a_result_or_a_message():
            read(path)

    check()


def test_edited_weights(tmp_path):
    architecture = read_cfg(cfg := write_model(tmp_path, small_cfg()))
    good = (path := cfg.with_suffix(".weights")).read_bytes()

    @FUZZING
    @given(st.integers(0, 24) | st.integers(0, len(good)), st.binary(max_size=8), st.booleans())
    def check(at, patch, is_cut):
        path.write_bytes(good[:at] + patch + (b"" if is_cut else good[at + len(patch) :]))
        with a_result_or_a_message():
            layers = read_weights(path, architecture)
            assert all(np.isfinite(array).all() for layer in layers for array in layer.values())
        with a_result_or_a_message():
            read_starting_weights(path, architecture)

    check()
