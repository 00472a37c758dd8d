"""Load labelled images in any supported format as a Dataset."""

from contextlib import suppress
from pathlib import Path

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.datasets.class_csv import read_class_csv
from yolo_deploy.io.datasets.class_folders import has_split_folders, read_class_folders
from yolo_deploy.io.datasets.coco import read_coco
from yolo_deploy.io.datasets.darknet_data import darknet_has_both_splits, read_darknet_data
from yolo_deploy.io.datasets.dataset import BOXES, Dataset, Split, drop_duplicate_boxes
from yolo_deploy.io.datasets.dota import label_folder, read_dota
from yolo_deploy.io.datasets.layouts import find_dataset
from yolo_deploy.io.datasets.names_file import (
    is_names_file,
    names_file_has_both_splits,
    read_names_file,
)
from yolo_deploy.io.datasets.shapes import require_shapes
from yolo_deploy.io.datasets.ultralytics import is_yaml, read_data_yaml, yaml_has_both_splits
from yolo_deploy.io.datasets.voc import is_voc, read_voc
from yolo_deploy.io.datasets.yolo_line import LineFormat
from yolo_deploy.io.files import PathLike
from yolo_deploy.io.finding import images_under

__all__ = [
    "Dataset",
    "calibration_set",
    "has_both_splits",
    "load_classification_dataset",
    "load_dataset",
]


def has_both_splits(path: Path, has_boxes: bool = True) -> bool:
    """Return whether the dataset has separate training and validation images."""
    if not has_boxes:
        return has_split_folders(path)
    train, val = find_dataset(path, "train"), find_dataset(path, "val")
    if not (train and val):
        return False
    if train != val:
        return True
    if is_yaml(train):
        return yaml_has_both_splits(train)
    if is_names_file(train):
        return names_file_has_both_splits(train)
    return _has_suffix(train, ".data") and darknet_has_both_splits(train)


def load_dataset(
    path: PathLike,
    split: Split = "val",
    *,
    has_boxes: bool = True,
    with_labels: bool = True,
    iou_type: str = BOXES,
) -> Dataset:
    """Read a dataset from its file, or from the folder that holds it.

    Args:
        path: The dataset, in any format that docs/datasets.md lists.
        split: The images to take, if the dataset has both training and validation images.
        has_boxes: If false, the dataset is a classifier's, with one class for each image.
        with_labels: If false, YOLO text labels are not read, so a bad one raises no error.
        iou_type: What to read beside each box: "segm", "keypoints", "obb", or nothing for "bbox".
    """
    if not has_boxes:
        return load_classification_dataset(path, split)
    given = Path(path)
    path = find_dataset(given, split) or given
    line = LineFormat(iou_type) if with_labels else None
    if _has_suffix(path, ".json"):
        dataset = read_coco(path, iou_type)
    elif is_yaml(path):
        dataset = read_data_yaml(path, split, line)
    elif _has_suffix(path, ".data"):
        dataset = read_darknet_data(path, split, line)
    elif is_names_file(path):
        dataset = read_names_file(path, split, line)
    elif is_voc(path):
        dataset = read_voc(path)
    elif labels := label_folder(path):
        dataset = read_dota(path, [labels], LineFormat(iou_type).has_polygons)
    else:
        raise YoloDeployError(
            f"{path} {'is not a dataset' if path.exists() else 'does not exist'}. Give a COCO "
            ".json, a data.yaml, a Darknet .data, a classes.txt or _darknet.labels, a Pascal "
            "VOC folder or ImageSets list, or a folder with DOTA's labelTxt."
        )
    return require_shapes(drop_duplicate_boxes(dataset), iou_type)


def load_classification_dataset(path: PathLike, split: Split = "val") -> Dataset:
    """Read a classifier's dataset: a CSV file, or a folder with a subfolder for each class."""
    path = Path(path)
    return read_class_csv(path) if _is_csv(path) else read_class_folders(path, split)


def calibration_set(path: PathLike, split: Split = "train") -> Dataset:
    """Read a dataset, or every image in and below a plain folder, for work that needs no labels."""
    if _is_csv(path := Path(path)):
        return read_class_csv(path)
    # The labels are read only to be counted, so a bad one must not stop the work.
    with suppress(YoloDeployError):
        return load_dataset(path, split)
    dataset_file = find_dataset(path, split)
    if not path.is_dir() or (dataset_file and is_yaml(dataset_file)):
        return load_dataset(path, split, with_labels=False)
    # VOC keeps segmentation masks, which are not photographs, beside its JPEGImages.
    folder = path / "JPEGImages" if (path / "JPEGImages").is_dir() else path
    if not (images := images_under(folder)):
        raise YoloDeployError(f"{path} holds no images to calibrate with.")
    return Dataset.unlabelled(path, images)


def _is_csv(path: Path) -> bool:
    return _has_suffix(path, ".csv")


def _has_suffix(path: Path, suffix: str) -> bool:
    return path.suffix.lower() == suffix and not path.is_dir()
