"""Write small datasets in every supported format, and a network that scores 100 AP on some."""

import json
import struct
from dataclasses import replace
from pathlib import Path
from xml.sax.saxutils import escape

import cv2
import numpy as np

from yolo_deploy.core.spec import ModelSpec, index_labels
from yolo_deploy.io.images.synthetic import generated_scene

CELL = 8


def write_scenes(folder, count, width=120, height=80):
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = [Path(folder, f"scene {seed}.png") for seed in range(count)]
    for seed, path in enumerate(paths):
        cv2.imwrite(str(path), generated_scene(width, height, seed))
    return paths


def write_every_format(root, images, boxes, names):
    """Write the labels of the images in root/images, and return each format's path.

    `boxes` has a list for each image, with rows of a class and xyxy corners.
    """
    for folder in ("labels", "Annotations"):
        (root / folder).mkdir()
    coco = {"images": [], "annotations": []}
    coco["categories"] = [{"id": 7 * i + 1, "name": name} for i, name in enumerate(names)]
    for index, (image, rows) in enumerate(zip(images, boxes, strict=True)):
        height, width = cv2.imread(str(image)).shape[:2]
        coco["images"].append({"id": index, "file_name": image.name})
        lines, objects = [], []
        for class_id, x1, y1, x2, y2 in rows:
            w, h = x2 - x1, y2 - y1
            entry = {"image_id": index, "category_id": 7 * class_id + 1, "bbox": [x1, y1, w, h]}
            coco["annotations"].append(
                {"id": len(coco["annotations"]) + 1, "area": w * h, "iscrowd": 0, **entry}
            )
            fractions = ((x1 + w / 2) / width, (y1 + h / 2) / height, w / width, h / height)
            lines.append(" ".join(map(str, (class_id, *fractions))))
            corners = f"<xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
            name = escape(names[class_id])
            objects.append(f"<object><name>{name}</name><bndbox>{corners}</bndbox></object>")
        if lines:
            (root / f"labels/{image.stem}.txt").write_text("\n".join(lines))
        xml = f"<annotation>{''.join(objects)}</annotation>"
        (root / f"Annotations/{image.stem}.xml").write_text(xml, "utf-8")
    files = {
        "labels.json": json.dumps(coco),
        "data.yaml": f"val: images\nnames: {json.dumps(names)}\n",
        "obj.data": f"classes = {len(names)}\nvalid = valid.txt\nnames = obj.names\n",
        "obj.names": "\n".join(names),
        "valid.txt": "\n".join(f"images/{image.name}" for image in images),
    }
    for name, text in files.items():
        (root / name).write_text(text, "utf-8")
    return {
        "coco": root / "labels.json",
        "yaml": root / "data.yaml",
        "darknet": root / "obj.data",
        "voc": root,
    }


def label_with(detector, root, count=4):
    """Write scenes whose labels are the detector's own boxes, in every format."""
    images = write_scenes(root / "images", count)
    boxes = [
        [(c, *box) for c, box in zip(found.class_id.tolist(), found.xyxy.tolist(), strict=True)]
        for found in detector(images)
    ]
    return write_every_format(root, images, boxes, list(detector.labels))


def spec_with(names):
    """Return a ModelSpec with these class names, or with unnamed classes if `names` is a count."""
    spec = ModelSpec("model", 32, 32, (), ())
    if isinstance(names, int):
        return replace(spec, labels=index_labels(names))
    return spec.with_names(names)


def write_exact_model(folder, classes=1, side=32):
    """Write a network that boxes each white cell of an image exactly, as its first class."""
    filters = 5 + classes
    (cfg := Path(folder, "exact.cfg")).write_text(
        f"[net]\nwidth={side}\nheight={side}\nchannels=3\n"
        f"[convolutional]\nfilters={filters}\nsize={CELL}\nstride={CELL}\nactivation=linear\n"
        f"[yolo]\nmask=0\nanchors={CELL},{CELL}\nclasses={classes}\nnum=1\n"
    )
    bias = np.float32([0, 0, 0, 0, -10, 10, *[-10] * (classes - 1)])
    kernel = np.zeros((filters, 3 * CELL**2), np.float32)
    kernel[4] = 20 / kernel.shape[1]
    header = struct.pack("<3iq", 0, 2, 0, 0)
    cfg.with_suffix(".weights").write_bytes(header + bias.tobytes() + kernel.tobytes())
    return cfg


def write_cells(root, classes, names, side=32):
    """Write a dataset for `write_exact_model`. `classes` has the class ids in each image."""
    (root / "images").mkdir(parents=True)
    images, boxes = [root / f"images/{index}.png" for index in range(len(classes))], []
    for path, own in zip(images, classes, strict=True):
        image = np.zeros((side, side, 3), np.uint8)
        corners = [divmod(cell, side // CELL) for cell in range(len(own))]
        corners = [(CELL * column, CELL * row) for row, column in corners]
        for x, y in corners:
            image[y : y + CELL, x : x + CELL] = 255
        cv2.imwrite(str(path), image)
        boxes.append(
            [(c, x, y, x + CELL, y + CELL) for c, (x, y) in zip(own, corners, strict=True)]
        )
    return write_every_format(root, images, boxes, names)
