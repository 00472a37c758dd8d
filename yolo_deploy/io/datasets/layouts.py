"""Find the dataset in a folder, in any of the layouts that labelling tools export."""

from pathlib import Path

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.datasets.dataset import Split
from yolo_deploy.io.datasets.dota import label_folder
from yolo_deploy.io.datasets.paths import spelling_on_disk, split_folder
from yolo_deploy.io.datasets.voc import is_voc

# These files describe a dataset. An earlier group has more detail, so it wins over a later one.
_DATASET_FILES = (
    ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml"),
    ("obj.data",),
    ("classes.txt", "_darknet.labels"),
    ("labels/classes.txt",),
    ("_annotations.coco.json",),
)


def find_dataset(path: Path, split: Split) -> Path | None:
    """Return the file or folder to read for a split, or None if a folder holds no dataset."""
    if not path.is_dir():
        return path
    if is_voc(path):
        lists = {name: path / f"ImageSets/Main/{name}.txt" for name in ("train", "val")}
        return lists[split] if all(map(Path.is_file, lists.values())) else path
    for names in _DATASET_FILES:
        files = [file for name in names if (file := spelling_on_disk(path / name)).is_file()]
        if len(files) > 1:
            raise YoloDeployError(
                f"{path} holds both {files[0].name} and {files[1].name}. Give the one to read."
            )
        if files:
            return files[0]
    if label_folder(path):
        return path
    # Roboflow exports each split as a dataset of its own.
    subfolder = split_folder(path, split) or split_folder(path, "val")
    return find_dataset(subfolder, split) if subfolder else None
