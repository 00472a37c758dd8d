"""Read a detection dataset from Darknet's .data file, which names its image lists and classes."""

import re
from pathlib import Path, PurePosixPath

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.io.datasets.dataset import Dataset, Split
from yolo_deploy.io.datasets.paths import cwd_if_ancestor, read_image_list, resolve_path
from yolo_deploy.io.datasets.yolo_line import LineFormat
from yolo_deploy.io.datasets.yolo_text import read_yolo_labels
from yolo_deploy.io.files import with_forward_slashes
from yolo_deploy.io.text_files import read_lines, read_names, small_text_file


def darknet_has_both_splits(path: Path) -> bool:
    return {"train", "valid"} <= _read_settings(path).keys()


def _read_settings(path: Path) -> dict[str, str]:
    settings: dict[str, str] = {}
    for line in read_lines(small_text_file(path)):
        # A # before a digit starts no comment, since "Batch #2" may be the name of a folder.
        key, _, value = re.sub(r"(^|\s)[#;](?!\d).*", "", line).partition("=")
        if value.strip():
            settings.setdefault(key.strip().lower(), value.strip().strip("\"'"))
    return settings


def read_darknet_data(path: Path, split: Split, line: LineFormat | None) -> Dataset:
    settings = _read_settings(path)
    list_key = "train" if split != "val" and "train" in settings else "valid"
    for key in (list_key, "names"):
        if key not in settings:
            raise YoloDeployError(f"{path} has no {key}= line.")
    # Darknet's paths start from where it was run, which is usually the folder above this file.
    here = path.absolute().parent
    fallback_bases = [here.parent, *cwd_if_ancestor(path)]
    names_path = PurePosixPath(with_forward_slashes(settings["names"]))
    paths_start_here = not Path(names_path).is_absolute() and (here / names_path).exists()
    # The names file is kept beside the .data file, so the path written for it shows what this
    # folder was called before any move.
    former_names = [names_path.parent.name]
    names = read_names(resolve_path(settings["names"], path, [here], fallback_bases, former_names))
    if settings.get("classes", str(len(names))) != str(len(names)):
        raise YoloDeployError(
            f"{path} says classes={settings['classes']} but {settings['names']} has {len(names)}."
        )
    # If the names file's path is relative to this folder, the image list's must be too. A list
    # that is found from another folder would belong to another dataset.
    splits = [settings[key] for key in ("train", "valid") if key in settings]
    found = resolve_path(
        settings[list_key],
        path,
        [here],
        [] if paths_start_here else fallback_bases,
        former_names,
        splits,
    )
    images = read_image_list(found, here, fallback_bases, former_names)
    return read_yolo_labels(path, names, {found: images}, line)
