"""Which class of a dataset each of a model's classes is."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import ModelSpec, index_labels
from yolo_deploy.io.datasets.dataset import Dataset

# Darknet's coco.names keeps Pascal VOC's words for these.
_COCO_WORDS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def match_classes(spec: ModelSpec, dataset: Dataset) -> dict[int, int]:
    """Map the model's classes to the dataset's: by name if both have names, or else in order."""
    labels, classes = spec.labels, dataset.classes
    if labels == classes:
        return {index: index for index in range(len(labels))}
    if not spec.has_names:
        return _in_order(labels, dataset)
    # `train --classes 2,0` on a dataset with no names labels the classes with its indices.
    are_indices = not spec.numbers_are_names and set(labels) <= set(classes)
    if classes_are_indices(dataset, labels) and not are_indices:
        return {index: index for index in range(len(labels))}
    matches = match_names(labels, dataset)
    # Ultralytics numbers the classes of a model that was trained without names.
    if not matches and labels == index_labels(len(labels)):
        return _in_order(labels, dataset)
    if not matches:
        raise YoloDeployError(
            f"the model's classes ({', '.join(labels[:3])}, ...) share no name with those of "
            f"{dataset.source} ({', '.join(classes[:3])}, ...). Check --names and --data."
        )
    if dataset.samples and not dataset.present_classes.intersection(matches.values()):
        raise YoloDeployError(f"{dataset.source} has no objects of any class that the model has.")
    return matches


def classes_are_indices(dataset: Dataset, names: Sequence[str]) -> bool:
    """Return whether the dataset's classes are only indices into `names`."""
    if dataset.classes != index_labels(len(names)):
        return False
    # Tools call classes 0, 1, 2 when they are given no names, but so do datasets of digits.
    return not dataset.has_names or set(dataset.classes).isdisjoint(names)


def _in_order(labels: Sequence[str], dataset: Dataset) -> dict[int, int]:
    for classes in (range(len(dataset.classes)), dataset.leaf_classes):
        if dataset.classes_are_ordered and len(classes) == len(labels):
            return dict(enumerate(classes))
    has = len(dataset.classes) if dataset.classes_are_ordered else "only names"
    raise YoloDeployError(
        f"the model has {len(labels)} unnamed classes and {dataset.source} has {has}. "
        "Give the model --names, so that they can be matched by name."
    )


def match_names(labels: Sequence[str], dataset: Dataset) -> dict[int, int]:
    """Map each label to the dataset's class of that name, if it has one.

    Case and spacing are ignored only for names with no exact match, so `A` and `a` stay distinct.
    """
    labels, classes = (
        [unicodedata.normalize("NFC", name) for name in names]
        for names in (labels, dataset.classes)
    )
    by_key, own_names = defaultdict[str, list[int]](list), set(labels)
    for position, name in enumerate(classes):
        by_key[loose_name(name)].append(position)
    real, taken_by = set(dataset.leaf_classes), dict[int, str]()
    matches = {}
    for index, label in enumerate(labels):
        alike = by_key[loose_name(label)]
        alike = [i for i in alike if i in real] or alike
        found = [i for i in alike if classes[i] == label]
        found = found or [i for i in alike if classes[i] not in own_names]
        if len(found) > 1:
            found = [i for i in found if i in dataset.present_classes] or found[:1]
        if len(found) > 1:
            raise YoloDeployError(
                f"{dataset.source} has several classes that could be {label!r}: "
                f"{classes[found[0]]!r} and {classes[found[1]]!r}. Rename one of them."
            )
        if found:
            if (rival := taken_by.setdefault(found[0], label)) != label:
                raise YoloDeployError(
                    f"the class {classes[found[0]]!r} of {dataset.source} could be {rival!r} or "
                    f"{label!r}. Spell it as the model does."
                )
            matches[index] = found[0]
    return matches


def unmatched_classes(dataset: Dataset, matches: Mapping[int, int]) -> list[str]:
    """Return the classes that have objects in the dataset and that the model lacks."""
    return [dataset.classes[i] for i in sorted(dataset.present_classes - {*matches.values()})]


def loose_name(name: str) -> str:
    """Return a class name without its case and spacing, and in COCO's words."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    # Only a separator between words goes: the sign of -1 and a class named - are part of a name.
    plain = re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", "", plain.strip())
    return _COCO_WORDS.get(plain, plain)
