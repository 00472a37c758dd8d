"""Export's own INT8 graph as a module whose parameters are its calibration."""

from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn

from yolo_deploy.compression.error_estimator import FORMS, Form
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import INPUT
from yolo_deploy.graph import activations, topology
from yolo_deploy.graph.passes.integer_kernels import uint8_parameters
from yolo_deploy.graph.passes.qdq import Calibration, QuantizedWeights, quantized_inputs, scale_for
from yolo_deploy.graph.topology import name_of
from yolo_deploy.training.operators import OPERATORS


class _Round(torch.autograd.Function):
    """Gradients pass straight through the rounding, and also reach the step (LSQ)."""

    @staticmethod
    def forward(context: Any, x: Tensor, step: Tensor, lowest: int, highest: int) -> Tensor:
        exact = x / step
        levels = exact.round().clamp_(lowest, highest)
        is_inside = (levels - exact).abs_().le_(0.5)
        context.save_for_backward(is_inside, torch.addcmul(levels, exact, is_inside, value=-1))
        return levels.mul_(step)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Any, ...]:
        is_inside, by_step = context.saved_tensors
        return gradient * is_inside, (gradient * by_step).sum(), None, None


class _Kernel(nn.Module):
    def __init__(self, kernel: QuantizedWeights, output_step: float) -> None:
        super().__init__()
        self.levels = nn.Parameter(torch.tensor(kernel.integers, dtype=torch.float32))
        self.log_scale = nn.Parameter(torch.tensor(kernel.scale).log())
        # In the output's steps, so that one learning rate suits every layer.
        self.bias, self._unit = nn.Parameter(torch.tensor(kernel.bias / output_step)), output_step

    def forward(self) -> tuple[Tensor, Tensor]:
        levels = self.levels + (self._integers() - self.levels).detach()
        return levels * self.log_scale.exp()[:, None, None, None], self.bias * self._unit

    def stored(self) -> QuantizedWeights:
        integers, scale, bias = (
            tensor.contiguous().numpy(force=True)
            for tensor in (self._integers(), self.log_scale.exp(), self.bias * self._unit)
        )
        return QuantizedWeights(integers.astype(np.int8), _nearest_scale(scale), bias)

    def _integers(self) -> Tensor:
        return self.levels.round().clamp(-127, 127)


class FakeQuantizedModel(nn.Module):
    """Half of each batch runs in TensorRT's form and half in the CPU's, since one file has both."""

    def __init__(self, network: ir.Model, start: Calibration) -> None:
        super().__init__()
        self._start, self._outputs = start, [*map(name_of, network.graph.outputs)]
        self._nodes = [
            (node.op_type, {key: a.value for key, a in node.attributes.items()}, *_names(node))
            for node in network.graph
        ]
        self._constants = {name: index for index, name in enumerate(network.graph.initializers)}
        for index, value in enumerate(network.graph.initializers.values()):
            self.register_buffer(f"constant{index}", torch.tensor(topology.array_of(value)), False)
        self._reads = {
            (name_of(node.outputs[0]), name_of(value))
            for node, value in quantized_inputs(network, start.kernels)
        }
        # The CPU also rounds what each INT8 layer writes, and both sides of a sum.
        self._summed: set[tuple[str, str]] = set()
        for node in filter(topology.is_residual, network.graph):
            convs = map(activations.activated_convolution, topology.computed_inputs(node))
            if any(conv and name_of(conv.outputs[0]) in start.kernels for conv in convs):
                self._summed |= {(name_of(node.outputs[0]), name_of(x)) for x in node.inputs}
        group_of = topology.scale_groups(network)
        groups = [*dict.fromkeys(map(group_of, start.peaks))]
        self._group = {name: groups.index(group_of(name)) for name in start.peaks}
        self._kernel = {name: index for index, name in enumerate(start.kernels)}
        self.kernels = nn.ModuleList(
            _Kernel(kernel, start.peaks[name] / 127) for name, kernel in start.kernels.items()
        )
        self.log_widening = nn.Parameter(torch.zeros(len(FORMS), len(groups)))

    def forward(self, images: Tensor) -> list[Tensor]:
        half = (len(images) + 1) // 2
        with torch.autocast(images.device.type, enabled=False):
            first, second = self.run(images[:half], "TensorRT"), self.run(images[-half:], "CPU")
        return [
            torch.cat([a, b[2 * half - len(images) :]]) for a, b in zip(first, second, strict=True)
        ]

    def run(self, images: Tensor, form: Form) -> list[Tensor]:
        widening = self.log_widening[FORMS.index(form)].exp()
        values: dict[str, Any] = {
            name: self.get_buffer(f"constant{index}") for name, index in self._constants.items()
        }
        values |= {INPUT: images, "": None}
        rounded: dict[str, Tensor] = {}

        def read(name: str, reader: str) -> Any:
            on_cpu = name in self._kernel or (reader, name) in self._summed
            if not ((reader, name) in self._reads or (form == "CPU" and on_cpu)):
                return values[name]
            if name not in rounded:
                step, *limits = self._levels(name, form)
                rounded[name] = _Round.apply(
                    values[name], step * widening[self._group[name]], *limits
                )
            return rounded[name]

        for operator, attributes, inputs, result in self._nodes:
            operands = [read(name, result) for name in inputs]
            if result in self._kernel:
                operands[1:] = self.kernels[self._kernel[result]]()
            values[result] = OPERATORS[operator](attributes, *operands)
        return [values[name] for name in self._outputs]

    def calibration(self) -> Calibration:
        start, by_form = (
            self._start,
            dict(zip(FORMS, self.log_widening.exp().tolist(), strict=True)),
        )
        peaks, ranges = {}, {}
        for name, group in self._group.items():
            peaks[name] = start.peaks[name] * by_form["TensorRT"][group]
            low, high = (end * by_form["CPU"][group] for end in start.ranges[name])
            ranges[name] = (low, high)
        kernels: Any = self.kernels
        return Calibration(peaks, ranges, {n: kernels[i].stored() for n, i in self._kernel.items()})

    def _levels(self, name: str, form: Form) -> tuple[float, int, int]:
        """The step before any widening, and the lowest and the highest level."""
        if form == "TensorRT":
            return float(scale_for(self._start.peaks[name])), -128, 127
        step, zero = uint8_parameters(*self._start.ranges[name])
        return float(step), -int(zero), 255 - int(zero)


def _names(node: ir.Node) -> tuple[list[str], str]:
    return [name_of(value) if value else "" for value in node.inputs], name_of(node.outputs[0])


def _nearest_scale(scale: Array) -> Array:
    """In FP16. `scale_for` rounds up, and would add a little gain in every layer."""
    return np.maximum(scale.astype(np.float16), scale_for(0.0))
