"""Calibrate a network: choose its INT8 activation ranges, and quantize its weights."""

from collections.abc import Collection

import onnx_ir as ir

from yolo_deploy.compression.equalization import equalize
from yolo_deploy.compression.inputs import CalibrationInputs
from yolo_deploy.compression.ranges import choose_ranges
from yolo_deploy.compression.statistics import channel_statistics, distributions
from yolo_deploy.compression.weights import quantize_weights
from yolo_deploy.core import progress
from yolo_deploy.graph.complexity import multiplications
from yolo_deploy.graph.passes.integer_kernels import uint8_parameters
from yolo_deploy.graph.passes.qdq import Calibration
from yolo_deploy.graph.topology import convolutions, last_convolutions, name_of


def quantizable_layers(model: ir.Model) -> dict[str, int]:
    """Return each convolution that can be INT8, with its number of multiplications."""
    # A head's output holds both coordinates and logits, and no 8-bit scale suits both.
    heads = last_convolutions(model.graph.outputs)
    return {name: multiplications(c) for name, c in convolutions(model).items() if c not in heads}


def calibrate(model: ir.Model, layers: Collection[str], inputs: CalibrationInputs) -> Calibration:
    """Return the ranges and the INT8 weights for these layers, from two passes over the images.

    This also equalizes the model in place, which does not change its FP32 results.
    """
    with progress.step("calibrating", 2 * len(inputs) + len(layers)) as advance:
        channels = channel_statistics(model, inputs.read(advance=advance))
        equalize(model, channels)
        histograms, covariances = distributions(model, inputs.read(advance=advance), channels)
        peaks, ranges = choose_ranges(model, histograms, channels)
        kernels = {}
        for name, conv in convolutions(model).items():
            if name in layers:
                source = name_of(conv.inputs[0])
                means, step = channels[source].mean, float(uint8_parameters(*ranges[source])[0])
                kernels[name] = quantize_weights(conv, means, step, covariances.pop(name, None))
                advance(1)
        return Calibration(peaks, ranges, kernels)
