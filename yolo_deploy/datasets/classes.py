"""Which class of a dataset each of a model's classes is."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from yolo_deploy.datasets.dataset import Dataset
from yolo_deploy.errors import YoloDeployError
from yolo_deploy.spec import index_labels

# Darknet's coco.names keeps Pascal VOC's words for these.
_COCO_WORDS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def match_classes(labels: Sequence[str], dataset: Dataset) -> dict[int, int]:
    """By name, for the classes that both have. A model with no names matches by order."""
    classes, unnamed = dataset.classes, index_labels(len(labels))
    in_order = {index: index for index in range(len(labels))}
    # Labels that are numbers name the classes of a dataset that has only numbers.
    if tuple(labels) == classes or (classes == unnamed and not set(labels) <= set(unnamed)):
        return in_order
    if tuple(labels) == unnamed:
        if len(labels) != len(classes) or not dataset.classes_are_ordered:
            has = len(classes) if dataset.classes_are_ordered else "only names"
            raise YoloDeployError(
                f"the model has {len(labels)} unnamed classes and {dataset.source} has {has}. "
                "Give the model --names, so that they can be matched by name."
            )
        return in_order
    if not (matches := match_names(labels, dataset)):
        raise YoloDeployError(
            f"the model's classes ({', '.join(labels[:3])}, ...) share no name with those of "
            f"{dataset.source} ({', '.join(classes[:3])}, ...). Check --names and --data."
        )
    kept = {_key(classes[index]): classes[index] for index in matches.values()}
    for index in sorted(dataset.present_classes.difference(matches.values())):
        if twin := kept.get(_key(classes[index])):
            raise YoloDeployError(
                f"{dataset.source} has objects of both {twin!r} and {classes[index]!r}, and the "
                "model has one such class. Spell them alike."
            )
    if dataset.samples and not dataset.present_classes.intersection(matches.values()):
        raise YoloDeployError(f"{dataset.source} has no objects of any class that the model has.")
    return matches


def match_names(labels: Sequence[str], dataset: Dataset) -> dict[int, int]:
    """The class that has each label's name, whatever its case and spacing, if there is one."""
    classes = dataset.classes
    by_key = defaultdict[str, list[int]](list)
    for position, name in enumerate(classes):
        by_key[_key(name)].append(position)
    matches = {}
    for index, label in enumerate(labels):
        alike = by_key[_key(label)]
        found = [i for i in alike if classes[i] == label] or alike
        # A class that has no objects, such as the parent that some tools add, is not a rival.
        if len(found) > 1:
            found = [i for i in found if i in dataset.present_classes] or found[:1]
        if len(found) > 1:
            raise YoloDeployError(f"{dataset.source} has several classes named {label!r}.")
        if found:
            matches[index] = found[0]
    return matches


def _key(name: str) -> str:
    plain = re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())
    return _COCO_WORDS.get(plain, plain)
