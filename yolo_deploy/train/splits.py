"""The images to train on, those to score on, and the classes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolo_deploy.datasets import Dataset, both_splits, dataset_for
from yolo_deploy.datasets.classes import match_classes, match_names
from yolo_deploy.datasets.dataset import Sample
from yolo_deploy.errors import YoloDeployError, some_of, suggestion
from yolo_deploy.progress import Reporter
from yolo_deploy.spec import Task, index_labels
from yolo_deploy.train.job import Job

HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 1000


def load_splits(job: Job, task: Task, reporter: Reporter) -> tuple[Dataset, Dataset]:
    first, second = both_splits(task, job.data) or (job.data, None)
    train = dataset_for(task, first, "train")
    if not (second := job.val or second):
        kept, held_out = hold_out(train.samples, job.data, reporter)
        return replace(train, samples=kept), replace(train, samples=held_out)
    val = dataset_for(task, second, "val")
    trained_on = {sample.path.resolve() for sample in train.samples}
    if shared := sum(sample.path.resolve() in trained_on for sample in val.samples):
        reporter.note(f"{shared} validation images are also trained on, which flatters the score.")
    return train, val


def hold_out(
    samples: Sequence[Sample], source: Path, reporter: Reporter
) -> tuple[tuple[Sample, ...], tuple[Sample, ...]]:
    """The same whatever the seed, so that runs can be compared."""
    if not (count := min(int(len(samples) * HELD_OUT_SHARE), MOST_HELD_OUT)):
        raise YoloDeployError(
            f"{source} has {len(samples)} images, too few to score on some of them. Give --val."
        )
    reporter.note(f"With no --val, {count} of the {len(samples)} images are held out for scoring.")
    order = np.random.default_rng(0).permutation(len(samples))
    held_out, kept = (tuple(samples[i] for i in sorted(part)) for part in np.split(order, [count]))
    return kept, held_out


def named(dataset: Dataset, names: tuple[str, ...]) -> Dataset:
    """A dataset that has numbers for classes takes the user's names."""
    has_numbers = dataset.classes == index_labels(len(names))
    return replace(dataset, classes=names) if has_numbers else dataset


def in_classes(val: Dataset, labels: tuple[str, ...], task: Task) -> Dataset:
    """With the model's classes for its own, and without the objects of any other."""
    by_name = {} if val.classes == labels else match_names(labels, val)
    own = {theirs: ours for ours, theirs in (by_name or match_classes(labels, val)).items()}
    samples = [
        replace(
            s,
            objects=[replace(t, class_id=own[t.class_id]) for t in s.objects if t.class_id in own],
        )
        for s in val.samples
    ]
    if not any(sample.objects for sample in samples):
        raise YoloDeployError(f"the validation images of {val.source} have no {some_of(labels)}.")
    kept = tuple(sample for sample in samples if sample.objects or task == "detect")
    return Dataset(val.source, labels, kept)


def chosen_classes(dataset: Dataset, wanted: str | None, names: Sequence[str]) -> list[int]:
    """The dataset's classes that the model is to have, in the model's order."""
    if wanted is None:
        # Roboflow's exports start with the project's name, as a parent that has no objects.
        real = sorted({*range(len(dataset.classes))} - (dataset.parents - dataset.present_classes))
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
