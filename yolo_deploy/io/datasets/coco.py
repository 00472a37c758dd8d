"""Read a dataset from COCO's JSON annotations."""

import glob
import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.datasets.coco_shapes import with_shape
from yolo_deploy.io.datasets.dataset import Annotation, Dataset, Sample
from yolo_deploy.io.datasets.paths import find_named_images
from yolo_deploy.io.files import with_forward_slashes
from yolo_deploy.io.text_files import read_text

_SECTIONS = ("images", "annotations", "categories")


def read_coco(path: Path, iou_type: str) -> Dataset:
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise YoloDeployError(f"{path} is not valid JSON: {error}.") from error
    for section in _SECTIONS:
        if not (
            isinstance(content, dict)
            and isinstance(content.get(section), list)
            and content[section]
        ):
            raise YoloDeployError(
                f"{path} lists no {section}, so it is not a COCO annotations file."
            )
    try:
        return _build_dataset(path, iou_type, *(content[section] for section in _SECTIONS))
    except KeyError as error:
        raise YoloDeployError(f"an entry in {path} has no {error} field.") from error
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise YoloDeployError(f"{path} has a field of the wrong type: {error}.") from error


def _build_dataset(
    path: Path, iou_type: str, images: Any, annotations: Any, categories: Any
) -> Dataset:
    names = _by_id(path, categories, "categories")
    class_ids = {category: index for index, category in enumerate(names)}
    images = _by_id(path, images, "images")
    files = _image_files(
        path, [with_forward_slashes(image["file_name"]) for image in images.values()]
    )
    samples = {
        image_id: Sample(file, [], _stated_size(image))
        for (image_id, image), file in zip(images.items(), files, strict=True)
    }
    for position, annotation in enumerate(annotations):
        name = f"annotation {annotation.get('id', position)} in {path}"
        for key, known in (("image_id", samples), ("category_id", class_ids)):
            if annotation[key] not in known:
                raise YoloDeployError(f"{name} has {key} {annotation[key]!r}, which is not listed.")
        try:
            left, top, width, height = box = tuple(map(float, annotation["bbox"]))
            is_valid = all(map(math.isfinite, box)) and min(width, height) >= 0
        except (TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise YoloDeployError(
                f"{name} needs a bbox of left, top, width and height, not {annotation['bbox']}."
            )
        area = float(annotation.get("area") or 0) or None
        is_crowd = bool(int(annotation.get("iscrowd") or 0))
        parsed = Annotation(
            class_ids[annotation["category_id"]], (left, top, width, height), area, is_crowd
        )
        try:
            parsed = with_shape(parsed, annotation, iou_type)
        except ValueError as error:
            raise YoloDeployError(f"{name} {error}.") from error
        sample = samples[annotation["image_id"]]
        sample.objects.append(parsed)
        if parsed.rle and sample.size != (size := (parsed.rle.width, parsed.rle.height)):
            if sample.size:
                raise YoloDeployError(
                    f"{name} has a mask of {size[0]}x{size[1]}, but its image is "
                    f"{sample.size[0]}x{sample.size[1]}. A mask's size is its height, then width."
                )
            samples[annotation["image_id"]] = replace(sample, size=size)
    classes = tuple(str(category["name"]).strip() for category in names.values())
    parent_names = {
        str(c.get("supercategory")) for c in categories if c.get("supercategory") != c["name"]
    }
    supercategories = frozenset(index for index, name in enumerate(classes) if name in parent_names)
    return Dataset(path, classes, tuple(samples.values()), supercategories=supercategories)


def _by_id(path: Path, entries: Any, what: str) -> dict[Any, Any]:
    """Return a section's entries by their id, in order of id."""
    by_id = {entry["id"]: entry for entry in sorted(entries, key=lambda entry: entry["id"])}
    if len(by_id) < len(entries):
        raise YoloDeployError(f"some {what} in {path} share an id. Give each its own.")
    return by_id


def _stated_size(image: Any) -> tuple[int, int] | None:
    width, height = (int(image.get(side) or 0) for side in ("width", "height"))
    return (width, height) if width and height else None


def _image_files(path: Path, names: list[str]) -> list[Path]:
    """Find the images beside the JSON file, or else one level up, where COCO has val2017/."""
    here, words = path.absolute().parent, path.stem.split("_")
    # CVAT's instances_my_val.json belongs to my_val/, even if there is a val/ too.
    splits = ["_".join(words[start:]) for start in range(len(words))]

    def named_for_split(base: Path) -> list[list[Path]]:
        exact = [[base / split, base / "images" / split] for split in splits]
        # DETR's tutorials pair custom_val.json with val2017/.
        return [*exact, sorted(base.glob(f"{glob.escape(words[-1])}20[0-9][0-9]"))]

    search_folders = [
        *named_for_split(here),
        [here, here / "images", here / "data"],
        *named_for_split(here.parent),
        [here.parent / "images"],
    ]
    advice = "Put the images beside that file, or in a folder named images beside it."
    return find_named_images(path, names, search_folders, advice)
