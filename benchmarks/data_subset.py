"""Copy the part of the test data that the GPU check uses, to carry to a machine that lacks it."""

import json
import shutil
import sys
from pathlib import Path

MODEL = "yolov4-tiny"
SCORED_IMAGES = 64


def copy_subset(source: Path, target: Path) -> None:
    labels = json.loads((source / "coco-val/annotations.json").read_text())
    labels["images"] = labels["images"][:SCORED_IMAGES]
    kept = {image["id"] for image in labels["images"]}
    labels["annotations"] = [box for box in labels["annotations"] if box["image_id"] in kept]
    names = [f"models/{MODEL}.cfg", f"models/{MODEL}.weights", "reference/detections.json"]
    names += json.loads((source / "reference/detections.json").read_text())[MODEL]
    names += [f"coco-val/images/{Path(image['file_name']).name}" for image in labels["images"]]
    names += [f"coco-train/images/{path.name}" for path in (source / "coco-train/images").iterdir()]
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)
    (target / "coco-val/annotations.json").write_text(json.dumps(labels))


if __name__ == "__main__":
    copy_subset(Path(sys.argv[1]), Path(sys.argv[2]))
