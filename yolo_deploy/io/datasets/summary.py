"""Summarize a dataset for the user, so that a wrong folder or missing labels are noticed."""

import os
from collections import defaultdict

from yolo_deploy.core.errors import list_some
from yolo_deploy.io.datasets.classes import normalize_class_name
from yolo_deploy.io.datasets.dataset import Dataset

_FOLDERS_SHOWN = 3


def summarize(dataset: Dataset, purpose: str) -> str:
    """Return a line with the dataset's folder and counts, and a line for each note about it.

    `purpose` starts the text, as in "Training data".
    """
    samples = dataset.samples
    counts = _with_noun(len(samples), "image", "images")
    if not dataset.has_boxes:
        counts += f" of {_with_noun(len(dataset.present_classes), 'class', 'classes')}"
    elif dataset.classes:
        boxes = sum(len(sample.objects) for sample in samples)
        backgrounds = sum(not sample.objects for sample in samples)
        counts += f", {_with_noun(boxes, 'box', 'boxes')}"
        counts += f" and {_with_noun(backgrounds, 'background', 'backgrounds')}"
    lines = [f"{purpose}: {counts} in {_describe_folders(dataset)}", *dataset.notes]
    spellings = defaultdict[str, list[str]](list)
    for name in sorted({dataset.classes[index] for index in dataset.present_classes}):
        spellings[normalize_class_name(name)].append(repr(name))
    if similar := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        lines.append(
            f"These classes are spelled almost alike, and stay distinct: {list_some(similar)}"
        )
    return "\n".join(lines)


def _with_noun(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def _describe_folders(dataset: Dataset) -> str:
    folders = sorted({str(f.resolve()) for f in {sample.path.parent for sample in dataset.samples}})
    if len(folders) <= _FOLDERS_SHOWN or len({os.path.splitdrive(f)[0] for f in folders}) > 1:
        return list_some(folders, _FOLDERS_SHOWN)
    return f"{len(folders):,} folders under {os.path.commonpath(folders)}"
