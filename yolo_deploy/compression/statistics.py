"""What a network's tensors hold on the calibration images, gathered one image at a time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import onnx_ir as ir

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import INPUT
from yolo_deploy.graph import topology
from yolo_deploy.graph.passes.cutting import cut_at
from yolo_deploy.graph.passes.mish import algebraic_mish
from yolo_deploy.graph.sessions import open_session
from yolo_deploy.graph.topology import name_of

BINS = 2048
PATCHES = 256  # From each image, for each convolution.
MAX_TAPS = 1200  # A covariance grows with its square, and wide layers average their errors anyway.


@dataclass
class Channels:
    low: Array
    high: Array
    mean: Array

    @property
    def peak(self) -> Array:
        return np.maximum(-self.low, self.high)


@dataclass
class Histogram:
    values: Array
    counts: Array


def observed_tensors(model: ir.Model) -> list[str]:
    """Every tensor that either form of INT8 may have to round."""
    values = []
    for node in model.graph:
        if topology.is_convolution(node):
            values += [node.inputs[0], node.outputs[0]]
        elif topology.moves_values(node) or topology.is_residual(node):
            values += [x for x in topology.computed_inputs(node) if topology.is_feature_map(x)]
    return list(dict.fromkeys(map(name_of, values)))


def channel_statistics(model: ir.Model, inputs: Iterable[Array]) -> dict[str, Channels]:
    found: dict[str, Channels] = {}
    for seen, tensors in enumerate(_run(model, inputs), 1):
        for name, rows in tensors.items():
            if name not in found:
                found[name] = Channels(*np.zeros((3, len(rows))))
            channels = found[name]
            channels.low = np.minimum(channels.low, rows.min(1))
            channels.high = np.maximum(channels.high, rows.max(1))
            channels.mean += (rows.mean(1) - channels.mean) / seen
    if not all(np.isfinite(channels.peak).all() for channels in found.values()):
        raise YoloDeployError("the network overflows on these images, so it cannot be calibrated.")
    return found


def distributions(
    model: ir.Model, inputs: Iterable[Array], channels: dict[str, Channels]
) -> tuple[dict[str, Histogram], dict[str, Array]]:
    """Each tensor's histogram, and the covariance of what each smaller convolution reads."""
    spans = {
        name: (float(c.low.min()) * 1.001 - 1e-9, float(c.high.max()) * 1.001 + 1e-9)
        for name, c in channels.items()
    }
    counts: dict[str, Array] = {name: np.zeros(BINS) for name in spans}
    convs = {
        name: conv
        for name, conv in topology.convolutions(model).items()
        if math.prod(topology.sides_of(conv.inputs[1])) <= MAX_TAPS
    }
    covariances: dict[str, Any] = dict.fromkeys(convs, 0)
    random = np.random.default_rng(0)
    for tensors in _run(model, inputs):
        for name, rows in tensors.items():
            counts[name] += cv2.calcHist([rows], [0], None, [BINS], spans[name]).ravel()
        for name, conv in convs.items():
            source = name_of(conv.inputs[0])
            patches = _random_patches(conv, tensors[source], channels[source].mean, random)
            covariances[name] += patches @ patches.transpose(0, 2, 1)
    centres = (np.arange(BINS) + 0.5) / BINS
    histograms = {
        name: Histogram(low + centres * (high - low), counts[name])
        for name, (low, high) in spans.items()
    }
    return histograms, covariances


def _random_patches(conv: ir.Node, rows: Array, means: Array, random: np.random.Generator) -> Array:
    """[group, tap, patch], less the mean."""
    _, height, width = topology.sides_of(conv.inputs[0])
    taps = np.indices(topology.sides_of(conv.inputs[1])[1:]).reshape(2, -1, 1)
    dy, dx = taps * np.reshape(conv.attributes.get_ints("dilations", (1, 1)), (2, 1, 1))
    y, x = np.divmod(random.permutation(height * width)[:PATCHES], width)
    positions = np.minimum(y + dy, height - 1) * width + np.minimum(x + dx, width - 1)
    patches: Array = rows.take(positions, axis=1) - means.astype(np.float32)[:, None, None]
    return patches.reshape(conv.attributes.get_int("group", 1), -1, len(y))


def _run(model: ir.Model, inputs: Iterable[Array]) -> Iterator[dict[str, Array]]:
    """Each observed tensor as [channels, positions]."""
    names = [name for name in observed_tensors(model) if name != INPUT]
    cut_at(probe := model.clone(), names)
    algebraic_mish(probe)
    session = open_session(probe)
    for pixels in inputs:
        tensors = zip([INPUT, *names], [pixels, *session.run(None, {INPUT: pixels})], strict=True)
        yield {name: tensor.reshape(tensor.shape[1], -1) for name, tensor in tensors}
