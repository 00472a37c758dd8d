"""Boxes that are labelled twice. A detector finds an object once, so each copy would be a miss."""

from dataclasses import replace

from yolo_deploy.io.datasets.dataset import Dataset


def without_repeats(dataset: Dataset) -> Dataset:
    """Return the dataset with each box of an image once, and a note if any was repeated."""
    samples = tuple(replace(s, objects=[*dict.fromkeys(s.objects)]) for s in dataset.samples)
    pairs = zip(dataset.samples, samples, strict=True)
    repeats = [old.path for old, new in pairs for _ in old.objects[len(new.objects) :]]
    if not repeats:
        return dataset
    note = f"Repeated boxes count once: {len(repeats):,} are left out, as in {repeats[0].name}."
    return replace(dataset, samples=samples, notes=(*dataset.notes, note))
