"""Match a model's classes to a dataset's classes, by name or by order."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import ModelSpec, index_labels
from yolo_deploy.io.datasets.dataset import Dataset

# Darknet's coco.names uses Pascal VOC's names for these classes.
_VOC_TO_COCO_NAMES = {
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
        return _match_by_order(labels, dataset)
    # A model trained on some classes of an unnamed dataset has their indices as its labels.
    are_indices = not spec.numbers_are_names and set(labels) <= set(classes)
    if classes_are_indices(dataset, labels) and not are_indices:
        return {index: index for index in range(len(labels))}
    matches = match_names(labels, dataset)
    # Ultralytics numbers the classes of a model that was trained without names.
    if not matches and labels == index_labels(len(labels)):
        return _match_by_order(labels, dataset)
    if not matches:
        raise YoloDeployError(
            f"the model's classes ({', '.join(labels[:3])}, ...) share no name with those of "
            f"{dataset.source} ({', '.join(classes[:3])}, ...). Check `names=` and `data=`."
        )
    if dataset.samples and not dataset.present_classes.intersection(matches.values()):
        raise YoloDeployError(f"{dataset.source} has no objects of any class that the model has.")
    return matches


def classes_are_indices(dataset: Dataset, names: Sequence[str]) -> bool:
    """Return whether the dataset's classes are unnamed, and only index into `names`."""
    if dataset.classes != index_labels(len(names)):
        return False
    # Tools call unnamed classes 0, 1, 2, but in a dataset of digits those are the real names.
    return not dataset.has_names or set(dataset.classes).isdisjoint(names)


def _match_by_order(labels: Sequence[str], dataset: Dataset) -> dict[int, int]:
    for classes in (range(len(dataset.classes)), dataset.leaf_classes):
        if dataset.classes_are_ordered and len(classes) == len(labels):
            return dict(enumerate(classes))
    count = len(dataset.classes) if dataset.classes_are_ordered else "only names"
    raise YoloDeployError(
        f"the model has {len(labels)} unnamed classes and {dataset.source} has {count}. "
        "Give the model `names=`, so that they can be matched by name."
    )


def match_names(labels: Sequence[str], dataset: Dataset) -> dict[int, int]:
    """Map each label to the dataset's class of that name, if it has one.

    Case and spacing are ignored only for names with no exact match, so `A` and `a` stay distinct.
    """
    labels, classes = (
        [unicodedata.normalize("NFC", name) for name in names]
        for names in (labels, dataset.classes)
    )
    by_normalized_name, model_names = defaultdict[str, list[int]](list), set(labels)
    for position, name in enumerate(classes):
        by_normalized_name[normalize_class_name(name)].append(position)
    leaves, taken_by = set(dataset.leaf_classes), dict[int, str]()
    matches = {}
    for index, label in enumerate(labels):
        similar = by_normalized_name[normalize_class_name(label)]
        similar = [i for i in similar if i in leaves] or similar
        found = [i for i in similar if classes[i] == label]
        found = found or [i for i in similar if classes[i] not in model_names]
        if len(found) > 1:
            found = [i for i in found if i in dataset.present_classes] or found[:1]
        if len(found) > 1:
            raise YoloDeployError(
                f"{dataset.source} has several classes that could be {label!r}: "
                f"{classes[found[0]]!r} and {classes[found[1]]!r}. Rename one of them."
            )
        if found:
            if (other := taken_by.setdefault(found[0], label)) != label:
                raise YoloDeployError(
                    f"the class {classes[found[0]]!r} of {dataset.source} could be {other!r} or "
                    f"{label!r}. Spell it as the model does."
                )
            matches[index] = found[0]
    return matches


def unmatched_classes(dataset: Dataset, matches: Mapping[int, int]) -> list[str]:
    """Return the classes that have objects in the dataset and that the model lacks."""
    return [dataset.classes[i] for i in sorted(dataset.present_classes - {*matches.values()})]


def normalize_class_name(name: str) -> str:
    """Return a class name without its case and spacing, and with COCO's word in place of VOC's."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    # Only separators between words are removed, so classes named -1 and - keep their names.
    plain = re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", "", plain.strip())
    return _VOC_TO_COCO_NAMES.get(plain, plain)
