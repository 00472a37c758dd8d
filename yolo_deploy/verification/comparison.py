"""Compare any two stages of a model on the user's images."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, some_of
from yolo_deploy.core.results import Detections
from yolo_deploy.core.spec import Precision, Thresholds
from yolo_deploy.core.tolerances import TOLERANCES, coarser
from yolo_deploy.inference.classifier import Classifier
from yolo_deploy.inference.detector import Detector
from yolo_deploy.io.images.batches import read_batches
from yolo_deploy.io.images.reading import Image, read_image
from yolo_deploy.verification import diagnosis
from yolo_deploy.verification.matching import Matches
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
    compare = _box_comparison if first.spec.heads else _class_comparison
    add = compare(first, second, thresholds, matches)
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


def _class_comparison(
    first: Stage, second: Stage, _: Thresholds, matches: Matches
) -> Callable[[Image], int]:
    a, b = Classifier(first.backend), Classifier(second.backend)
    return lambda image: matches.add_classes(a(image), b(image))


def _box_comparison(
    first: Stage, second: Stage, thresholds: Thresholds, matches: Matches
) -> Callable[[Image], int]:
    lowered = replace(thresholds, confidence=_PARTNER_SHARE * thresholds.confidence)
    detectors = [
        Detector(stage.backend, **asdict(thresholds if stage.backend.fixed_thresholds else lowered))
        for stage in (first, second)
    ]

    def run(detector: Detector, image: Image) -> tuple[Detections, float]:
        if (found := detector(image, max_det=detector.spec.most_boxes)).truncated:
            return found, float(found.confidence[-1])
        return found, thresholds.confidence if detector.backend.fixed_thresholds else 0.0

    def add(image: Image) -> int:
        (a, cut_off_a), (b, cut_off_b) = (run(detector, image) for detector in detectors)
        return matches.add_boxes(a, b, thresholds.confidence, (cut_off_a, cut_off_b))

    return add
