import copy
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import yolo_deploy as yd
from tests.support.models import KINDS, small_cfg, write_model
from tests.support.training import COLOURS, PLAIN, write_blocks
from yolo_deploy.darknet.architectures import BUILT_IN
from yolo_deploy.darknet.cfg import parse_cfg, read_cfg
from yolo_deploy.darknet.cfg_writer import cfg_text
from yolo_deploy.darknet.model import describe, load_darknet
from yolo_deploy.darknet.weights import write_weights
from yolo_deploy.datasets import load_dataset
from yolo_deploy.files import shipped_folder
from yolo_deploy.media.fitting import network_input
from yolo_deploy.media.scenes import probe_input
from yolo_deploy.models.network import inference_network
from yolo_deploy.models.running import run_heads
from yolo_deploy.progress import LogReporter
from yolo_deploy.runtime.heads_cpu import decode_every_box
from yolo_deploy.train.anchors import with_fitted_anchors
from yolo_deploy.train.batches import Batches
from yolo_deploy.train.examples import IGNORED, load_examples
from yolo_deploy.train.job import Job
from yolo_deploy.train.mish import CpuMish
from yolo_deploy.train.normalization import CrossBatchNorm
from yolo_deploy.train.optimizing import rate_share
from yolo_deploy.train.recipe import Recipe, read_recipe
from yolo_deploy.train.regularizers import ADVERSARIAL_STEP, DropBlock, adversarial
from yolo_deploy.train.start import adapted, load_start
from yolo_deploy.yaml_files import read_yaml


def batches_of(folder, *changes, fit="stretch", size=(160, 96)):
    spec = describe(BUILT_IN["yolov4-micro"](3))
    spec = replace(spec, width=size[0], height=size[1], fit=fit)
    samples = load_dataset(write_blocks(folder, 6, 150, 120)["coco"]).samples
    examples = load_examples(samples, {0: 0, 1: 1, 2: 2}, spec, LogReporter(), ())
    return Batches(examples, spec, read_recipe([], [*PLAIN, "plain_finish=0", *changes]), 9, 0, 16)


@pytest.mark.parametrize("fit", ["stretch", "letterbox"])
@pytest.mark.parametrize("mosaic", [0, 1])
def test_boxes_stay_on_their_objects(mosaic, fit, tmp_path):
    changes = (f"mosaic={mosaic}", "flip=0.5", "scale=0.6", "shift=0.3", "multi_scale=0.3")
    batches, sizes, checked = batches_of(tmp_path, *changes, fit=fit), set(), 0
    for number in range(70):
        image, boxes, classes = batches.picture(number, number % 6)
        sizes.add(image.shape[:2])
        is_unexplained = np.ptp(image, axis=2) > 100
        for box, class_id in zip(boxes, classes, strict=True):
            left, top, right, bottom = box.round().astype(int)
            is_unexplained[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = False
            inside = image[top + 1 : bottom - 1, left + 1 : right - 1].astype(int)
            if class_id != IGNORED:
                assert abs(inside - [*COLOURS.values()][class_id]).max(initial=0) < 60
                checked += 1
        # Only a sliver, under two pixels across, may have no box.
        assert not (is_unexplained[:-2, :-2] & is_unexplained[2:, 2:]).any()
    assert checked > 100
    assert len(sizes) > 2
    assert all(height % 16 == width % 16 == 0 for height, width in sizes)


def test_with_no_augmentation_training_sees_what_detection_sees(tmp_path):
    batches = batches_of(tmp_path)
    expected = network_input([batches.examples[2].sample.read()], batches.spec)
    np.testing.assert_array_equal(batches.batch(np.array([[0, 2]])).images, expected)


def test_colour_jitter_changes_pixels_and_no_box(tmp_path):
    plain = batches_of(tmp_path)
    jittered = replace(plain, recipe=replace(plain.recipe, hue=0.2, saturation=0.5, brightness=0.5))
    before, after = plain.picture(0, 0), jittered.picture(0, 0)
    assert abs(before.image.astype(int) - after.image).max() > 20
    np.testing.assert_array_equal(before.boxes, after.boxes)


def test_processes_share_out_the_same_pictures_that_one_would_see(tmp_path):
    batches = batches_of(tmp_path, "mosaic=1", "batch=4")
    whole = [batch.images for batch in batches.of_epoch(1, 0, 1, workers=0)]
    halves = zip(*(batches.of_epoch(1, rank, 2, workers=2 * rank) for rank in (0, 1)), strict=True)
    assert len(whole) == 2
    for images, (first, second) in zip(whole, halves, strict=True):
        assert images.equal(torch.cat([first.images, second.images]))


def test_cross_mini_batch_statistics_are_those_of_the_joined_batch():
    torch.manual_seed(0)
    cross, usual = CrossBatchNorm(3, 1e-5, mini_batches=3), nn.BatchNorm2d(3)
    for _ in range(2):
        parts = [(index + torch.randn(2, 3, 4, 5) * (1 + index)) for index in range(3)]
        for count in (1, 2, 3):
            so_far = copy.deepcopy(usual)
            x, twin = (parts[count - 1].clone().requires_grad_() for _ in range(2))
            found, expected = cross(x), so_far(torch.cat([*parts[: count - 1], twin]))[-2:]
            torch.testing.assert_close(found, expected)
            (found**3).sum().backward()
            (expected**3).sum().backward()
            torch.testing.assert_close(x.grad, twin.grad, atol=1e-4, rtol=1e-4)
        usual = so_far
        torch.testing.assert_close(cross.running_mean, usual.running_mean)
        torch.testing.assert_close(cross.running_var, usual.running_var)
    torch.testing.assert_close(cross.eval()(parts[0]), usual.eval()(parts[0]))


def test_dropblock_drops_whole_squares_and_keeps_the_mean():
    torch.manual_seed(0)
    block, x = DropBlock(), torch.ones(8, 16, 20, 26)
    block.share = 0.1
    dropped = (block(x) == 0).float()
    assert dropped.mean().item() == pytest.approx(0.1, abs=0.015)
    whole_squares = 1 - nn.functional.max_pool2d(1 - dropped, 5, 1)
    assert nn.functional.max_pool2d(nn.functional.pad(whole_squares, [4] * 4), 5, 1).equal(dropped)
    assert block(x).mean().item() == pytest.approx(1)
    assert block.eval()(x) is x


def test_the_adversarial_pass_alters_the_image_and_nothing_else():
    torch.manual_seed(0)
    model, images = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)), torch.rand(2, 3, 8, 8)
    before = copy.deepcopy(model.state_dict())

    def loss(x):
        return model(x).square().sum()

    altered = adversarial(model, images, loss)
    assert model.training and all(parameter.grad is None for parameter in model.parameters())
    torch.testing.assert_close(model.state_dict(), before)
    assert (altered - images).abs().max().item() == pytest.approx(ADVERSARIAL_STEP, abs=1e-6)
    model.eval()
    assert loss(altered) > loss(images)


def test_the_fast_mish_is_mish():
    x = torch.tensor([-1000.0, 1000, *np.linspace(-30, 30, 241)], dtype=torch.float32)
    results = []
    for mish in (CpuMish(), nn.Mish()):
        y = mish(own := x.clone().requires_grad_())
        results.append((y, *torch.autograd.grad(y.sum(), own)))
    torch.testing.assert_close(*results)


def test_the_rate_warms_up_and_then_follows_a_cosine():
    recipe = read_recipe([], ["warm_up=0.2", "final_rate=0.1"])
    shares = [rate_share(step, 17, recipe) for step in range(17)]
    assert shares[:5] == [0.25, 0.5, 0.75, 1, 1]
    assert [shares[8], shares[10], shares[16]] == pytest.approx([0.1 + 0.9 * 0.75, 0.55, 0.1])


@pytest.mark.parametrize("kind, sizes", [("yolo", 4), ("region", 2)])
def test_anchors_find_the_clusters_and_the_finest_grid_takes_the_smallest(kind, sizes):
    centres = np.array([(6, 12), (20, 8), (24, 40), (60, 30)][:sizes])
    boxes = np.tile(centres, (200, 1)) * np.random.default_rng(0).lognormal(
        0, 0.03, (200 * sizes, 2)
    )
    fitted = describe(with_fitted_anchors(parse_cfg(small_cfg(kind), Path("a.cfg")), boxes))
    finest_first = [anchor for head in fitted.heads[::-1] for anchor in head.anchors]
    np.testing.assert_allclose(finest_first, centres, atol=0.2)


def test_every_network_is_written_as_a_cfg_that_reads_back_the_same(data):
    networks = [make() for make in BUILT_IN.values()] + [*map(read_cfg, data.glob("*/*.cfg"))]
    assert len(networks) > 30
    for network in networks:
        assert parse_cfg(cfg_text(network), Path("written.cfg")) == network


def start_from(cfg, **options):
    return load_start(Job(str(cfg), Path(), 1, **options), LogReporter())


@pytest.mark.parametrize("kind", ["yolo", "new_coords", "gaussian", "detection"])
def test_a_class_that_is_kept_keeps_its_boxes_and_scores(kind, tmp_path):
    start = start_from(write_model(tmp_path, small_cfg(kind, classes=4)))

    def decoded(architecture, weights):
        spec = describe(architecture)
        heads = run_heads(inference_network(architecture, weights), probe_input(spec, 1))
        return decode_every_box(heads, spec)

    boxes, scores = decoded(start.architecture, start.weights)
    new_boxes, new_scores = decoded(*adapted(start, 3, {3: 0, 1: 2}))
    np.testing.assert_allclose(new_boxes, boxes, 1e-4, 1e-4)
    np.testing.assert_allclose(new_scores[..., [0, 2]], scores[..., [3, 1]], 0, 1e-5)


@pytest.mark.parametrize("kind", [*KINDS, "classifier"])
def test_weights_for_other_classes_than_the_cfg_has_are_a_start(kind, tmp_path):
    cfg = write_model(tmp_path, small_cfg(kind, classes=7))
    cfg.write_text(small_cfg(kind, classes=2))
    start = start_from(cfg)
    assert start.is_whole and len(describe(start.architecture).labels) == 7


def test_a_backbone_is_a_start_and_a_cut_file_is_not(tmp_path):
    cfg = write_model(tmp_path, small_cfg())
    weights = load_darknet(cfg).weights
    write_weights(backbone := tmp_path / "small.conv.7", weights[:7])
    start = start_from(cfg, weights=backbone)
    assert len(start.weights) == 7 and not start.is_whole
    _, new = adapted(start, 5, {})
    np.testing.assert_array_equal(new[6]["kernel"], weights[6]["kernel"])
    assert not np.allclose(new[8]["kernel"], weights[8]["kernel"])
    backbone.write_bytes(backbone.read_bytes()[:-40])
    with pytest.raises(yd.YoloDeployError, match="cut short"):
        start_from(cfg, weights=backbone)


def test_the_base_recipe_lists_every_setting_and_the_others_change_it(tmp_path):
    folder = shipped_folder("configs") / "recipes"
    assert [*read_yaml(folder / "fine-tune.yaml")] == [field.name for field in fields(Recipe)]
    assert len({read_recipe([path.stem]) for path in folder.iterdir()}) == len([*folder.iterdir()])
    (own := tmp_path / "own.yaml").write_text(
        "\ufeffbox_loss: GIoU\r\nlearning_rate: 1e-2\r\n", "utf-8"
    )
    recipe = read_recipe(["yolov4", str(own)], ["label-smoothing=0.2"])
    assert (recipe.box_loss, recipe.learning_rate, recipe.label_smoothing) == ("giou", 0.01, 0.2)
    assert recipe.batch_norm == "cross"


@pytest.mark.parametrize(
    "change, message",
    [
        ("mosiac=1", "Did you mean mosaic"),
        ("mosaic=2", "mosaic in --set must be from 0 to 1, not 2"),
        ("batch=2.5", "a whole number"),
        ("learning_rate=nan", "must be a number"),
        ("box_loss=l1", "iou, giou, diou or ciou"),
        ("mosaic", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named(change, message):
    with pytest.raises(yd.YoloDeployError, match=message):
        read_recipe([], [change])
