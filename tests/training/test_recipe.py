"""Recipes, and the learning rate schedule."""

from dataclasses import fields

import pytest

import yolo_deploy as yd
from tests.support.training import recipe_with
from yolo_deploy.io.files import shipped_folder
from yolo_deploy.io.yaml_files import read_yaml
from yolo_deploy.training.recipe import Recipe, read_recipe
from yolo_deploy.training.trainer import learning_rate_factor


def test_the_rate_warms_up_and_then_follows_a_cosine():
    recipe = recipe_with("warm_up=0.2", "final_rate=0.1")
    shares = [learning_rate_factor(step, 17, recipe) for step in range(17)]
    assert shares[:5] == [0.25, 0.5, 0.75, 1, 1]
    assert [shares[8], shares[10], shares[16]] == pytest.approx([0.1 + 0.9 * 0.75, 0.55, 0.1])


def test_the_base_recipe_lists_every_setting_and_the_others_change_it(tmp_path):
    folder = shipped_folder("configs") / "recipes"
    assert [*read_yaml(folder / "fine-tune.yaml")] == [field.name for field in fields(Recipe)]
    assert len({read_recipe([path.stem]) for path in folder.iterdir()}) == len([*folder.iterdir()])
    (own := tmp_path / "own.yaml").write_text(
        "\ufeffbox_loss: GIoU\r\nlearning_rate: 1e-2\r\n", "utf-8"
    )
    recipe = recipe_with("label-smoothing=0.2", names=["yolov4", str(own)])
    assert (recipe.box_loss, recipe.learning_rate, recipe.label_smoothing) == ("giou", 0.01, 0.2)
    assert recipe.batch_norm == "cross"


@pytest.mark.parametrize(
    "change, message",
    [
        ("mosiac=1", "Did you mean mosaic"),
        ("mosaic=2", "mosaic in `settings=` must be a number from 0 to 1, not '2'"),
        ("batch=2.5", "a whole number"),
        ("learning_rate=nan", "must be a number"),
        ("box_loss=l1", "ciou, diou, giou or iou"),
        ("mosaic", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named(change, message):
    with pytest.raises(yd.YoloDeployError, match=message):
        recipe_with(change)


def test_a_mistake_in_a_file_names_that_file_even_if_a_later_setting_replaces_it(tmp_path):
    (own := tmp_path / "own.yaml").write_text("flip: often")
    with pytest.raises(yd.YoloDeployError, match=r"flip in .*own\.yaml must be a number"):
        recipe_with("flip=0", names=[str(own)])
