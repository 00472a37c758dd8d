"""Compare any two stages of a model on the user's images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, some_of
from yolo_deploy.core.spec import Precision, Thresholds, task_of
from yolo_deploy.core.tolerances import TOLERANCES, Tolerance, coarser
from yolo_deploy.inference.predictor import Predictor
from yolo_deploy.io.images.batches import read_batches
from yolo_deploy.io.images.reading import Image, read_image
from yolo_deploy.verification import diagnosis
from yolo_deploy.verification.stages import Stage

_FEW = 20
_GROSS_SNR = 4  # Decibels. Sound INT8 layers have dipped to 7.
_PARTNER_SHARE = 0.2  # Of the confidence: how far below it a box's partner is looked for.


@dataclass(frozen=True)
class VerificationReport:
    agree: bool
    task: str
    precision: Precision
    """The coarser of the two, which sets the tolerances."""
    images: int
    unread: list[str]
    """Why each of the other images could not be read."""
    matched: int
    unmatched: int
    mean_score_drift: float
    max_score_drift: float
    max_corner_shift: float
    """In source pixels."""
    worst_image: str
    layers_compared: int
    first_diverging_layer: str | None
    causes: list[str]
    notes: list[str]


def verify(
    first: Stage, second: Stage, paths: Sequence[Path], thresholds: Thresholds
) -> VerificationReport:
    precision = coarser(first.spec.precision, second.spec.precision)
    matches, misses, unread = Matches(TOLERANCES[precision]), list[tuple[Path, int]](), list[str]()
    add = _comparison(first, second, thresholds, matches)
    with progress.step("comparing the results", len(paths)) as advance:
        for batch in read_batches(paths, 1):
            misses += zip(batch.paths, map(add, batch.images), strict=True)
            unread += map(str, batch.errors)
            advance(1)
    if not misses:
        raise YoloDeployError(unread[0])
    image = read_image(worst := max(misses, key=lambda pair: pair[1])[0])
    with progress.step("comparing the layers", None):
        # An engine's layers take a second build, which is worth it only to find a fault.
        sound_engine = matches.agree and not (first.heads and second.heads)
        compared, where, hints = (
            (0, None, [])
            if sound_engine
            else diagnosis.compare_layers(first, second, image, precision)
        )
        heads = diagnosis.heads_differ(first, second, image, precision)
    causes = [*diagnosis.spec_differences(first.spec, second.spec), *hints]
    notes = []
    if where and precision == "int8" and matches.agree and where.snr > _GROSS_SNR:
        notes.append(f"The results agree, though INT8 is noisy at {where}.")
        where = None
    # A layer may be stored another way, rescaled say, and the network still be the same.
    if where and np.isfinite(where.snr) and precision != "int8" and matches.agree and not heads:
        where = None
    causes += [f"the first layer that diverges is {where}"] if where else heads
    if matches.unmatched and not (matches.agree or causes):
        for stage in (first, second):
            causes += diagnosis.tail_faults(stage, image, thresholds)
        if compared and not causes:
            notes.append(
                "Their specs, layers and decodes agree, so the cause is rounding: it moves scores, "
                "and changes which of two near-equal boxes NMS keeps."
            )
    if not matches.matched + matches.unmatched:
        notes.append("Neither found a box. Give images that show its classes, or a lower --conf.")
    elif matches.unmatched and matches.matched + matches.unmatched < _FEW and not causes:
        notes.append("So few results are weak evidence either way. Give more images.")
    if renamed := diagnosis.renamed_classes(first.spec, second.spec):
        notes.append(f"These classes have other names: {some_of(renamed, 4)}.")
    return VerificationReport(
        agree=matches.agree and not causes,
        task=first.spec.task,
        precision=precision,
        images=len(misses),
        unread=unread,
        matched=matches.matched,
        unmatched=matches.unmatched,
        mean_score_drift=float(np.mean(matches.score_drifts or 0)),
        max_score_drift=max(matches.score_drifts, default=0),
        max_corner_shift=max(matches.corner_shifts, default=0),
        worst_image=str(worst),
        layers_compared=compared,
        first_diverging_layer=where.layer if where else None,
        causes=causes,
        notes=notes,
    )


@dataclass
class Matches:
    """The comparisons of all the images, added up."""

    tolerance: Tolerance
    matched: int = 0
    unmatched: int = 0
    score_drifts: list[float] = field(default_factory=list)
    corner_shifts: list[float] = field(default_factory=list)

    @property
    def agree(self) -> bool:
        bounds, total = self.tolerance, self.matched + self.unmatched
        allowed = max((1 - bounds.share) * total, bounds.near_ties if self.matched >= 3 else 0)
        # Scores that all sink a little would each pass alone.
        sinking = total >= 10 and np.mean(self.score_drifts or 0) > bounds.score / 3
        return self.matched > 0 and self.unmatched <= allowed and not sinking


def _comparison(
    first: Stage, second: Stage, thresholds: Thresholds, matches: Matches
) -> Callable[[Image], int]:
    """Return a function that adds one image to `matches`, and returns its number of mismatches."""
    lowered = replace(thresholds, confidence=_PARTNER_SHARE * thresholds.confidence)
    predictors = [Predictor(stage.backend) for stage in (first, second)]
    fixed = (first.backend.fixed_thresholds, second.backend.fixed_thresholds)
    for stage in (first, second):
        stage.spec.check_thresholds(thresholds)
        if stage.backend.fixed_thresholds and thresholds != stage.spec.thresholds:
            own = stage.spec.thresholds
            raise YoloDeployError(
                f"this engine's thresholds are fixed at confidence {own.confidence} and IoU "
                f"{own.iou}. To change them, build it with `fixed_thresholds=False`."
            )

    def add(image: Image) -> int:
        (a,), (b,) = (
            predictor.predict([image], thresholds if is_fixed else lowered)
            for predictor, is_fixed in zip(predictors, fixed, strict=True)
        )
        found = task_of(first.spec).compare(a, b, matches.tolerance, thresholds.confidence, fixed)
        matches.matched += found.matched
        matches.unmatched += found.unmatched
        matches.score_drifts += found.score_differences
        matches.corner_shifts += found.corner_differences
        return found.unmatched

    return add
