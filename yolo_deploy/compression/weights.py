"""Weights as INT8, rounded so that their errors cancel on real inputs."""

import numpy as np
import onnx_ir as ir

from yolo_deploy.core.results import Array
from yolo_deploy.graph.passes.qdq import QuantizedWeights, scale_for
from yolo_deploy.graph.topology import array_of

MAX_BIAS_STEPS = 2**29
DAMPING = 0.01  # Keeps the inverse sound where inputs are constant, or the sample is small.


def round_kernel(
    conv: ir.Node, input_means: Array, input_step: float, covariance: Array | None
) -> QuantizedWeights:
    weights, groups = array_of(conv.inputs[1]), conv.attributes.get_int("group", 1)
    # Integer kernels count the bias in steps of both scales, and a dead filter's would overflow.
    least = 127 * np.abs(array_of(conv.inputs[2])) / (input_step * MAX_BIAS_STEPS)
    scale = scale_for(np.maximum(np.abs(weights).max((1, 2, 3)), least))
    exact = (weights / scale[:, None, None, None]).reshape(groups, len(weights) // groups, -1)
    integers = np.rint(exact) if covariance is None else _round_in_turn(exact, covariance)
    # What error is left shifts each output's mean, which the bias can take back.
    tap_means = np.repeat(input_means, weights[0, 0].size).reshape(groups, -1, 1)
    shift = ((integers - exact) @ tap_means).ravel() * scale
    bias = (array_of(conv.inputs[2]) - shift).astype(np.float32)
    return QuantizedWeights(integers.reshape(weights.shape).astype(np.int8), scale, bias)


def _round_in_turn(exact: Array, covariance: Array) -> Array:
    """Each weight's error goes to the weights after it whose inputs move with its own (GPTQ)."""
    taps = exact.shape[2]
    variance = covariance.diagonal(axis1=1, axis2=2).mean(1)[:, None, None]
    damped = covariance + (DAMPING * variance + 1e-12) * np.eye(taps)
    spread = np.linalg.cholesky(np.linalg.inv(damped))
    pending = exact.astype(np.float64)
    for tap in range(taps):
        rounded = np.clip(np.rint(pending[:, :, tap]), -127, 127)
        error = (pending[:, :, tap] - rounded) / spread[:, tap, tap, None]
        pending[:, :, tap + 1 :] -= error[:, :, None] * spread[:, None, tap + 1 :, tap]
        pending[:, :, tap] = rounded
    return pending
