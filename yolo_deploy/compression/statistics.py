"""Gather statistics of a network's activations on the calibration images, one at a time."""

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
from yolo_deploy.graph.passes.cutting import set_graph_outputs
from yolo_deploy.graph.passes.mish import algebraic_mish
from yolo_deploy.graph.sessions import open_session
from yolo_deploy.graph.topology import name_of

BINS = 2048
PATCHES_PER_IMAGE = 256
# Layers with a larger fan-in get no covariance matrix: its size is the square of the fan-in, and
# their rounding errors average out anyway.
MAX_FAN_IN = 1200


@dataclass
class ChannelStatistics:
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
    """Return the name of every tensor that TensorRT or the CPU may have to quantize."""
    values = []
    for node in model.graph:
        if topology.is_convolution(node):
            values += [node.inputs[0], node.outputs[0]]
        elif topology.only_moves_values(node) or topology.is_residual(node):
            values += [x for x in topology.non_constant_inputs(node) if topology.is_feature_map(x)]
    return list(dict.fromkeys(map(name_of, values)))


def channel_statistics(model: ir.Model, inputs: Iterable[Array]) -> dict[str, ChannelStatistics]:
    """Return the minimum, maximum and mean of each channel of each observed tensor."""
    statistics: dict[str, ChannelStatistics] = {}
    for seen, tensors in enumerate(_activations(model, inputs), 1):
        for name, rows in tensors.items():
            if name not in statistics:
                statistics[name] = ChannelStatistics(*np.zeros((3, len(rows))))
            channels = statistics[name]
            channels.low = np.minimum(channels.low, rows.min(1))
            channels.high = np.maximum(channels.high, rows.max(1))
            channels.mean += (rows.mean(1) - channels.mean) / seen
    if not all(np.isfinite(channels.peak).all() for channels in statistics.values()):
        raise YoloDeployError("the network overflows on these images, so it cannot be calibrated.")
    return statistics


def distributions(
    model: ir.Model, inputs: Iterable[Array], channels: dict[str, ChannelStatistics]
) -> tuple[dict[str, Histogram], dict[str, Array]]:
    """Return each tensor's histogram, and the covariance of each small convolution's inputs."""
    spans = {
        name: (float(c.low.min()) * 1.001 - 1e-9, float(c.high.max()) * 1.001 + 1e-9)
        for name, c in channels.items()
    }
    counts: dict[str, Array] = {name: np.zeros(BINS) for name in spans}
    convs = {
        name: conv
        for name, conv in topology.convolutions(model).items()
        if math.prod(topology.dims_of(conv.inputs[1])) <= MAX_FAN_IN
    }
    covariances: dict[str, Any] = dict.fromkeys(convs, 0)
    random = np.random.default_rng(0)
    for tensors in _activations(model, inputs):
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
    """Return random input patches of a convolution, minus their mean, as [group, input, patch]."""
    _, height, width = topology.dims_of(conv.inputs[0])
    offsets = np.indices(topology.dims_of(conv.inputs[1])[1:]).reshape(2, -1, 1)
    dy, dx = offsets * np.reshape(conv.attributes.get_ints("dilations", (1, 1)), (2, 1, 1))
    y, x = np.divmod(random.permutation(height * width)[:PATCHES_PER_IMAGE], width)
    positions = np.minimum(y + dy, height - 1) * width + np.minimum(x + dx, width - 1)
    patches: Array = rows.take(positions, axis=1) - means.astype(np.float32)[:, None, None]
    return patches.reshape(conv.attributes.get_int("group", 1), -1, len(y))


def _activations(model: ir.Model, inputs: Iterable[Array]) -> Iterator[dict[str, Array]]:
    """Yield each image's observed tensors, as [channels, positions]."""
    names = [name for name in observed_tensors(model) if name != INPUT]
    set_graph_outputs(cut_model := model.clone(), names)
    algebraic_mish(cut_model)
    session = open_session(cut_model)
    for pixels in inputs:
        tensors = zip([INPUT, *names], [pixels, *session.run(None, {INPUT: pixels})], strict=True)
        yield {name: tensor.reshape(tensor.shape[1], -1) for name, tensor in tensors}
