"""Labelled images in any supported format, as one Dataset type."""

from pathlib import Path

from yolo_deploy.datasets.class_folders import has_split_folders, read_class_folders
from yolo_deploy.datasets.class_table import read_class_table
from yolo_deploy.datasets.coco import read_coco
from yolo_deploy.datasets.darknet_data import data_has_both_splits, read_darknet_data
from yolo_deploy.datasets.dataset import Dataset, Split
from yolo_deploy.datasets.ultralytics import read_data_yaml, yaml_has_both_splits
from yolo_deploy.datasets.voc import is_voc, read_voc
from yolo_deploy.errors import YoloDeployError
from yolo_deploy.files import PathLike
from yolo_deploy.media.finding import images_under

__all__ = ["Dataset", "both_splits", "calibration_images", "dataset_for", "load_dataset"]


def dataset_for(task: str, path: PathLike, split: Split = "val") -> Dataset:
    if task != "classify":
        return load_dataset(path, split)
    path = Path(path)
    return read_class_table(path) if _is_table(path) else read_class_folders(path, split)


def both_splits(task: str, path: Path) -> tuple[Path, Path] | None:
    """What to load for training and for validation, if the dataset sets images apart for that."""
    lists = (path / "ImageSets/Main/train.txt", path / "ImageSets/Main/val.txt")
    if task == "detect" and all(map(Path.is_file, lists)):
        return lists
    if path.is_dir():
        has_both = task == "classify" and has_split_folders(path)
    elif path.suffix.lower() == ".data":
        has_both = data_has_both_splits(path)
    else:
        has_both = path.suffix.lower() in (".yaml", ".yml") and yaml_has_both_splits(path)
    return (path, path) if has_both else None


def _is_table(path: Path) -> bool:
    return path.suffix.lower() == ".csv" and not path.is_dir()


def load_dataset(path: PathLike, split: Split = "val") -> Dataset:
    """`split` matters to the formats that describe both: data.yaml and Darknet's .data."""
    path = Path(path)
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix == ".json":
        return read_coco(path)
    if suffix in (".yaml", ".yml"):
        return read_data_yaml(path, split)
    if suffix == ".data":
        return read_darknet_data(path, split)
    if is_voc(path):
        return read_voc(path)
    raise YoloDeployError(
        f"{path} {'is not a dataset' if path.exists() else 'does not exist'}. Give a COCO .json, "
        "a data.yaml, a Darknet .data, or a Pascal VOC folder or ImageSets list."
    )


def calibration_images(path: PathLike) -> list[Path]:
    """Every image in and below a folder, or a dataset's: its training split if it has one."""
    path = Path(path)
    if not path.is_dir():
        dataset = read_class_table(path) if _is_table(path) else load_dataset(path, "calibration")
        return [sample.path for sample in dataset.samples]
    # VOC keeps segmentation masks, which are not photographs, beside its JPEGImages.
    folder = path / "JPEGImages" if (path / "JPEGImages").is_dir() else path
    if not (images := images_under(folder)):
        raise YoloDeployError(f"{path} holds no images to calibrate with.")
    return images
