"""Write masks, keypoints and rotated boxes as labels, in every format that has them."""

import json

import cv2
import numpy as np

from tests.support.datasets import spec_with, write_scenes
from yolo_deploy.core.masks import Masks
from yolo_deploy.core.results import Detections, rotated_corners
from yolo_deploy.io.datasets.classes import match_classes
from yolo_deploy.io.datasets.shape_precision import ShapeScorer
from yolo_deploy.io.datasets.shapes import require_keypoint_count

WIDTH, HEIGHT = 120, 80
NAMES = ["small vehicle", "ship", "plane"]

_XYXY = np.int32([[10, 8, 70, 50], [60, 40, 110, 76], [4, 52, 40, 78]])
_BOXES = (np.float32(_XYXY), np.float32([0.9, 0.8, 0.7]), np.int32([0, 1, 1]))
_TRIANGLES = [np.tri(y2 - y1, x2 - x1, dtype=bool) for x1, y1, x2, y2 in _XYXY]
_POINTS = [[[x1, y1, 1], [x2, y1, 1], [x1, y2, 1]] for x1, y1, x2, y2 in _XYXY]
_ROTATED = [[40, 30, 60, 12, 0.5], [85, 58, 40, 10, -0.6], [22, 64, 30, 8, 0.3]]
LABELLED = {
    "segm": Detections(*_BOXES, mask=Masks(_TRIANGLES, _XYXY[:, :2], (HEIGHT, WIDTH))),
    "keypoints": Detections(*_BOXES, keypoints=np.float32(_POINTS)),
    "obb": Detections(*_BOXES, xywhr=np.float32(_ROTATED)),
}
"""One image's objects for each kind of AP."""


def exact_scores(dataset, iou_type, found=None):
    """Return the scores of a model that finds `LABELLED`, or else `found`, in every image."""
    found = found or LABELLED[iou_type]
    classes, keypoints = match_classes(spec_with(NAMES), dataset), 3 * (iou_type == "keypoints")
    require_keypoint_count(dataset, {*classes.values()}, keypoints)
    scorer = ShapeScorer(dataset, classes, iou_type, keypoints)
    for sample in dataset.samples:
        scorer.add(found, sample.objects_in_pixels(image := sample.read()), image.shape[:2])
    return scorer.scores()


def outline(mask):
    """Return a polygon along the outer edges of the pixels of a mask's largest part."""
    enlarged = np.kron(mask, np.ones((8, 8))).astype(np.uint8)
    contours, _ = cv2.findContours(enlarged, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return ((max(contours, key=cv2.contourArea)[:, 0] + 0.5) / 8).round()


def write_shapes(root, results, names=NAMES):
    """Write scenes whose labels are these results, and return each format's path."""
    images = write_scenes(root / "images", len(results))
    coco = {
        "images": [{"id": i, "file_name": image.name} for i, image in enumerate(images)],
        "categories": [{"id": i, "name": name} for i, name in enumerate(names)],
        "annotations": [],
    }
    files = {"data.yaml": f"val: images\nnames: {json.dumps(names)}\n"}
    if results[0].keypoints is not None:
        files["data.yaml"] += f"kpt_shape: [{results[0].keypoints.shape[1]}, 3]\n"
    for index, (image, found) in enumerate(zip(images, results, strict=True)):
        yolo, dota = [], ["imagesource:GoogleEarth", "gsd:0.25"]
        for row, class_id in enumerate(found.class_id.tolist()):
            corner, size = found.xyxy[row, :2], found.xyxy[row, 2:] - found.xyxy[row, :2]
            entry = {"image_id": index, "category_id": class_id, "bbox": [*corner, *size]}
            if found.mask is not None:
                entry["segmentation"] = found.mask.rle(row)
                values = outline(found.mask[row]) / (WIDTH, HEIGHT)
            elif found.keypoints is not None:
                points = np.column_stack(
                    [found.keypoints[row, :, :2], [2] * len(found.keypoints[0])]
                )
                entry["keypoints"] = [*points.flat]
                box = np.array([corner + size / 2, size]) / (WIDTH, HEIGHT)
                values = [*box.flat, *(points / (WIDTH, HEIGHT, 1)).flat]
            else:
                entry["obb"], corners = [*found.xywhr[row]], rotated_corners(found.xywhr)[row]
                name = names[class_id].replace(" ", "-")
                dota.append(" ".join([*map(str, corners.flat), name, "0"]))
                values = corners / (WIDTH, HEIGHT)
            coco["annotations"].append(entry)
            yolo.append(" ".join([str(class_id), *(f"{v:.6g}" for v in np.ravel(values))]))
        files[f"labels/{image.stem}.txt"] = "\n".join(yolo)
        if found.xywhr is not None:
            files[f"labelTxt/{image.stem}.txt"] = "\n".join(dota)
    for name, text in (files | {"labels.json": json.dumps(coco, default=float)}).items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text, "utf-8")
    return {"coco": root / "labels.json", "yaml": root / "data.yaml", "dota": root / "labelTxt"}
