"""The weights and anchors that training starts from."""

from pathlib import Path

import numpy as np
import pytest

import yolo_deploy as yd
from tests.support.models import KINDS, small_cfg, write_model
from yolo_deploy.graph.postprocess.standalone import decode_every_box
from yolo_deploy.importers.darknet.cfg import parse_cfg
from yolo_deploy.importers.darknet.model import describe, load_darknet
from yolo_deploy.importers.darknet.torch_network import inference_network
from yolo_deploy.importers.darknet.weights import write_weights
from yolo_deploy.importers.pytorch.running import run_heads
from yolo_deploy.io.images.synthetic import probe_input
from yolo_deploy.training.anchors import with_fitted_anchors
from yolo_deploy.training.options import TrainingOptions
from yolo_deploy.training.starting_model import adapt_to_classes, load_starting_model


@pytest.mark.parametrize("kind, sizes", [("yolo", 4), ("region", 2)])
def test_anchors_find_the_clusters_and_the_finest_grid_takes_the_smallest(kind, sizes):
    centres = np.array([(6, 12), (20, 8), (24, 40), (60, 30)][:sizes])
    boxes = np.tile(centres, (200, 1)) * np.random.default_rng(0).lognormal(
        0, 0.03, (200 * sizes, 2)
    )
    fitted = describe(with_fitted_anchors(parse_cfg(small_cfg(kind), Path("a.cfg")), boxes))
    finest_first = [anchor for head in fitted.heads[::-1] for anchor in head.anchors]
    np.testing.assert_allclose(finest_first, centres, atol=0.2)


def start_from(cfg, **options):
    return load_starting_model(TrainingOptions(str(cfg), Path(), 1, **options))


@pytest.mark.parametrize("kind", ["yolo", "new_coords", "gaussian", "detection"])
def test_a_class_that_is_kept_keeps_its_boxes_and_scores(kind, tmp_path):
    start = start_from(write_model(tmp_path, small_cfg(kind, classes=4)))

    def decoded(architecture, weights):
        spec = describe(architecture)
        heads = run_heads(inference_network(architecture, weights), probe_input(spec, 1))
        return decode_every_box(heads, spec)

    boxes, scores = decoded(start.architecture, start.weights)
    new_boxes, new_scores = decoded(*adapt_to_classes(start, 3, {3: 0, 1: 2}))
    np.testing.assert_allclose(new_boxes, boxes, 1e-4, 1e-4)
    np.testing.assert_allclose(new_scores[..., [0, 2]], scores[..., [3, 1]], 0, 1e-5)


@pytest.mark.parametrize("kind", [*KINDS, "classifier"])
def test_weights_for_other_classes_than_the_cfg_has_are_a_start(kind, tmp_path):
    cfg = write_model(tmp_path, small_cfg(kind, classes=7))
    cfg.write_text(small_cfg(kind, classes=2))
    start = start_from(cfg)
    assert start.has_head_weights and len(describe(start.architecture).labels) == 7


def test_a_backbone_is_a_start_and_a_cut_file_is_not(tmp_path):
    cfg = write_model(tmp_path, small_cfg())
    weights = load_darknet(cfg).weights
    write_weights(backbone := tmp_path / "small.conv.7", weights[:7])
    start = start_from(cfg, weights=backbone)
    assert len(start.weights) == 7 and not start.has_head_weights
    _, new = adapt_to_classes(start, 5, {})
    np.testing.assert_array_equal(new[6]["kernel"], weights[6]["kernel"])
    assert not np.allclose(new[8]["kernel"], weights[8]["kernel"])
    backbone.write_bytes(backbone.read_bytes()[:-40])
    with pytest.raises(yd.YoloDeployError, match="cut short"):
        start_from(cfg, weights=backbone)
