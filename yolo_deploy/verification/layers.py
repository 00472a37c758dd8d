"""Find the first layer at which two runs of a network diverge, with Polygraphy's comparator."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import Precision
from yolo_deploy.core.tolerances import TOLERANCES


@dataclass(frozen=True)
class Divergence:
    """A layer whose output differs between two runs by more than their precision allows."""

    layer: str
    position: int
    """Its number among the convolutions that both networks have, counted from 1."""
    snr: float
    """The signal-to-noise ratio in decibels. It is not finite if they could not be compared."""

    def __str__(self) -> str:
        how = "has another shape or is not finite"
        if np.isfinite(self.snr):
            how = f"is off by {10 ** (-self.snr / 20):.2%} of its size"
        return f"{self.layer} (convolution {self.position}), whose result {how}"


def first_divergence(
    expected: Mapping[str, Array], found: Mapping[str, Array], precision: Precision
) -> Divergence | None:
    """Compare the layers that both runs have, in order, and return the first that diverges."""
    from polygraphy.comparator import IterationResult, SnrCompareFunc

    if not (names := [name for name in expected if name in found]):
        return None
    compare = SnrCompareFunc(TOLERANCES[precision].layer_snr, fail_fast=True)
    with _quiet_polygraphy(), np.errstate(all="ignore"):  # A faulty layer may overflow.
        if precision == "int8":
            found = {name: _match_channel_scales(expected[name], found[name]) for name in names}
        runs = (IterationResult({name: run[name] for name in names}) for run in (expected, found))
        results = compare(*runs)
    name, last = results.popitem()
    # For outputs of different shapes, Polygraphy gives a bare False.
    return None if last else Divergence(name, names.index(name) + 1, getattr(last, "snr", -np.inf))


@contextmanager
def _quiet_polygraphy() -> Iterator[None]:
    """Stop Polygraphy from logging, and from auto-installing packages even if configured to."""
    from polygraphy import config
    from polygraphy.logger import G_LOGGER

    auto_install, config.AUTOINSTALL_DEPS = config.AUTOINSTALL_DEPS, False
    try:
        with G_LOGGER.verbosity(G_LOGGER.CRITICAL):
            yield
    finally:
        config.AUTOINSTALL_DEPS = auto_install


def _match_channel_scales(expected: Array, found: Array) -> Array:
    """Rescale each channel of `found` to the magnitude that it has in `expected`.

    INT8 export scales each channel by a positive factor, which the next layers divide out again.
    """
    if expected.shape != found.shape:
        return found
    found, axes = found.astype(np.float32), (0, *range(2, found.ndim))
    rms = [np.sqrt(np.square(x).mean(axes, keepdims=True)) for x in (expected, found)]
    scaled: Array = found * (rms[0] / np.maximum(rms[1], 1e-20))
    return scaled
