"""Detect whether a run's settings or data have changed since its last.pt was written.

A fingerprint is stored, so it is made only of plain values and fixed keys. It must never depend on
the name of a class or a field in this package, or on how one prints.
"""

import hashlib
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import reduce
from pathlib import Path
from typing import Any

from yolo_deploy.importers.darknet.cfg import parse_cfg
from yolo_deploy.importers.darknet.cfg_writer import cfg_text
from yolo_deploy.io.datasets.dataset import Sample
from yolo_deploy.training.objective import Objective
from yolo_deploy.training.samples import TrainingSample


def fingerprint(objective: Objective, qat: bool) -> dict[str, Any]:
    """Return everything that must stay the same for a resumed run to match an uninterrupted one."""
    loader, model = objective.loader, objective.checkpoint(objective.model).model
    teacher = [array for layer in model.weights for array in layer.values()] if qat else []
    # A recipe's fields are the keys of users' YAML files, so they keep their names.
    return asdict(loader.recipe) | {
        "epochs": loader.epochs,
        "seed": loader.seed,
        "qat": qat,
        "the network": cfg_text(model.architecture),
        "the classes": model.spec.labels,
        "the training data": _labels_digest(loader.samples),
        "the validation data": _labels_digest(objective.val_samples),
        "the images": _digest([s.checksum for s in (*loader.samples, *objective.val_samples)]),
        "the teacher": [zlib.crc32(array.tobytes()) for array in teacher],
    }


def changed_fingerprint_keys(
    saved: Mapping[str, Any], current: Mapping[str, Any], objective: Objective
) -> list[str]:
    """Return the keys at which a saved fingerprint differs from the current one."""
    if "--epochs" in saved:  # The checkpoint has format 1.
        saved = {key.removeprefix("--"): value for key, value in saved.items()}
        current = {**current, **_format_1_digests(objective)}
    # The saved cfg is parsed and rewritten, in case this version formats it differently.
    network = cfg_text(parse_cfg(saved["the network"], Path("last.pt")))
    saved = {**saved, "the network": network}
    return [key for key, value in saved.items() if value != current.get(key)]


def _labels_digest(samples: Sequence[TrainingSample]) -> str:
    """Hash the file names and labels. Folders are left out, so that a dataset may move."""

    def numbers(sample: Sample) -> list[list[float]]:
        rows = ((a.class_id, *a.xywh, a.area or 0, a.is_crowd) for a in sample.objects)
        return [[*map(float, row)] for row in rows]

    return _digest([(sample.source.path.name, numbers(sample.source)) for sample in samples])


def _digest(values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def _format_1_digests(objective: Objective) -> dict[str, Any]:
    """Return the data's digests as checkpoints of format 1 store them. Never change this text."""

    def as_text(sample: Sample) -> str:
        objects = ", ".join(
            f"Truth(class_id={a.class_id}, xywh={a.xywh}, area={a.area}, is_crowd={a.is_crowd})"
            for a in sample.objects
        )
        return f"({sample.path.name!a}, {sample.path.stat().st_size}, [{objects}])"

    def digest(samples: Sequence[Sample]) -> str:
        return hashlib.sha256(f"[{', '.join(map(as_text, samples))}]".encode()).hexdigest()

    train = [sample.source for sample in objective.loader.samples]
    val = [sample.source for sample in objective.val_samples]
    checksum = reduce(lambda crc, s: zlib.crc32(s.path.read_bytes(), crc), [*train, *val], 0)
    return {
        "the training data": digest(train),
        "the validation data": digest(val),
        "the images": checksum,
    }
