"""Read a classification dataset that has one folder of images for each class."""

from pathlib import Path

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.datasets.dataset import Dataset, Sample, Split
from yolo_deploy.io.datasets.paths import split_folder
from yolo_deploy.io.finding import images_under


def read_class_folders(path: Path, split: Split = "val") -> Dataset:
    """Read the class folders in `path`, or those in its train/ or val/ folder if it has one.

    Trainers number the folders in different orders, so the classes are matched by name alone.
    """
    if not path.is_dir():
        raise YoloDeployError(
            f"{path} is not a folder. A classifier needs a folder for each class, or a CSV."
        )
    folders = _subfolders(path)
    # train/ and val/ would otherwise be mistaken for two classes.
    found = _split_folder(path, split) or _split_folder(path, "val") or _split_folder(path, "train")
    if found:
        return read_class_folders(found)
    samples = tuple(
        Sample.of_class(image, class_id)
        for class_id, folder in enumerate(folders)
        for image in images_under(folder)
    )
    if not samples:
        raise YoloDeployError(f"{path} needs a folder for each class, with that class's images.")
    classes = tuple(folder.name for folder in folders)
    return Dataset(path, classes, samples, classes_are_ordered=False, has_boxes=False)


def has_split_folders(path: Path) -> bool:
    return bool(_split_folder(path, "train") and _split_folder(path, "val"))


def _split_folder(path: Path, split: Split) -> Path | None:
    # A folder named train that holds images, and no folders, is a class.
    return folder if (folder := split_folder(path, split)) and _subfolders(folder) else None


def _subfolders(path: Path) -> list[Path]:
    visible = (folder for folder in path.glob("[!.]*") if folder.name != "__MACOSX")
    return sorted(filter(Path.is_dir, visible), key=lambda folder: folder.name)
