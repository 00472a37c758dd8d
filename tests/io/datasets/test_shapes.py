"""Masks, keypoints and rotated boxes are read from every format, and scored as COCO scores them."""

import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.support.shapes import HEIGHT, LABELLED, WIDTH, exact_scores, write_shapes
from yolo_deploy import Detections, YoloDeployError
from yolo_deploy.core.masks import Masks
from yolo_deploy.io.datasets import load_dataset
from yolo_deploy.io.datasets.shape_precision import ShapeScorer

FORMS = [(kind, form) for kind in LABELLED for form in ("coco", "yaml")] + [("obb", "dota")]
TEXT, DOTA = "labels/scene 0.txt", "labelTxt/scene 0.txt"


def written(root, kind):
    return write_shapes(root, [LABELLED[kind]])


def ap_of(path, kind, found=None):
    return exact_scores(load_dataset(path, iou_type=kind), kind, found).ap


def edit_annotations(path, edit):
    content = json.loads(path.read_text())
    for entry in content["annotations"]:
        edit(entry)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("kind, form", FORMS)
def test_right_shapes_score_100_and_wrong_ones_in_the_same_boxes_0(tmp_path, kind, form):
    path, found = written(tmp_path, kind)[form], LABELLED[kind]
    if kind == "segm":
        wrong = replace(found, mask=replace(found.mask, crops=[~c for c in found.mask.crops]))
    elif kind == "keypoints":
        wrong = replace(found, keypoints=found.keypoints + np.float32([70, 70, 0]))
    else:
        wrong = replace(found, xywhr=found.xywhr * np.float32([1, 1, 1, 1, -1]))
    assert [ap_of(path, kind), ap_of(path, kind, wrong)] == pytest.approx([100, 0])


def random_objects(random, kind, keypoints):
    """Return an image's COCO annotations of all sizes, and detections that are near them."""
    coco_mask, entries, crops, points = pytest.importorskip("pycocotools.mask"), [], [], []
    for _ in range(6):
        corner, size = random.uniform(0, 60, 2), random.uniform(15, 190, 2)
        shape = corner + size * random.random((keypoints, 2))
        hull = cv2.convexHull(np.float32(shape))[:, 0].astype(float)
        rle = coco_mask.frPyObjects([hull.ravel().tolist()], 250, 260)[0]
        pixels = coco_mask.decode(rle)
        edges = np.flatnonzero(np.diff(pixels.ravel("F"), prepend=0))
        forms = (
            [hull.ravel().tolist()],
            rle | {"counts": rle["counts"].decode()},
            rle | {"counts": np.diff(edges, prepend=0, append=pixels.size).tolist()},
        )
        visible = random.integers(0, 3, (keypoints, 1)) * (random.random() > 0.2)
        entries.append(
            {
                "category_id": int(random.integers(2)),
                "bbox": [*corner, *size],
                "area": float(pixels.sum()),
                "iscrowd": int(random.random() < 0.15),
                "segmentation": forms[random.integers(3)],
                "keypoints": np.hstack([shape * (visible > 0), visible]).ravel().tolist(),
                "num_keypoints": int((visible > 0).sum()),
            }
        )
        for _ in range(2):
            crops.append(np.roll(pixels, random.integers(0, 7, 2), (0, 1)) > 0)
            near = shape + random.normal(0, 0.7 * size.mean() / keypoints, shape.shape)
            points.append(np.pad(near, ((0, 0), (0, 1)), constant_values=1))
    classes = np.repeat([entry["category_id"] for entry in entries], 2)
    found = Detections(np.zeros((12, 4)), random.random(12), classes)
    if kind == "segm":
        return entries, replace(found, mask=Masks(crops, np.zeros((12, 2), int), (250, 260)))
    return entries, replace(found, keypoints=np.array(points))


@pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")  # pycocotools causes it.
@pytest.mark.parametrize("kind, keypoints", [("segm", 9), ("keypoints", 17), ("keypoints", 5)])
def test_ap_equals_pycocotools(tmp_path, kind, keypoints):
    """With polygons, both run-length encodings, crowds and objects that have no keypoints."""
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    random = np.random.default_rng(0)
    objects, found = zip(*(random_objects(random, kind, keypoints) for _ in range(12)), strict=True)
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((250, 260, 3), np.uint8))
    entries = [entry | {"image_id": i} for i, own in enumerate(objects) for entry in own]
    content = {
        "info": {},
        "images": [{"id": i, "file_name": "a.png", "width": 260, "height": 250} for i in range(12)],
        "categories": [{"id": i, "name": str(i)} for i in range(2)],
        "annotations": [entry | {"id": i} for i, entry in enumerate(entries, 1)],
    }
    (path := tmp_path / "labels.json").write_text(json.dumps(content))
    dataset, results = load_dataset(path, iou_type=kind), []
    scorer = ShapeScorer(dataset, {0: 0, 1: 1}, kind, keypoints * (kind == "keypoints"))
    for index, (sample, own) in enumerate(zip(dataset.samples, found, strict=True)):
        scorer.add(own, sample.objects, (250, 260))
        results += [
            {"image_id": index, "category_id": int(own.class_id[i]), "score": own.confidence[i]}
            | (
                {"segmentation": own.mask.rle(i)}
                if own.mask
                else {"keypoints": [*own.keypoints[i].flat]}
            )
            for i in range(len(own))
        ]
    ground_truth = coco.COCO(str(path))
    evaluation = cocoeval.COCOeval(ground_truth, ground_truth.loadRes(results), kind)
    if keypoints != 17:
        evaluation.params.kpt_oks_sigmas = np.full(keypoints, 1 / keypoints)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    scores = [score for score in scorer.scores().overall.values() if score is not None]
    assert 10 < scores[0] < 90
    expected = evaluation.stats[: 6 if kind == "segm" else 5]
    assert scores == pytest.approx(100 * expected[expected >= 0])


def test_rotated_boxes_are_compared_by_their_true_overlap(tmp_path):
    path, found = written(tmp_path, "obb")["dota"], LABELLED["obb"]
    xywhr, (width, angle) = found.xywhr.copy(), found.xywhr[:, 2::2].T
    # Sliding a box along its length by this share leaves an IoU of 0.72: five thresholds of ten.
    xywhr[:, :2] += (width * 0.28 / 1.72 * [np.cos(angle), np.sin(angle)]).T
    assert ap_of(path, "obb", replace(found, xywhr=xywhr)) == pytest.approx(50)


@pytest.mark.parametrize("form", ["polygon", "cvat"])
def test_other_ways_that_coco_files_hold_rotated_boxes(tmp_path, form):
    def edit(entry):
        x, y, width, height, angle = entry.pop("obb")
        if form == "cvat":
            entry["bbox"] = [x - width / 2, y - height / 2, width, height]
            entry |= {"segmentation": [], "attributes": {"rotation": np.degrees(angle) % 360}}
        else:
            corners = cv2.boxPoints(((x, y), (width, height), np.degrees(angle)))
            entry["segmentation"] = corners.ravel().tolist()

    edit_annotations(path := written(tmp_path, "obb")["coco"], edit)
    assert ap_of(path, "obb") == pytest.approx(100)


def test_keypoints_with_two_values_and_their_own_sigmas(tmp_path):
    path, found = written(tmp_path, "keypoints")["yaml"], LABELLED["keypoints"]
    rows = np.delete(np.loadtxt(tmp_path / TEXT), [7, 10, 13], 1)
    rows[0, 5:7] = -1
    np.savetxt(tmp_path / TEXT, rows)
    path.write_text(path.read_text().replace("[3, 3]", "[3, 2]"))
    assert load_dataset(path, iou_type="keypoints").samples[0].objects[0].keypoints[2::3] == (
        0,
        1,
        1,
    )
    near = replace(found, keypoints=found.keypoints + 2)
    assert ap_of(path, "keypoints", near) == pytest.approx(100)
    path.write_text(f"{path.read_text()}kpt_oks_sigmas: [.01, .01, .01]")
    assert ap_of(path, "keypoints", near) == 0


def test_the_limit_of_20_poses_rises_for_a_crowd(tmp_path):
    found = LABELLED["keypoints"][[0] * 30]
    found = replace(found, keypoints=found.keypoints + np.arange(30)[:, None, None] * [1, 0, 0])
    dataset = load_dataset(write_shapes(tmp_path, [found])["coco"], iou_type="keypoints")
    scores = exact_scores(dataset, "keypoints", found)
    assert (scores.ap, scores.max_det) == (pytest.approx(100), 90)


@pytest.mark.parametrize("kind, note", [("segm", "no mask"), ("keypoints", "no keypoints")])
def test_an_object_with_only_a_box_is_ignored_with_a_note(tmp_path, kind, note):
    path = written(tmp_path, kind)["yaml"]
    lines = (tmp_path / TEXT).read_text().splitlines()
    (tmp_path / TEXT).write_text("\n".join([lines[0], "1 .708 .725 .417 .45", lines[2]]))
    dataset = load_dataset(path, iou_type=kind)
    assert f"Objects with {note} are ignored" in dataset.notes[0]
    for found in (LABELLED[kind], LABELLED[kind][[0, 2]]):
        assert exact_scores(dataset, kind, found).ap == pytest.approx(100)


@pytest.mark.parametrize("kind, form", [each for each in FORMS if each != ("keypoints", "yaml")])
def test_a_detector_reads_only_the_boxes(tmp_path, kind, form):
    objects = load_dataset(written(tmp_path, kind)[form]).samples[0].objects
    assert [each.has_shape for each in objects] == [False] * 3


def test_dota_lines_as_tools_write_them(tmp_path):
    written(tmp_path / "val", "obb")
    for name in ("data.yaml", "labels.json"):
        (tmp_path / "val" / name).unlink()
    (tmp_path / "val" / DOTA).write_text(
        "acquisition dates:2016\n'imagesource':GoogleEarth\ngsd:null\n\n"
        "10 5 30 10 28 20 8 15 small-vehicle 1\n"
        "1 1 9 1 9 4 1 4 storage tank 0\n"
        "1.5 1 9 1 9 4 -1 4 ship\n"
        "1 1 9 1 9 4 1 4 ship 2\n"
        "1 1 9 1 9 4 1 4 7\n"
    )
    dataset = load_dataset(tmp_path)
    assert [
        (dataset.classes[o.class_id], o.xywh, o.is_crowd) for o in dataset.samples[0].objects
    ] == [
        ("small-vehicle", (8, 5, 22, 15), True),
        ("storage tank", (1, 1, 8, 3), False),
        ("ship", (-1, 1, 10, 3), False),
        ("ship", (1, 1, 8, 3), True),
        ("7", (1, 1, 8, 3), False),
    ]


def test_a_dota_class_name_may_have_a_hash_in_it(tmp_path):
    written(tmp_path, "obb")
    lines = ["# parts", *(f"1 1 9 1 9 4 1 4 {end}" for end in ("bolt#8 0", "C# 1 # worn"))]
    (tmp_path / DOTA).write_text("\n".join(lines))
    dataset = load_dataset((tmp_path / DOTA).parent)
    objects = [(dataset.classes[o.class_id], o.is_crowd) for o in dataset.samples[0].objects]
    assert objects == [("bolt#8", False), ("C#", True)]


def test_a_data_yaml_may_name_images_that_have_dota_labels(tmp_path):
    path = written(tmp_path, "obb")["yaml"]
    shutil.rmtree(tmp_path / "labels")
    assert ap_of(path, "obb") == pytest.approx(100)


@pytest.mark.parametrize(
    "kind, form, name, text, message",
    [
        ("segm", "yaml", TEXT, "0 .5 .5 .1 .1", "has no masks"),
        ("obb", "yaml", TEXT, "0 .5 .5 .1 .1", "has no rotated boxes"),
        ("obb", "yaml", TEXT, "0 .5 .5 .1 .1 .7", "line 1: .* 3 or more points, found 6"),
        ("keypoints", "yaml", "data.yaml", "val: images\nnc: 3", "has no keypoints"),
        ("keypoints", "yaml", "data.yaml", "kpt_shape: [3, 4]", "and then 2 or 3"),
        ("keypoints", "yaml", TEXT, "0 .5 .5 .1 .1 .2 .2 2", "expected 14 values .* found 8"),
        ("keypoints", "yaml", TEXT, "0 .5 .5 .1 .1" + " 9 9 2" * 3, "not pixels"),
        ("keypoints", "yaml", TEXT, "0 .5 .5 .1 .1" + " .1 .1 5" * 3, "visibility must be"),
        ("obb", "dota", DOTA, "gsd:1\n1 1 9 1 9 4 ship 0", "line 2: expected eight coordinates"),
        ("obb", "dota", DOTA, "0 .1 .1 .9 .1 .9 .4 .1 .4", "line 1: this is YOLO text"),
        ("obb", "dota", DOTA, "gsd:1", "hold no objects"),
        ("obb", "dota", "labelTxt/other.txt", "", "1 label files match no image"),
    ],
)
def test_bad_text_labels(tmp_path, kind, form, name, text, message):
    path = written(tmp_path, kind)[form]
    (tmp_path / name).write_text(text)
    with pytest.raises(YoloDeployError, match=message):
        load_dataset(path, iou_type=kind)


@pytest.mark.parametrize(
    "kind, field, value, message",
    [
        ("segm", "segmentation", [], "has no masks"),
        ("segm", "segmentation", [[1, 2, 3, 4, 5, 6, 7]], "annotation 0 .* odd number"),
        ("segm", "segmentation", [[1, 2, 3, 4, 5, 1e30]], "coordinates in pixels"),
        ("segm", "segmentation", {"counts": "3"}, "no 'size' field"),
        ("segm", "segmentation", {"size": [80, 120], "counts": [5, 5]}, "cover 10 of 9600"),
        ("segm", "segmentation", {"size": [2, 2], "counts": "3o1"}, "bad run-length"),
        ("segm", "segmentation", {"size": [WIDTH, HEIGHT], "counts": [9600]}, "are for 80x120"),
        ("keypoints", "keypoints", [0] * 9, "has no keypoints"),
        ("keypoints", "keypoints", [1, 2, 2, 4], "has 4 values"),
        ("keypoints", "keypoints", [1, 2, 2], "the model has 3 keypoints, but .* has 1"),
        ("obb", "obb", [1, 2, 3, 4], "needs an obb of"),
        ("obb", "obb", None, "has no rotated boxes"),
    ],
)
def test_bad_coco_labels(tmp_path, kind, field, value, message):
    edit_annotations(path := written(tmp_path, kind)["coco"], lambda e: e.update({field: value}))
    with pytest.raises(YoloDeployError, match=message):
        ap_of(path, kind)
    assert len(load_dataset(path).samples[0].objects) == 3
