"""A COCO file's images are found, and its mistakes are named."""

from dataclasses import replace

import pytest

from tests.support.coco import random_coco, write_coco
from yolo_deploy import YoloDeployError
from yolo_deploy.io.datasets import load_dataset


@pytest.mark.parametrize(
    "name, folder",
    [
        ("annotations/instances_val2017.json", "val2017"),
        ("annotations/instances_val2017.json", "images/val2017"),
        ("annotations/custom_val.json", "val2017"),
        ("annotations/instances_my_val.json", "images/my_val"),
        ("valid/_annotations.coco.JSON", "valid"),
    ],
)
def test_images_are_found_in_the_usual_layouts(tmp_path, name, folder):
    dataset = load_dataset(write_coco(tmp_path, random_coco(), name, folder))
    assert dataset.samples[4].path == tmp_path / folder / "4.png"
    assert dataset.classes == ("kind 3", "kind 17", "kind 90")


@pytest.mark.parametrize(
    "part, changes, message",
    [
        ("annotations", {"category_id": 4}, "annotation 3 .* category_id 4, which is not listed"),
        ("annotations", {"image_id": 0}, "image_id 0"),
        ("annotations", {"bbox": [1, 2, 3]}, "needs a bbox"),
        ("annotations", {"bbox": None}, "annotation 3 .* needs a bbox"),
        ("images", {"width": "wide"}, "wrong type"),
        ("images", {"id": 1}, "share an id"),
        ("images", {"file_name": "gone.png"}, "1 images .* missing, such as .*gone.png"),
    ],
)
def test_bad_annotations(tmp_path, part, changes, message):
    content = random_coco()
    content[part][2] |= changes
    with pytest.raises(YoloDeployError, match=message):
        load_dataset(write_coco(tmp_path, content))


def test_an_image_of_another_size_than_its_labels(tmp_path):
    sample = load_dataset(write_coco(tmp_path, random_coco())).samples[0]
    with pytest.raises(YoloDeployError, match="is 8x6 when upright, but its labels are for 6x8"):
        replace(sample, size=(6, 8)).read()
