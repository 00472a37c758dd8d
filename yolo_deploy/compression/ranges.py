"""Choose where to clip each activation. A narrower range has finer steps, but clips more."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir

from yolo_deploy.compression.statistics import ChannelStatistics, Histogram
from yolo_deploy.core.results import Array
from yolo_deploy.graph import activations, topology
from yolo_deploy.graph.passes.integer_kernels import uint8_parameters

# The error's power is above 2, because a squared error would clip the rare large activations,
# which are the objects.
POWER = 2.4
# A range is searched among these fractions of the largest value that was seen.
_SHARES = np.geomspace(1, 1 / 32, 48)

_Distribution = tuple[Histogram, Callable[[Array], Array], Array]
"""A tensor's histogram, the activation function after it, and that function's value at each bin."""


def choose_ranges(
    model: ir.Model, histograms: dict[str, Histogram], channels: dict[str, ChannelStatistics]
) -> tuple[dict[str, float], dict[str, tuple[float, float]]]:
    """Return each tensor's symmetric limit for TensorRT, and its (low, high) range for the CPU."""
    group_of, groups = topology.scale_groups(model), defaultdict[str, list[str]](list)
    for name in histograms:
        groups[group_of(name)].append(name)
    convs = topology.convolutions(model)
    peaks: dict[str, float] = {}
    ranges: dict[str, tuple[float, float]] = {}
    for names in groups.values():
        distributions: list[_Distribution] = []
        for name in names:
            # A convolution's error is measured after its activation, which shrinks the error of
            # clipping negative values.
            activation_output = (
                activations.activation_result(convs[name]) if name in convs else None
            )
            activation = (
                partial(activations.activate, activation_output)
                if activation_output is not None
                else np.asarray
            )
            distributions.append(
                (histograms[name], activation, activation(histograms[name].values))
            )
        low = min(float(channels[name].low.min()) for name in names)
        high = max(float(channels[name].high.max()) for name in names)
        peaks |= dict.fromkeys(names, _symmetric_peak(distributions, max(-low, high, 1e-6)))
        ranges |= dict.fromkeys(names, _asymmetric_range(distributions, low, high))
    return peaks, ranges


def _quantization_error(
    distributions: list[_Distribution], step: float, lowest: int, highest: int
) -> float:
    total = 0.0
    for histogram, activation, exact in distributions:
        quantized = np.clip(np.rint(histogram.values / step), lowest, highest) * step
        total += float(histogram.counts @ np.abs(activation(quantized) - exact) ** POWER)
    return total


def _symmetric_peak(distributions: list[_Distribution], peak: float) -> float:
    return float(
        min(
            peak * _SHARES,
            key=lambda candidate: _quantization_error(distributions, candidate / 127, -128, 127),
        )
    )


def _asymmetric_range(
    distributions: list[_Distribution], low: float, high: float
) -> tuple[float, float]:
    def error(low: float, high: float) -> float:
        step, zero = uint8_parameters(low, high)
        return _quantization_error(distributions, float(step), -int(zero), 255 - int(zero))

    lows, highs = low * _SHARES, high * _SHARES
    for _ in range(2):
        low = min(lows, key=partial(error, high=high))
        high = min(highs, key=partial(error, low))
    return float(low), float(high)
