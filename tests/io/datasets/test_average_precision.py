import copy
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.support.datasets import spec_with
from yolo_deploy import Detections, YoloDeployError
from yolo_deploy.io.datasets import Dataset, load_dataset
from yolo_deploy.io.datasets.average_precision import METRICS, average_precision
from yolo_deploy.io.datasets.classes import match_classes

CATEGORY_IDS = [3, 17, 90]


def random_coco(images=30):
    """With gapped ids out of order, crowds, empty images and objects of every size."""
    random = np.random.default_rng(0)
    annotations = []
    for index in range(5 * images):
        box = [*random.uniform(0, 100, 2), *random.uniform(5, 160, 2)]
        annotations.append(
            {
                "id": index + 1,
                "image_id": 7 * int(random.integers(0, images - 3)) + 1,
                "category_id": int(random.choice(CATEGORY_IDS)),
                "bbox": box,
                "area": box[2] * box[3] * 0.7,
                "iscrowd": int(random.random() < 0.1),
            }
        )
    return {
        "info": {},
        "images": [
            {"id": 7 * i + 1, "file_name": f"{i}.png", "width": 8, "height": 6}
            for i in range(images)
        ],
        "categories": [{"id": i, "name": f"kind {i}"} for i in reversed(CATEGORY_IDS)],
        "annotations": annotations,
    }


def write_coco(root, content, name="labels.json", folder="images"):
    for path in (root / folder, (root / name).parent):
        path.mkdir(parents=True, exist_ok=True)
    for index in range(30):
        cv2.imwrite(str(root / folder / f"{index}.png"), np.zeros((6, 8, 3), np.uint8))
    (root / name).write_text(json.dumps(content), encoding="utf-8-sig")
    return root / name


def near_misses(dataset):
    random, found = np.random.default_rng(1), []
    for sample in dataset.samples:
        rows = [[*truth.xywh, truth.class_id] for truth in sample.objects] * 2 + [[9, 9, 40, 40, 1]]
        xywh = np.abs(np.array(rows)[:, :4] + random.normal(0, 4, (len(rows), 4)))
        xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]).astype(np.float32)
        scores = random.random(len(rows), np.float32)
        found.append(Detections(xyxy, scores, np.int32([row[4] for row in rows])))
    return found


@pytest.mark.parametrize("scored", [[0, 1, 2], [0, 2]])
def test_ap_equals_pycocotools(tmp_path, scored):
    pytest.importorskip("hotcoco")
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    content = random_coco()
    dataset = load_dataset(write_coco(tmp_path, content))
    found = near_misses(dataset)
    truth = coco.COCO()
    truth.dataset = copy.deepcopy(content)
    truth.createIndex()
    results = [
        {
            "image_id": image["id"],
            "category_id": CATEGORY_IDS[class_id],
            "bbox": [left, top, right - left, bottom - top],
            "score": float(score),
        }
        for image, boxes in zip(content["images"], found, strict=True)
        for (left, top, right, bottom), score, class_id in zip(
            boxes.xyxy.tolist(), boxes.confidence, boxes.class_id, strict=True
        )
    ]
    evaluation = cocoeval.COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.params.catIds = [CATEGORY_IDS[index] for index in scored]
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    expected = dict(zip(METRICS, 100 * evaluation.stats, strict=False))
    scores = average_precision(found, [s.objects for s in dataset.samples], {i: i for i in scored})
    assert min(expected.values()) > 1
    assert scores.overall == pytest.approx(expected)
    by_class = 100 * evaluation.eval["precision"][:, :, :, 0, -1].mean((0, 1))
    assert scores.by_class == pytest.approx(dict(zip(scored, by_class, strict=True)))


def test_no_detections_score_zero(tmp_path):
    pytest.importorskip("hotcoco")
    dataset = load_dataset(write_coco(tmp_path, random_coco()))
    nothing = [found[:0] for found in near_misses(dataset)]
    assert (
        average_precision(nothing, [s.objects for s in dataset.samples], {0: 0}).overall["ap"] == 0
    )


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


def test_classes_match_by_name_or_by_order(tmp_path):
    dataset = Dataset(tmp_path, ("person", "motorcycle", "dining table"), ())
    spec = spec_with(["diningtable", "fox", "Person", "motorbike"])
    assert match_classes(spec, dataset) == {0: 2, 2: 0, 3: 1}
    assert match_classes(spec_with(3), dataset) == {0: 0, 1: 1, 2: 2}
    with pytest.raises(YoloDeployError, match="2 unnamed classes"):
        match_classes(spec_with(2), dataset)
    with pytest.raises(YoloDeployError, match="share no name"):
        match_classes(spec_with("abc"), dataset)
