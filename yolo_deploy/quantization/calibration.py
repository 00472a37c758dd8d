"""Two passes over the images give every scale and every rounded weight."""

from collections.abc import Collection

import onnx_ir as ir

from yolo_deploy.graph.int8 import Calibration
from yolo_deploy.graph.integer_cpu import uint8_parameters
from yolo_deploy.graph.size import multiplications
from yolo_deploy.graph.topology import convolutions, last_convolutions, name_of
from yolo_deploy.progress import Reporter
from yolo_deploy.quantization.equalization import equalize
from yolo_deploy.quantization.inputs import Inputs
from yolo_deploy.quantization.ranges import choose_ranges
from yolo_deploy.quantization.statistics import channel_statistics, distributions
from yolo_deploy.quantization.weights import round_kernel


def quantizable_layers(model: ir.Model) -> dict[str, int]:
    """Each with its multiplications."""
    # A head's output holds coordinates beside logits, and no 8-bit scale suits both.
    heads = last_convolutions(model.graph.outputs)
    return {name: multiplications(c) for name, c in convolutions(model).items() if c not in heads}


def calibrate(
    model: ir.Model, layers: Collection[str], inputs: Inputs, reporter: Reporter
) -> Calibration:
    """Also equalizes the model, which leaves its FP32 results as they were."""
    with reporter.task("calibrating", 2 * len(inputs) + len(layers)) as advance:
        channels = channel_statistics(model, inputs.read(advance=advance))
        equalize(model, channels)
        histograms, covariances = distributions(model, inputs.read(advance=advance), channels)
        peaks, ranges = choose_ranges(model, histograms, channels)
        kernels = {}
        for name, conv in convolutions(model).items():
            if name in layers:
                source = name_of(conv.inputs[0])
                means, step = channels[source].mean, float(uint8_parameters(*ranges[source])[0])
                kernels[name] = round_kernel(conv, means, step, covariances.pop(name, None))
                advance(1)
        return Calibration(peaks, ranges, kernels)
