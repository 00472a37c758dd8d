"""Run a PyTorch module on the CPU, and return its outputs or activations as NumPy arrays."""

from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from yolo_deploy.core.results import Array
from yolo_deploy.importers.pytorch.tracing import LayerNames


@torch.no_grad()
def run_heads(module: nn.Module, pixels: Array) -> list[Array]:
    # The pixels are copied, because a module may normalize its input in place.
    return [head.contiguous().numpy() for head in module(torch.tensor(pixels))]


def first_convolution_input(module: nn.Module, pixels: Array) -> Array | None:
    """Return what the first convolution reads, or None if the module calls no Conv2d."""
    found: list[Array] = []

    def stop(_: Any, inputs: tuple[Tensor, ...]) -> None:
        found.extend(tensor.numpy() for tensor in inputs)
        raise _StopForwardError

    convolutions = (layer for layer in module.modules() if isinstance(layer, nn.Conv2d))
    with ExitStack() as hooks, suppress(_StopForwardError), torch.no_grad():
        for layer in convolutions:
            hooks.enter_context(layer.register_forward_pre_hook(stop))
        module(torch.tensor(pixels))
    return found[0] if found else None


class _StopForwardError(Exception):
    """Ends a forward pass early."""


def run_layers(module: nn.Module, pixels: Array) -> dict[str, Array]:
    """Return each convolution's output by name, after the batch norm that export folds into it."""
    found: dict[str, Array] = {}
    name_of_output: dict[Tensor, str] = {}
    names = LayerNames()

    def after_convolution(path: str, _: Any, __: Any, result: Tensor) -> None:
        name_of_output[result] = names.next(path)
        found[name_of_output[result]] = result.numpy().copy()  # An activation may work in place.

    def after_norm(_: Any, inputs: tuple[Tensor], result: Tensor) -> None:
        if inputs[0] in name_of_output:
            found[name_of_output.pop(inputs[0])] = result.numpy().copy()

    hooks = []
    for path, layer in module.named_modules():
        if isinstance(layer, nn.Conv2d):
            hooks.append(layer.register_forward_hook(partial(after_convolution, path)))
        elif isinstance(layer, nn.BatchNorm2d | nn.SyncBatchNorm):
            hooks.append(layer.register_forward_hook(after_norm))
    try:
        run_heads(module, pixels)
    finally:
        for hook in hooks:
            hook.remove()
    return found
