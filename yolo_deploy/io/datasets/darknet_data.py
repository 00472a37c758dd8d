"""Darknet's .data file, with its lists of images and its names."""

import re
from pathlib import Path, PurePosixPath

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.datasets.dataset import Dataset, Split
from yolo_deploy.io.datasets.paths import listed_images, locate, working_folder
from yolo_deploy.io.datasets.yolo_text import label_images
from yolo_deploy.io.files import portable
from yolo_deploy.io.text_files import read_lines, read_names, small_file


def data_has_both_splits(path: Path) -> bool:
    return {"train", "valid"} <= _settings(path).keys()


def _settings(path: Path) -> dict[str, str]:
    settings: dict[str, str] = {}
    for line in read_lines(small_file(path)):
        # "Batch #2" is a folder, and no comment.
        key, _, value = re.sub(r"(^|\s)[#;](?!\d).*", "", line).partition("=")
        if value.strip():
            settings.setdefault(key.strip().lower(), value.strip().strip("\"'"))
    return settings


def read_darknet_data(path: Path, split: Split, with_labels: bool) -> Dataset:
    settings = _settings(path)
    listing = "train" if split != "val" and "train" in settings else "valid"
    for key in (listing, "names"):
        if key not in settings:
            raise YoloDeployError(f"{path} has no {key}= line.")
    # Darknet's paths start from where it was run, which is usually the folder above this file.
    here = path.absolute().parent
    far = [here.parent, *working_folder(path)]
    names_path = PurePosixPath(portable(settings["names"]))
    starts_here = not Path(names_path).is_absolute() and (here / names_path).exists()
    # The names are kept beside this file, so their path tells what its folder used to be called.
    former_names = [names_path.parent.name]
    names = read_names(locate(settings["names"], path, [here], far, former_names))
    if settings.get("classes", str(len(names))) != str(len(names)):
        raise YoloDeployError(
            f"{path} says classes={settings['classes']} but {settings['names']} has {len(names)}."
        )
    # If the names are found from this folder, a list outside it belongs to another dataset.
    splits = [settings[key] for key in ("train", "valid") if key in settings]
    found = locate(
        settings[listing], path, [here], [] if starts_here else far, former_names, splits
    )
    images = listed_images(found, here, far, former_names)
    return label_images(path, names, {found: images}, with_labels)
