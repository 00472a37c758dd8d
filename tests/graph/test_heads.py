"""The head decoders, as a registry. test_decode_and_nms.py checks their formulas."""

import re
from pathlib import Path

import numpy as np
import pytest

import yolo_deploy as yd
from tests.support import postprocess
from tests.support.heads import make_spec, random_heads
from yolo_deploy.backends.cuda.kernels import DecodeSettings
from yolo_deploy.core.spec import DECODERS
from yolo_deploy.graph.heads.base import HeadDecoder
from yolo_deploy.graph.ops import slice_last_axis

STORED_IN_ENGINES = "yolo new_coords gaussian region detection yolov5 yolox distances"


def test_kernel_ids_are_those_that_stored_engines_and_the_kernels_use():
    ids = {name: DECODERS[name].kernel_id for name in DECODERS.names()}
    assert [ids[name] for name in STORED_IN_ENGINES.split()] == [*range(8)]
    header = (Path(__file__).parents[2] / "plugins/parameters.h").read_text()
    cases = re.findall(r"k(\w+)", re.search(r"enum HeadKind {(.*?)}", header, re.S)[1])
    assert f"kLastHeadKind = k{cases[-1]};" in header
    assert ids == {re.sub("(?<=.)([A-Z])", r"_\1", c).lower(): n for n, c in enumerate(cases)}


@pytest.mark.parametrize("run_form", [postprocess.run_dynamic, postprocess.run_static])
def test_a_new_decoder_needs_only_its_own_formula(run_form, monkeypatch):
    class Squares(HeadDecoder):
        name = "squares"

        def size(self, op, rows):
            return op.Add(op.Mul(slice_last_axis(op, rows, 2, 4), 0.0), 0.5)

    monkeypatch.setattr(DECODERS, "_items", {})
    DECODERS.register(Squares())
    spec = make_spec("squares", grids=((5, 3),))
    counts, boxes, _, _ = run_form(random_heads(spec), spec, spec.thresholds)
    found = boxes[0, : counts[0, 0]]
    sizes = {tuple(size) for size in np.round(2 * (found[:, 2:] - found[:, :2])).tolist()}
    assert sizes == set(spec.heads[0].anchors)
    with pytest.raises(yd.YoloDeployError, match="kernels do not decode squares heads"):
        DecodeSettings.of(spec)
