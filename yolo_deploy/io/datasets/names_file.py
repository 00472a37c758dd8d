"""Read a dataset of YOLO text labels that comes with only a list of class names.

Label Studio and LabelImg write classes.txt, and Roboflow's Darknet export writes _darknet.labels.
"""

from pathlib import Path

from yolo_deploy.io.datasets.dataset import Dataset, Split
from yolo_deploy.io.datasets.paths import spelling_on_disk, split_folder
from yolo_deploy.io.datasets.yolo_line import LineFormat
from yolo_deploy.io.datasets.yolo_text import read_yolo_labels
from yolo_deploy.io.finding import images_under
from yolo_deploy.io.text_files import read_names


def is_names_file(path: Path) -> bool:
    return path.name.lower() in ("classes.txt", "_darknet.labels") and not path.is_dir()


def names_file_has_both_splits(path: Path) -> bool:
    return _image_folder(path, "train") != _image_folder(path, "val")


def read_names_file(path: Path, split: Split, line: LineFormat | None) -> Dataset:
    names, folder = read_names(path), _image_folder(path, split)
    return read_yolo_labels(path, names, {folder: images_under(folder)}, line)


def _image_folder(path: Path, split: Split) -> Path:
    """Return the folder of a split's images, given the path of the names file."""
    root = path.absolute().parent
    if root.name.lower() == "labels":
        root = root.parent
    folder = images if (images := spelling_on_disk(root / "images")).is_dir() else root
    if split_folder(folder, "train") and split_folder(folder, "val"):
        return split_folder(folder, split) or folder
    return folder
