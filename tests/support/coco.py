"""Random COCO annotations, and the files of a dataset for them."""

import json

import cv2
import numpy as np

CATEGORY_IDS = [3, 17, 90]


def random_coco(images=30):
    """Return annotations with unsorted, gapped ids, crowds, empty images and all object sizes."""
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
