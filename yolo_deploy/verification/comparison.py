"""`verify`: compare two forms of one model on the user's images, and report why they differ."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, list_some
from yolo_deploy.core.spec import Precision, Size, Thresholds, task_of
from yolo_deploy.core.tolerances import TOLERANCES, Tolerance, coarser
from yolo_deploy.importers.options import Description, SourceOptions
from yolo_deploy.io.files import PathLike
from yolo_deploy.io.finding import find_images
from yolo_deploy.io.images.batches import read_batches
from yolo_deploy.io.images.reading import Image, read_image
from yolo_deploy.tasks.base import Comparison
from yolo_deploy.verification.diagnosis import diagnose, renamed_classes
from yolo_deploy.verification.models import ComparedModel, open_models

_FEW_RESULTS = 20
# Both models run at this fraction of the confidence threshold, so that a box which is just above
# the threshold
# in one model still finds its match just below it in the other.
_CONFIDENCE_FACTOR = 0.2


@dataclass(frozen=True)
class VerificationReport:
    """The result of `yd.verify()`.

    Attributes:
        agree: Whether the two models give the same results, within the tolerances.
        task: The name of their task.
        precision: The lower of their two precisions, which sets the tolerances.
        images: The number of images that were compared.
        unread: Why each of the other images could not be read.
        matched: The number of results that match: boxes, or images for a classifier.
        unmatched: The number of results that do not.
        mean_score_drift: The mean difference between the scores of two paired results.
        max_score_drift: The largest such difference.
        max_corner_shift: The largest difference in a corner of two paired boxes, in image pixels.
        worst_image: The path of the image with the most unmatched results.
        layers_compared: The number of convolutions whose outputs were compared on that image.
        first_diverging_layer: The name of the first of them that differs, if any does.
        causes: A sentence on each cause of a disagreement that was found.
        notes: Other remarks, which do not affect `agree`.
        first: The name of the first model, with its back end if one was chosen.
        second: The name of the second.
    """

    agree: bool
    task: str
    precision: Precision
    images: int
    unread: list[str]
    matched: int
    unmatched: int
    mean_score_drift: float
    max_score_drift: float
    max_corner_shift: float
    worst_image: str
    layers_compared: int
    first_diverging_layer: str | None
    causes: list[str]
    notes: list[str]
    first: str
    second: str

    def __bool__(self) -> bool:
        """Return whether the models agree, so that `assert yd.verify(...)` can fail."""
        return self.agree


def verify(
    first: PathLike,
    second: PathLike,
    images: PathLike | Iterable[PathLike],
    *,
    weights: PathLike | None = None,
    names: PathLike | None = None,
    size: Size | None = None,
    spec: Description | None = None,
    family: str | None = None,
    confidence: float | None = None,
    iou: float | None = None,
    backend: str | None = None,
    device: str | int | None = None,
) -> VerificationReport:
    """Compare two forms of one model on some images, and find the cause if they disagree.

    Args:
        first: An exported .onnx file, an engine, or a file or built-in name that `export` takes.
        second: Another form of the same model.
        images: An image file, a folder or a glob pattern, or several of them.
        weights: The weights of an unexported model, as for `export`.
        names: A file with an unexported model's class names.
        size: An unexported model's input size. The default is the other model's.
        spec: The description of the heads of a FILE.py:FUNCTION model.
        family: The family of a third-party ONNX file that has no metadata.
        confidence: Only boxes that score above this are compared. The default is the model's.
        iou: The IoU threshold of NMS. The default is the model's.
        backend: The back end that runs the exported .onnx file, or the second of two.
        device: "cpu", "cuda" or "cuda:N", for exported files and engines.

    Returns:
        A report, whose `agree` is the verdict. A disagreement is not an error.

    Raises:
        YoloDeployError: A model cannot be opened, the models have different tasks, a threshold
            does not apply to one of them, or no image can be read.

    Example:
        >>> report = yd.verify("yolov4-tiny.cfg", "yolov4-tiny.onnx", "photos/")
        >>> report.agree, report.causes
        (True, [])
    """
    patterns = [images] if isinstance(images, str | os.PathLike) else list(images)
    if not all(isinstance(path, str | os.PathLike) for path in (first, second, *patterns)):
        raise YoloDeployError("verify takes paths, both for its two models and for its images.")
    if not (paths := find_images(os.fspath(pattern) for pattern in patterns)):
        raise YoloDeployError("there are no images to compare the models on.")
    options = SourceOptions(weights, names, size, spec, family)
    with ExitStack() as cleanup:
        pair = (os.fspath(first), os.fspath(second))
        models = open_models(pair, options, backend, device, cleanup)
        return _compare(*models, paths, _shared_thresholds(models, confidence, iou))


@dataclass
class Matches:
    """The totals of the comparisons of several images, and the verdict on them."""

    tolerance: Tolerance
    matched: int = 0
    unmatched: int = 0
    score_drifts: list[float] = field(default_factory=list)
    corner_shifts: list[float] = field(default_factory=list)

    def add(self, comparison: Comparison) -> None:
        self.matched += comparison.matched
        self.unmatched += comparison.unmatched
        self.score_drifts += comparison.score_differences
        self.corner_shifts += comparison.corner_differences

    @property
    def agree(self) -> bool:
        bounds, total = self.tolerance, self.matched + self.unmatched
        allowed = max((1 - bounds.share) * total, bounds.near_ties if self.matched >= 3 else 0)
        # A small bias in every score would pass the per-result tolerance, so the mean difference
        # has a tighter bound.
        is_biased = total >= 10 and np.mean(self.score_drifts or 0) > bounds.score / 3
        return self.matched > 0 and self.unmatched <= allowed and not is_biased


def _shared_thresholds(
    models: Sequence[ComparedModel], confidence: float | None, iou: float | None
) -> Thresholds:
    """Return the first model's thresholds, or an engine's fixed ones, with the caller's changes."""
    reference = next((model for model in models if model.runner.fixed_thresholds), models[0])
    thresholds = reference.spec.thresholds.override(confidence, iou, None)
    for model in models:
        # The caller's thresholds must suit both models. The other model's defaults need not.
        model.runner.check_thresholds(model.applicable(thresholds).override(confidence, iou, None))
    return thresholds


def _compare(
    first: ComparedModel, second: ComparedModel, paths: Sequence[Path], thresholds: Thresholds
) -> VerificationReport:
    precision = coarser(first.spec.precision, second.spec.precision)
    matches = Matches(TOLERANCES[precision])
    mismatches, unread = list[tuple[Path, int]](), list[str]()
    with progress.step("comparing the results", len(paths)) as advance:
        for batch in read_batches(paths, 1):
            for path, image in zip(batch.paths, batch.images, strict=True):
                comparison = _compare_image(first, second, image, thresholds, matches.tolerance)
                matches.add(comparison)
                mismatches.append((path, comparison.unmatched))
            unread += map(str, batch.errors)
            advance(1)
    if not mismatches:
        raise YoloDeployError(unread[0])
    worst, _ = max(mismatches, key=lambda pair: pair[1])
    with progress.step("comparing the layers", None):
        diagnosis = diagnose(
            first, second, read_image(worst), thresholds, matches.agree, matches.unmatched > 0
        )
    notes, total = diagnosis.notes, matches.matched + matches.unmatched
    if not total:
        notes.append(
            "Neither found a box. Give images that show its classes, or a lower `confidence=`."
        )
    elif matches.unmatched and total < _FEW_RESULTS and not diagnosis.causes:
        notes.append("So few results are weak evidence either way. Give more images.")
    if renamed := renamed_classes(first.spec, second.spec):
        notes.append(f"These classes have other names: {list_some(renamed, 4)}.")
    return VerificationReport(
        agree=matches.agree and not diagnosis.causes,
        task=first.spec.task,
        precision=precision,
        images=len(mismatches),
        unread=unread,
        matched=matches.matched,
        unmatched=matches.unmatched,
        mean_score_drift=float(np.mean(matches.score_drifts or 0)),
        max_score_drift=max(matches.score_drifts, default=0),
        max_corner_shift=max(matches.corner_shifts, default=0),
        worst_image=str(worst),
        layers_compared=diagnosis.layers_compared,
        first_diverging_layer=diagnosis.diverging_layer,
        causes=diagnosis.causes,
        notes=notes,
        first=first.name,
        second=second.name,
    )


def _compare_image(
    first: ComparedModel,
    second: ComparedModel,
    image: Image,
    thresholds: Thresholds,
    tolerance: Tolerance,
) -> Comparison:
    lowered = replace(thresholds, confidence=_CONFIDENCE_FACTOR * thresholds.confidence)
    task, results = task_of(first.spec), []
    for model in (first, second):
        applied = thresholds if model.runner.fixed_thresholds else lowered
        results.append(task.result(model.infer(image, applied), image, model.spec, applied))
    fixed = (first.runner.fixed_thresholds, second.runner.fixed_thresholds)
    return task.compare(results[0], results[1], tolerance, thresholds.confidence, fixed)
