"""Read a dataset from Ultralytics' data.yaml. The code in its `download` key is never run."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import MAX_CLASSES, index_labels
from yolo_deploy.io.datasets.dataset import KEYPOINTS, Dataset, Split
from yolo_deploy.io.datasets.dota import label_folder, read_dota
from yolo_deploy.io.datasets.paths import (
    cwd_if_ancestor,
    only_existing_path,
    path_not_found_error,
    read_image_list,
    relocated_paths,
    resolve_path,
    spelling_on_disk,
)
from yolo_deploy.io.datasets.yolo_line import LineFormat
from yolo_deploy.io.datasets.yolo_text import read_yolo_labels
from yolo_deploy.io.files import with_forward_slashes
from yolo_deploy.io.finding import images_under
from yolo_deploy.io.yaml_files import read_yaml


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and not path.is_dir()


def yaml_has_both_splits(path: Path) -> bool:
    content = read_yaml(path)
    return bool(content.get("train") and (content.get("val") or content.get("valid")))


def read_data_yaml(path: Path, split: Split, line: LineFormat | None) -> Dataset:
    content = read_yaml(path)
    if line and "kpt_shape" in content:
        if line.iou_type != KEYPOINTS:
            raise YoloDeployError(
                f"{path} is a pose dataset (kpt_shape), so it needs a pose model."
            )
        line = replace(line, keypoint_shape=_keypoint_shape(path, content["kpt_shape"]))
    keys = ["train", "val", "valid"] if split != "val" else ["val", "valid"]
    if not (entries := next(filter(None, (_split_paths(content, key) for key in keys)), None)):
        raise YoloDeployError(f"{path} has no {keys[0]}: key that names its images.")
    all_entries = [
        e for key in ("train", "val", "valid", "test") for e in _split_paths(content, key)
    ]
    root = _find_root(path, with_forward_slashes(content.get("path") or "."), all_entries)
    splits = [entry for key in ("train", "val", "valid") for entry in _split_paths(content, key)]
    if _has_extra_parent_prefix(path, root, all_entries):
        entries, splits = ([e.removeprefix("../") for e in group] for group in (entries, splits))
    images: dict[Path, list[Path]] = {}
    fallback_bases = [path.absolute().parent, *cwd_if_ancestor(path)]
    for found in (resolve_path(entry, path, [root], splits=splits) for entry in entries):
        images[found] = (
            images_under(found) if found.is_dir() else read_image_list(found, root, fallback_bases)
        )
    # Roboflow's "YOLOv5 OBB" export has a data.yaml, but DOTA's labels.
    dota = [folder for entry in images if (folder := _dota_labels(entry))]
    if line and len(dota) == len(images):
        return read_dota(path, dota, line.has_polygons)
    dataset = read_yolo_labels(path, _class_names(path, content), images, line)
    if line and line.keypoint_shape and (sigmas := content.get("kpt_oks_sigmas")):
        dataset = replace(dataset, keypoint_sigmas=_sigmas(path, sigmas, line.keypoint_shape[0]))
    return replace(dataset, has_names=bool(content.get("names")))


def _keypoint_shape(path: Path, written: Any) -> tuple[int, int]:
    match written:
        case [str(count), "2" | "3" as values] if re.fullmatch("[1-9][0-9]{0,3}", count):
            return int(count), int(values)
    raise YoloDeployError(
        f"kpt_shape in {path} needs the number of keypoints and then 2 or 3, as in [17, 3]."
    )


def _sigmas(path: Path, written: Any, count: int) -> tuple[float, ...]:
    with suppress(TypeError, ValueError):
        sigmas = tuple(map(float, written)) if isinstance(written, list) else ()
        if len(sigmas) == count and all(0 < sigma < math.inf for sigma in sigmas):
            return sigmas
    raise YoloDeployError(
        f"kpt_oks_sigmas in {path} needs a positive number for each of the {count} keypoints."
    )


def _dota_labels(images: Path) -> Path | None:
    """Return the DOTA labels beside a folder of images, unless it has YOLO labels too."""
    has_yolo_labels = spelling_on_disk(images.parent / "labels").is_dir() or any(
        images.glob("*.txt")
    )
    is_dota = images.name.lower() == "images" and not has_yolo_labels
    return label_folder(images.parent) if is_dota else None


def _split_paths(content: dict[str, Any], key: str) -> list[str]:
    """Return the folders and list files under a key such as `train`, which may hold several."""
    value = content.get(key) or []
    return [*map(with_forward_slashes, value if isinstance(value, list) else [value])]


def _find_root(path: Path, written: str, entries: list[str]) -> Path:
    """Return the folder that all split paths are relative to. `written` is the `path:` value."""
    here, root = path.absolute().parent, PurePosixPath(written)
    relative = [entry for entry in entries if not Path(entry).is_absolute()]

    def holds_a_split(folder: Path) -> bool:
        spellings = {*relative, *(entry.removeprefix("../") for entry in relative)}
        return any(spelling_on_disk(folder / entry).exists() for entry in spellings)

    if holds_a_split(stated := spelling_on_disk(here / root)) or not relative:
        return stated if stated.is_dir() else here
    # YOLOv5's paths are relative to its repository, whose data/ folder holds the YAML files.
    bases = [
        *cwd_if_ancestor(path),
        *([here.parent] if root.parts or here.name == "data" else []),
    ]
    others = filter(holds_a_split, (base / root for base in bases))
    if found := only_existing_path(others, f"the folder that the paths of {path} start from"):
        return found
    if stated.is_dir():
        return stated
    if not (found := only_existing_path(relocated_paths(root, [here], min_parts=0), written)):
        raise path_not_found_error(written, path, here)
    return found


def _has_extra_parent_prefix(path: Path, root: Path, entries: list[str]) -> bool:
    """Return whether ../valid/images means valid/images, as it does in Roboflow's exports."""
    prefixed = [entry for entry in entries if entry.startswith("../")]
    inside = [found for entry in prefixed if (found := spelling_on_disk(root / entry[3:])).exists()]
    outside = [found for entry in prefixed if (found := spelling_on_disk(root / entry)).exists()]
    if inside and outside and {*map(Path.resolve, inside)} != {*map(Path.resolve, outside)}:
        raise YoloDeployError(
            f"the paths in {path} are ambiguous: they could lead to {inside[0].resolve()} or "
            f"{outside[0].resolve()}. Remove their ../ for the first, or write full paths."
        )
    return bool(inside)


def _class_names(path: Path, content: dict[str, Any]) -> tuple[str, ...]:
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
