"""A classifier's data: a folder for each class, with its images."""

from pathlib import Path

from yolo_deploy.datasets.dataset import Dataset, Sample, Truth
from yolo_deploy.errors import YoloDeployError
from yolo_deploy.media.images import images_under

_WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0)


def read_class_folders(path: Path) -> Dataset:
    """Trainers number the folders in different orders, so classes match by name alone."""
    if not path.is_dir():
        raise YoloDeployError(
            f"{path} is not a folder. A classifier needs a folder for each class."
        )
    folders = _folders(path)
    # train/ and val/ would otherwise pass for two classes.
    for split in ("val", "valid", "validation", "test"):
        if _folders(path / split):
            return read_class_folders(path / split)
    samples = tuple(
        Sample(image, [Truth(class_id, _WHOLE_IMAGE)], in_fractions=True)
        for class_id, folder in enumerate(folders)
        for image in images_under(folder)
    )
    if not samples:
        raise YoloDeployError(f"{path} needs a folder for each class, with that class's images.")
    return Dataset(
        path, tuple(folder.name for folder in folders), samples, classes_are_ordered=False
    )


def _folders(path: Path) -> list[Path]:
    visible = (folder for folder in path.glob("[!.]*") if folder.name != "__MACOSX")
    return sorted(filter(Path.is_dir, visible), key=lambda folder: folder.name)
