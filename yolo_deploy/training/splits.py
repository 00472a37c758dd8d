"""The images to train on, those to score on, and the classes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, some_of, suggestion
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.io.datasets import Dataset, has_both_splits, load_dataset
from yolo_deploy.io.datasets.average_precision import COCO_MAX_DET, max_det_for, max_det_note
from yolo_deploy.io.datasets.classes import (
    classes_are_indices,
    match_classes,
    match_names,
    unmatched_classes,
)
from yolo_deploy.io.datasets.dataset import Sample
from yolo_deploy.io.datasets.summary import summarize
from yolo_deploy.training.job import Job

HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 1000


def load_splits(job: Job, has_boxes: bool) -> tuple[Dataset, Dataset]:
    train = load_dataset(job.data, "train", has_boxes=has_boxes)
    progress.note(summarize(train, "Training data"))
    if not (job.val or has_both_splits(job.data, has_boxes)):
        kept, held_out = hold_out(train.samples, job.data)
        return replace(train, samples=kept), replace(train, samples=held_out)
    val = load_dataset(job.val or job.data, "val", has_boxes=has_boxes)
    progress.note(summarize(val, "Validation data"))
    note_overlap(train.samples, val.samples)
    return train, val


def note_overlap(train: Sequence[Sample], val: Sequence[Sample]) -> None:
    trained_on = {sample.path.resolve() for sample in train}
    if shared := sum(sample.path.resolve() in trained_on for sample in val):
        progress.note(f"{shared} validation images are also trained on, which flatters the score.")


def hold_out(
    samples: Sequence[Sample], source: Path
) -> tuple[tuple[Sample, ...], tuple[Sample, ...]]:
    """The same whatever the seed, so that runs can be compared."""
    if not (count := min(int(len(samples) * HELD_OUT_SHARE), MOST_HELD_OUT)):
        raise YoloDeployError(
            f"{source} has {len(samples)} images, too few to score on some of them. Give --val."
        )
    progress.note(f"With no --val, {count} of the {len(samples)} images are held out for scoring.")
    order = np.random.default_rng(0).permutation(len(samples))
    held_out, kept = (tuple(samples[i] for i in sorted(part)) for part in np.split(order, [count]))
    return kept, held_out


def named(dataset: Dataset, names: tuple[str, ...]) -> Dataset:
    """Give a dataset whose classes are only indices the user's names for them."""
    if not classes_are_indices(dataset, names):
        return dataset
    return replace(dataset, classes=names, has_names=True)


def in_classes(val: Dataset, train: Dataset, spec: ModelSpec) -> Dataset:
    """Return the validation set with the model's classes, and without the objects of any other."""
    # With no names on one side, the two splits share their order, whatever --classes takes of it.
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
            f"left out of its score: {some_of(lacking)}"
        )
    own = {theirs: ours for ours, theirs in matches.items()}
    samples = [
        replace(
            s,
            objects=[replace(t, class_id=own[t.class_id]) for t in s.objects if t.class_id in own],
        )
        for s in val.samples
    ]
    if not any(sample.objects for sample in samples):
        raise YoloDeployError(f"the validation images of {val.source} have no {some_of(labels)}.")
    if (max_det := max_det_for(sample.objects for sample in samples)) > COCO_MAX_DET:
        progress.note(max_det_note(max_det))
    kept = tuple(sample for sample in samples if sample.objects or val.has_boxes)
    return Dataset(val.source, labels, kept, has_names=train.has_names, has_boxes=val.has_boxes)


def chosen_classes(dataset: Dataset, wanted: str | None, names: Sequence[str]) -> list[int]:
    """The dataset's classes that the model is to have, in the model's order."""
    if wanted is None:
        real = dataset.leaf_classes
        if dataset.classes_are_ordered:
            return real
        # Where the format has no order, a trained model's classes keep theirs.
        real.sort(
            key=lambda index: re.sub(r"\d+", lambda n: n[0].zfill(20), dataset.classes[index])
        )
        return list(dict.fromkeys([*match_names(names, dataset).values(), *real]))
    words = [word.strip() for word in wanted.split(",") if word.strip()] or [wanted]
    found = match_names(words, dataset)
    for word in (word for index, word in enumerate(words) if index not in found):
        hint = suggestion(word, dataset.classes) or f" It has {some_of(dataset.classes)}."
        raise YoloDeployError(f"{dataset.source} has no class {word!r}.{hint}")
    return list(dict.fromkeys(found.values()))
