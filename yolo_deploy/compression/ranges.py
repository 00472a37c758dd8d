"""Where to clip each tensor: a narrower range rounds more finely, and clips more."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir

from yolo_deploy.compression.statistics import Channels, Histogram
from yolo_deploy.core.results import Array
from yolo_deploy.graph import activations, topology
from yolo_deploy.graph.passes.integer_kernels import uint8_parameters

# Above 2, because the rare large activations that a squared error would clip are the objects.
POWER = 2.4
_SHARES = np.geomspace(1, 1 / 32, 48)

_Member = tuple[Histogram, Callable[[Array], Array], Array]
"""A tensor's histogram, the function through which it is seen, and its exact values so seen."""


def choose_ranges(
    model: ir.Model, histograms: dict[str, Histogram], channels: dict[str, Channels]
) -> tuple[dict[str, float], dict[str, tuple[float, float]]]:
    """The peaks for TensorRT and the ranges for the CPU."""
    group_of, groups = topology.scale_groups(model), defaultdict[str, list[str]](list)
    for name in histograms:
        groups[group_of(name)].append(name)
    convs = topology.convolutions(model)
    peaks: dict[str, float] = {}
    ranges: dict[str, tuple[float, float]] = {}
    for names in groups.values():
        members: list[_Member] = []
        for name in names:
            # A convolution's output matters only through its activation, which forgives negatives.
            after = activations.activation_result(convs[name]) if name in convs else None
            seen = partial(activations.activate, after) if after is not None else np.asarray
            members.append((histograms[name], seen, seen(histograms[name].values)))
        low = min(float(channels[name].low.min()) for name in names)
        high = max(float(channels[name].high.max()) for name in names)
        peaks |= dict.fromkeys(names, _symmetric(members, max(-low, high, 1e-6)))
        ranges |= dict.fromkeys(names, _one_sided(members, low, high))
    return peaks, ranges


def _error(members: list[_Member], step: float, lowest: int, highest: int) -> float:
    total = 0.0
    for histogram, seen, exact in members:
        rounded = np.clip(np.rint(histogram.values / step), lowest, highest) * step
        total += float(histogram.counts @ np.abs(seen(rounded) - exact) ** POWER)
    return total


def _symmetric(members: list[_Member], peak: float) -> float:
    return float(min(peak * _SHARES, key=lambda tried: _error(members, tried / 127, -128, 127)))


def _one_sided(members: list[_Member], low: float, high: float) -> tuple[float, float]:
    def error(low: float, high: float) -> float:
        step, zero = uint8_parameters(low, high)
        return _error(members, float(step), -int(zero), 255 - int(zero))

    lows, highs = low * _SHARES, high * _SHARES
    for _ in range(2):
        low = min(lows, key=partial(error, high=high))
        high = min(highs, key=partial(error, low))
    return float(low), float(high)
