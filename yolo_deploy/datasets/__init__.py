"""Labelled images in any supported format, as one Dataset type."""

from pathlib import Path

from yolo_deploy.datasets.coco import read_coco
from yolo_deploy.datasets.dataset import Dataset
from yolo_deploy.errors import YoloDeployError
from yolo_deploy.files import PathLike

__all__ = ["Dataset", "load_dataset"]

_READERS = {".json": read_coco}


def load_dataset(path: PathLike) -> Dataset:
    path = Path(path)
    if (reader := _READERS.get(path.suffix.lower())) is None:
        raise YoloDeployError(f"{path} is not a dataset. Give a COCO annotations file (.json).")
    return reader(path)
