"""The dataset that a folder holds, in the layouts that labelling tools export."""

from pathlib import Path

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.datasets.dataset import Split
from yolo_deploy.io.datasets.paths import on_disk, split_folder
from yolo_deploy.io.datasets.voc import is_voc

# Files that describe a dataset. An earlier group says more, so it wins over a later one.
_DESCRIPTIONS = (
    ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml"),
    ("obj.data",),
    ("classes.txt", "_darknet.labels"),
    ("labels/classes.txt",),
    ("_annotations.coco.json",),
)


def dataset_in(path: Path, split: Split) -> Path | None:
    """Return the file or VOC folder to read for a split, or None if a folder holds no dataset."""
    if not path.is_dir():
        return path
    if is_voc(path):
        lists = {name: path / f"ImageSets/Main/{name}.txt" for name in ("train", "val")}
        return lists[split] if all(map(Path.is_file, lists.values())) else path
    for names in _DESCRIPTIONS:
        files = [file for name in names if (file := on_disk(path / name)).is_file()]
        if len(files) > 1:
            raise YoloDeployError(
                f"{path} holds both {files[0].name} and {files[1].name}. Give the one to read."
            )
        if files:
            return files[0]
    # Roboflow exports each split as a dataset of its own.
    part = split_folder(path, split) or split_folder(path, "val")
    return dataset_in(part, split) if part else None
