"""A classifier's data: a folder for each class, with its images."""

from pathlib import Path

from yolo_deploy.datasets.dataset import Dataset, Sample, Split
from yolo_deploy.errors import YoloDeployError
from yolo_deploy.media.finding import images_under

_SPLITS = {"train": ("train", "training"), "val": ("val", "valid", "validation", "test")}


def read_class_folders(path: Path, split: Split = "val") -> Dataset:
    """Trainers number the folders in different orders, so classes match by name alone."""
    if not path.is_dir():
        raise YoloDeployError(
            f"{path} is not a folder. A classifier needs a folder for each class, or a CSV."
        )
    folders = _folders(path)
    # train/ and val/ would otherwise pass for two classes.
    for part in (split, "val", "train"):
        if found := _split_folder(path, part):
            return read_class_folders(found)
    samples = tuple(
        Sample.of_class(image, class_id)
        for class_id, folder in enumerate(folders)
        for image in images_under(folder)
    )
    if not samples:
        raise YoloDeployError(f"{path} needs a folder for each class, with that class's images.")
    return Dataset(
        path, tuple(folder.name for folder in folders), samples, classes_are_ordered=False
    )


def has_split_folders(path: Path) -> bool:
    return all(_split_folder(path, split) for split in _SPLITS)


def _split_folder(path: Path, split: str) -> Path | None:
    return next((path / name for name in _SPLITS[split] if _folders(path / name)), None)


def _folders(path: Path) -> list[Path]:
    visible = (folder for folder in path.glob("[!.]*") if folder.name != "__MACOSX")
    return sorted(filter(Path.is_dir, visible), key=lambda folder: folder.name)
