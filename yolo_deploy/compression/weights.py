"""Quantize a convolution's weights to INT8, so that their rounding errors cancel on real inputs."""

import numpy as np
import onnx_ir as ir

from yolo_deploy.core.results import Array
from yolo_deploy.graph.passes.qdq import QuantizedWeights, scale_for
from yolo_deploy.graph.topology import array_of

MAX_BIAS_STEPS = 2**29
DAMPING = 0.01  # This keeps the inverse stable if inputs are constant or images are few.


def quantize_weights(
    conv: ir.Node, input_means: Array, input_step: float, covariance: Array | None
) -> QuantizedWeights:
    """Return the integers, a scale for each filter, and the corrected bias.

    With no covariance of the inputs, each weight is simply rounded to the nearest integer.
    """
    weights, groups = array_of(conv.inputs[1]), conv.attributes.get_int("group", 1)
    # Integer kernels store the bias as int32, in units of input scale times weight scale. A filter
    # with near-zero weights needs a minimum scale, or its bias would overflow.
    min_peak = 127 * np.abs(array_of(conv.inputs[2])) / (input_step * MAX_BIAS_STEPS)
    scale = scale_for(np.maximum(np.abs(weights).max((1, 2, 3)), min_peak))
    exact = (weights / scale[:, None, None, None]).reshape(groups, len(weights) // groups, -1)
    integers = np.rint(exact) if covariance is None else _round_with_gptq(exact, covariance)
    # The remaining error shifts each output's mean, and the bias corrects that.
    means = np.repeat(input_means, weights[0, 0].size).reshape(groups, -1, 1)
    shift = ((integers - exact) @ means).ravel() * scale
    bias = (array_of(conv.inputs[2]) - shift).astype(np.float32)
    return QuantizedWeights(integers.reshape(weights.shape).astype(np.int8), scale, bias)


def _round_with_gptq(exact: Array, covariance: Array) -> Array:
    """Round one weight at a time, and pass its error on to weights with correlated inputs."""
    fan_in = exact.shape[2]
    variance = covariance.diagonal(axis1=1, axis2=2).mean(1)[:, None, None]
    damped = covariance + (DAMPING * variance + 1e-12) * np.eye(fan_in)
    cholesky = np.linalg.cholesky(np.linalg.inv(damped))
    pending = exact.astype(np.float64)
    for index in range(fan_in):
        rounded = np.clip(np.rint(pending[:, :, index]), -127, 127)
        error = (pending[:, :, index] - rounded) / cholesky[:, index, index, None]
        pending[:, :, index + 1 :] -= error[:, :, None] * cholesky[:, None, index + 1 :, index]
        pending[:, :, index] = rounded
    return pending
