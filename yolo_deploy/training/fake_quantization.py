"""Simulate an INT8 ONNX graph in PyTorch, so that its weights and ranges can be trained.

The names of the parameters here are keys in last.pt, so renaming one would stop old runs resuming.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn

from yolo_deploy.compression.error_estimator import RUNTIMES, Runtime
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import INPUT
from yolo_deploy.graph import activations, topology
from yolo_deploy.graph.passes.integer_kernels import uint8_parameters
from yolo_deploy.graph.passes.qdq import Calibration, QuantizedWeights, quantized_inputs, scale_for
from yolo_deploy.graph.topology import name_of
from yolo_deploy.training.onnx_operators import OPERATORS


class _FakeQuantize(torch.autograd.Function):
    """Rounds to integer levels with straight-through gradients, and learns the step size (LSQ)."""

    @staticmethod
    def forward(context: Any, x: Tensor, step: Tensor, lowest: int, highest: int) -> Tensor:
        exact = x / step
        levels = exact.round().clamp_(lowest, highest)
        is_inside = (levels - exact).abs_().le_(0.5)
        context.save_for_backward(is_inside, torch.addcmul(levels, exact, is_inside, value=-1))
        return levels.mul_(step)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Any, ...]:
        is_inside, step_gradient = context.saved_tensors
        return gradient * is_inside, (gradient * step_gradient).sum(), None, None


class _FakeQuantizedWeights(nn.Module):
    """Holds a convolution's integer levels, scales and bias as trainable parameters."""

    def __init__(self, kernel: QuantizedWeights, output_step: float) -> None:
        super().__init__()
        self.levels = nn.Parameter(torch.tensor(kernel.integers, dtype=torch.float32))
        self.log_scale = nn.Parameter(torch.tensor(kernel.scale).log())
        # The bias is in units of the output's step, so that one learning rate suits every layer.
        self.bias, self._output_step = (
            nn.Parameter(torch.tensor(kernel.bias / output_step)),
            output_step,
        )

    def forward(self) -> tuple[Tensor, Tensor]:
        levels = self.levels + (self._integers() - self.levels).detach()
        return levels * self.log_scale.exp()[:, None, None, None], self.bias * self._output_step

    def quantized(self) -> QuantizedWeights:
        integers, scale, bias = (
            tensor.contiguous().numpy(force=True)
            for tensor in (self._integers(), self.log_scale.exp(), self.bias * self._output_step)
        )
        return QuantizedWeights(integers.astype(np.int8), _nearest_scale(scale), bias)

    def _integers(self) -> Tensor:
        return self.levels.round().clamp(-127, 127)


class FakeQuantizedModel(nn.Module):
    """Runs an ONNX graph with INT8 rounding. Its parameters are the graph's calibration.

    One exported file serves both TensorRT and the CPU, which quantize activations differently. So
    half of each batch simulates TensorRT, and the other half simulates the CPU.
    """

    def __init__(self, network: ir.Model, initial: Calibration) -> None:
        super().__init__()
        self._initial, self._outputs = initial, [*map(name_of, network.graph.outputs)]
        self._nodes = [
            (node.op_type, {key: a.value for key, a in node.attributes.items()}, *_names(node))
            for node in network.graph
        ]
        self._constants = {name: index for index, name in enumerate(network.graph.initializers)}
        for index, value in enumerate(network.graph.initializers.values()):
            self.register_buffer(f"constant{index}", torch.tensor(topology.array_of(value)), False)
        self._quantized_inputs = {
            (name_of(node.outputs[0]), name_of(value))
            for node, value in quantized_inputs(network, initial.kernels)
        }
        # The CPU also quantizes the output of each INT8 layer, and both inputs of a residual sum.
        self._residual_inputs: set[tuple[str, str]] = set()
        for node in filter(topology.is_residual, network.graph):
            convs = map(activations.activated_convolution, topology.non_constant_inputs(node))
            if any(conv and name_of(conv.outputs[0]) in initial.kernels for conv in convs):
                self._residual_inputs |= {
                    (name_of(node.outputs[0]), name_of(x)) for x in node.inputs
                }
        group_of = topology.scale_groups(network)
        groups = [*dict.fromkeys(map(group_of, initial.peaks))]
        self._group_index = {name: groups.index(group_of(name)) for name in initial.peaks}
        self._kernel_index = {name: index for index, name in enumerate(initial.kernels)}
        self.kernels = nn.ModuleList(
            _FakeQuantizedWeights(kernel, initial.peaks[name] / 127)
            for name, kernel in initial.kernels.items()
        )
        # This is the logarithm of the factor by which each calibrated range is widened.
        self.log_widening = nn.Parameter(torch.zeros(len(RUNTIMES), len(groups)))

    def forward(self, images: Tensor) -> list[Tensor]:
        half = (len(images) + 1) // 2
        with torch.autocast(images.device.type, enabled=False):
            first, second = self.run(images[:half], "TensorRT"), self.run(images[-half:], "CPU")
        return [
            torch.cat([a, b[2 * half - len(images) :]]) for a, b in zip(first, second, strict=True)
        ]

    def run(self, images: Tensor, runtime: Runtime) -> list[Tensor]:
        """Return the network's outputs with one runtime's quantization."""
        range_factors = self.log_widening[RUNTIMES.index(runtime)].exp()
        values: dict[str, Any] = {
            name: self.get_buffer(f"constant{index}") for name, index in self._constants.items()
        }
        values |= {INPUT: images, "": None}
        fake_quantized: dict[str, Tensor] = {}

        def read(name: str, reader: str) -> Any:
            is_quantized_on_cpu = (
                name in self._kernel_index or (reader, name) in self._residual_inputs
            )
            if not (
                (reader, name) in self._quantized_inputs
                or (runtime == "CPU" and is_quantized_on_cpu)
            ):
                return values[name]
            if name not in fake_quantized:
                step, *limits = self._quantization_grid(name, runtime)
                fake_quantized[name] = _FakeQuantize.apply(
                    values[name], step * range_factors[self._group_index[name]], *limits
                )
            return fake_quantized[name]

        for operator, attributes, inputs, result in self._nodes:
            operands = [read(name, result) for name in inputs]
            if result in self._kernel_index:
                operands[1:] = self.kernels[self._kernel_index[result]]()
            values[result] = OPERATORS[operator](attributes, *operands)
        return [values[name] for name in self._outputs]

    def calibration(self) -> Calibration:
        """Return the weights and ranges that have been learnt, as export takes them."""
        initial, by_runtime = (
            self._initial,
            dict(zip(RUNTIMES, self.log_widening.exp().tolist(), strict=True)),
        )
        peaks, ranges = {}, {}
        for name, group in self._group_index.items():
            peaks[name] = initial.peaks[name] * by_runtime["TensorRT"][group]
            low, high = (end * by_runtime["CPU"][group] for end in initial.ranges[name])
            ranges[name] = (low, high)
        kernels: Any = self.kernels
        return Calibration(
            peaks, ranges, {n: kernels[i].quantized() for n, i in self._kernel_index.items()}
        )

    def _quantization_grid(self, name: str, runtime: Runtime) -> tuple[float, int, int]:
        """Return a tensor's calibrated step, and its lowest and highest integer level."""
        if runtime == "TensorRT":
            return float(scale_for(self._initial.peaks[name])), -128, 127
        step, zero = uint8_parameters(*self._initial.ranges[name])
        return float(step), -int(zero), 255 - int(zero)


def _names(node: ir.Node) -> tuple[list[str], str]:
    """Return the names of a node's inputs and of its output."""
    return [name_of(value) if value else "" for value in node.inputs], name_of(node.outputs[0])


def _nearest_scale(scale: Array) -> Array:
    """Return the nearest FP16 scale. `scale_for` rounds up, which would add gain in each layer."""
    return np.maximum(scale.astype(np.float16), scale_for(0.0))
