"""Ultralytics' data.yaml. Its `download` key, which holds code, is never run."""

from pathlib import Path
from typing import Any

from yolo_deploy.datasets.dataset import Dataset, Split
from yolo_deploy.datasets.paths import listed_images, locate, working_folder
from yolo_deploy.datasets.yolo_text import label_images
from yolo_deploy.errors import YoloDeployError
from yolo_deploy.files import portable
from yolo_deploy.media.finding import images_under
from yolo_deploy.spec import MAX_CLASSES, index_labels
from yolo_deploy.yaml_files import read_yaml


def yaml_has_both_splits(path: Path) -> bool:
    content = read_yaml(path)
    return bool(content.get("train") and (content.get("val") or content.get("valid")))


def read_data_yaml(path: Path, split: Split) -> Dataset:
    content = read_yaml(path)
    if "kpt_shape" in content and split != "calibration":
        raise YoloDeployError(
            f"{path} is a pose dataset (kpt_shape), and only boxes are supported."
        )
    keys = ["train", "val", "valid"] if split != "val" else ["val", "valid"]
    entries = next((content[key] for key in keys if content.get(key)), None)
    if not entries:
        raise YoloDeployError(f"{path} has no {keys[0]}: key that names its images.")
    here, root = path.absolute().parent, portable(content.get("path") or ".")
    bases = [base / root for base in (here, *working_folder(path), here.parent)] + [here]
    images: list[Path] = []
    for entry in entries if isinstance(entries, list) else [entries]:
        found = locate(entry, bases, path)
        images += (
            images_under(found) if found.is_dir() else listed_images(found, [found.parent, *bases])
        )
    if not images:
        raise YoloDeployError(f"{entries}, which {path} names, holds no images.")
    return label_images(path, _classes(path, content), images, split)


def _classes(path: Path, content: dict[str, Any]) -> tuple[str, ...]:
    names, count = content.get("names"), str(content.get("nc") or "")
    if isinstance(names, dict):
        if set(names) != set(index_labels(len(names))):
            raise YoloDeployError(f"names in {path} must be numbered from 0 with no gaps.")
        names = [names[index] for index in index_labels(len(names))]
    if not names and count.isdecimal() and 0 < float(count) <= MAX_CLASSES:
        return index_labels(int(count))
    if not (names and isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise YoloDeployError(f"{path} needs names: with a list of its classes.")
    if count not in ("", str(len(names))):
        raise YoloDeployError(f"{path} says nc: {count} but has {len(names)} names.")
    return tuple(name.strip() for name in names)
