"""Compare any two stages of a model on the user's images."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from yolo_deploy.errors import some_of
from yolo_deploy.media.images import read_image
from yolo_deploy.progress import Reporter
from yolo_deploy.runtime.classifier import Classifier
from yolo_deploy.runtime.detector import Detector
from yolo_deploy.spec import Precision, Thresholds
from yolo_deploy.verification import diagnosis
from yolo_deploy.verification.matching import Matches
from yolo_deploy.verification.stages import Stage
from yolo_deploy.verification.tolerances import TOLERANCES, coarser


@dataclass(frozen=True)
class Verdict:
    agree: bool
    task: str
    precision: Precision
    """The coarser of the two, which sets the tolerances."""
    images: int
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
    first: Stage, second: Stage, paths: Sequence[Path], thresholds: Thresholds, reporter: Reporter
) -> Verdict:
    precision = coarser(first.spec.precision, second.spec.precision)
    matches, misses = Matches(TOLERANCES[precision]), []
    detects, limit = (
        first.spec.task == "detect",
        min(s.spec.max_detections for s in (first, second)),
    )
    runners = [
        Detector(stage.backend, **asdict(thresholds)) if detects else Classifier(stage.backend)
        for stage in (first, second)
    ]
    with reporter.task("comparing the results", len(paths)) as advance:
        for image in map(read_image, paths):
            a, b = (runner(image) for runner in runners)
            misses.append(
                matches.add_boxes(a, b, thresholds, limit) if detects else matches.add_classes(a, b)  # type: ignore[arg-type]
            )
            advance(1)
    image = read_image(worst := paths[int(np.argmax(misses))])
    with reporter.task("comparing the layers", None):
        compared, where, hints = diagnosis.compare_layers(first, second, image, precision)
        heads = diagnosis.heads_differ(first, second, image, precision)
    causes = [*diagnosis.spec_differences(first.spec, second.spec), *hints]
    # A layer may be stored another way, rescaled say, and the network still be the same.
    if where and np.isfinite(where.snr) and precision != "int8" and matches.agree and not heads:
        where = None
    causes += [f"the first layer that diverges is {where}"] if where else heads
    if not (matches.agree or causes):
        for stage in (first, second):
            causes += diagnosis.tail_faults(stage, image, thresholds)
    notes = []
    if not matches.matched + matches.unmatched:
        notes.append("Neither found a box. Give images that show its classes, or a lower --conf.")
    if renamed := diagnosis.renamed_classes(first.spec, second.spec):
        notes.append(f"These classes have other names: {some_of(renamed, 4)}.")
    return Verdict(
        agree=matches.agree and not causes and bool(matches.matched or compared),
        task=first.spec.task,
        precision=precision,
        images=len(paths),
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
