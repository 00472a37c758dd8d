"""The first layer at which two stages part, by Polygraphy's signal-to-noise comparison."""

from dataclasses import dataclass

import numpy as np

from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import Precision
from yolo_deploy.core.tolerances import TOLERANCES


@dataclass(frozen=True)
class Divergence:
    layer: str
    position: int
    """Counted from 1, among the convolutions that both stages have."""
    snr: float

    def __str__(self) -> str:
        how = "has another shape or is not finite"
        if np.isfinite(self.snr):
            how = f"is off by {10 ** (-self.snr / 20):.2%} of its size"
        return f"{self.layer} (convolution {self.position}), whose result {how}"


def signal_to_noise(
    expected: dict[str, Array], found: dict[str, Array], precision: Precision
) -> dict[str, float]:
    """In decibels, for each layer that both have, in order."""
    from polygraphy.comparator import IterationResult, SnrCompareFunc
    from polygraphy.logger import G_LOGGER

    compare, ratios = SnrCompareFunc(), {}
    for name in filter(found.__contains__, expected):
        ours, theirs = expected[name], found[name].astype(np.float32)
        ratios[name] = -np.inf
        if ours.shape == theirs.shape and np.isfinite([ours, theirs]).all():
            theirs = _without_gains(ours, theirs) if precision == "int8" else theirs
            with G_LOGGER.verbosity(G_LOGGER.CRITICAL):
                results = compare(*(IterationResult({name: x}) for x in (ours, theirs)))
            ratios[name] = results[name].snr
    return ratios


def first_divergence(ratios: dict[str, float], precision: Precision) -> Divergence | None:
    for position, (name, snr) in enumerate(ratios.items(), 1):
        if snr < TOLERANCES[precision].layer_snr:
            return Divergence(name, position, snr)
    return None


def _without_gains(expected: Array, found: Array) -> Array:
    """INT8 export gives each channel a positive gain, which the layers that read it undo."""
    axes = (0, *range(2, found.ndim))
    sizes = [np.sqrt(np.square(x).mean(axes, keepdims=True)) for x in (expected, found)]
    scaled: Array = found * (sizes[0] / np.maximum(sizes[1], 1e-20))
    return scaled
