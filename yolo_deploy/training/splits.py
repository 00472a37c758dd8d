"""Load the training and validation sets, and choose the classes to train."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, list_some, suggestion
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.io.datasets import Dataset, has_both_splits
from yolo_deploy.io.datasets.average_precision import COCO_MAX_DET, max_det_for, max_det_note
from yolo_deploy.io.datasets.classes import (
    classes_are_indices,
    match_classes,
    match_names,
    unmatched_classes,
)
from yolo_deploy.io.datasets.dataset import Sample
from yolo_deploy.io.datasets.summary import summarize
from yolo_deploy.tasks.base import Task
from yolo_deploy.training.options import TrainingOptions

HELD_OUT_SHARE, MAX_HELD_OUT = 0.2, 1000


def load_splits(options: TrainingOptions, task: Task) -> tuple[Dataset, Dataset]:
    """Return the training and validation sets, holding out images if there is only one set."""
    train = task.load_dataset(options.data, "train")
    progress.note(summarize(train, "Training data"))
    if not (options.val or has_both_splits(options.data, task.has_boxes)):
        kept, held_out = hold_out(train.samples, options.data)
        return replace(train, samples=kept), replace(train, samples=held_out)
    val = task.load_dataset(options.val or options.data, "val")
    progress.note(summarize(val, "Validation data"))
    note_overlap(train.samples, val.samples)
    return train, val


def note_overlap(train: Sequence[Sample], val: Sequence[Sample]) -> None:
    trained_on = {sample.path.resolve() for sample in train}
    if shared := sum(sample.path.resolve() in trained_on for sample in val):
        progress.note(f"{shared} validation images are also trained on, which inflates the score.")


def hold_out(
    samples: Sequence[Sample], source: Path
) -> tuple[tuple[Sample, ...], tuple[Sample, ...]]:
    """Return the samples to train on and those to validate on.

    The split does not depend on the run's seed, so that runs can be compared.
    """
    if not (count := min(int(len(samples) * HELD_OUT_SHARE), MAX_HELD_OUT)):
        raise YoloDeployError(
            f"{source} has {len(samples)} images, too few to score on some of them. Give `val=`."
        )
    progress.note(f"With no `val=`, {count} of the {len(samples)} images are held out to score.")
    order = np.random.default_rng(0).permutation(len(samples))
    held_out, kept = (tuple(samples[i] for i in sorted(part)) for part in np.split(order, [count]))
    return kept, held_out


def with_class_names(dataset: Dataset, names: tuple[str, ...]) -> Dataset:
    """Apply the user's class names to a dataset that has only class indices."""
    if not classes_are_indices(dataset, names):
        return dataset
    return replace(dataset, classes=names, has_names=True)


def with_model_classes(val: Dataset, train: Dataset, spec: ModelSpec) -> Dataset:
    """Return the validation set with the model's classes, and without the objects of any other."""
    # If either split has no names, both list all of the dataset's classes in the same order.
    classes = tuple(train.classes[index] for index in train.leaf_classes)
    is_comparable = val.classes_are_ordered and len(val.classes) == len(classes)
    if classes_are_indices(val, classes) or (is_comparable and not train.has_names):
        val = replace(val, classes=classes, has_names=train.has_names)
    labels = spec.labels
    by_name = val.has_names == train.has_names and val.classes != labels
    matches = (by_name and match_names(labels, val)) or match_classes(spec, val)
    if lacking := unmatched_classes(val, matches):
        progress.note(
            f"The model lacks {len(lacking)} of the validation set's labelled classes, which are "
            f"left out of its score: {list_some(lacking)}"
        )
    to_model = {val_id: model_id for model_id, val_id in matches.items()}
    samples = [
        replace(
            s,
            objects=[
                replace(a, class_id=to_model[a.class_id])
                for a in s.objects
                if a.class_id in to_model
            ],
        )
        for s in val.samples
    ]
    if not any(sample.objects for sample in samples):
        raise YoloDeployError(f"the validation images of {val.source} have no {list_some(labels)}.")
    if (max_det := max_det_for(sample.objects for sample in samples)) > COCO_MAX_DET:
        progress.note(max_det_note(max_det))
    kept = tuple(sample for sample in samples if sample.objects or val.has_boxes)
    return Dataset(val.source, labels, kept, has_names=train.has_names, has_boxes=val.has_boxes)


def select_classes(
    dataset: Dataset, wanted: Sequence[str] | None, names: Sequence[str]
) -> list[int]:
    """Return the indices of the dataset's classes that the model will have, in its order.

    `wanted` is the user's choice, or None for all. `names` are the starting model's classes.
    """
    if wanted is None:
        leaves = dataset.leaf_classes
        if dataset.classes_are_ordered:
            return leaves
        # The format has no order, so the starting model's classes come first, in its order.
        leaves.sort(
            key=lambda index: re.sub(r"\d+", lambda n: n[0].zfill(20), dataset.classes[index])
        )
        return list(dict.fromkeys([*match_names(names, dataset).values(), *leaves]))
    found = match_names(wanted, dataset)
    for name in (name for index, name in enumerate(wanted) if index not in found):
        hint = suggestion(name, dataset.classes) or f" It has {list_some(dataset.classes)}."
        raise YoloDeployError(f"{dataset.source} has no class {name!r}.{hint}")
    return list(dict.fromkeys(found.values()))
