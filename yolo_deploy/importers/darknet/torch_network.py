"""Run a whole Darknet network as a PyTorch module, and move its weights in and out."""

from typing import Any

import torch
from torch import Tensor, nn

from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.shapes import layer_shapes
from yolo_deploy.importers.darknet.torch_layers import ConvolutionModule, make_module
from yolo_deploy.importers.darknet.weights import Weights


class DarknetNetwork(nn.Module):
    """Returns the tensor that enters each head, or a classifier's probabilities."""

    def __init__(self, architecture: dn.Architecture) -> None:
        super().__init__()
        layers = architecture.layers
        self.layers = nn.ModuleList(
            make_module(layer, *shapes)
            for layer, shapes in zip(layers, layer_shapes(architecture), strict=True)
        )
        self.sources: list[tuple[int, ...]] = [getattr(layer, "sources", ()) for layer in layers]
        self.results = list(architecture.heads) or [len(layers) - 1]
        self.needed_later = set(self.results).union(*self.sources)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        x = images
        kept: dict[int, Tensor] = {}
        for index, (layer, sources) in enumerate(zip(self.layers, self.sources, strict=True)):
            x = layer(x, *(kept[source] for source in sources))
            if index in self.needed_later:
                kept[index] = x
        return tuple(kept[index] for index in self.results)

    @torch.no_grad()
    def load_weights(self, weights: Weights) -> None:
        for tensors, arrays in zip(self._tensors(), weights, strict=True):
            for name, tensor in tensors.items():
                tensor.copy_(torch.from_numpy(arrays[name]))

    def darknet_weights(self) -> Weights:
        return [
            {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
            for tensors in self._tensors()
        ]

    def _tensors(self) -> list[dict[str, Any]]:
        return [getattr(layer, "arrays", dict)() for layer in self.layers]


def inference_network(architecture: dn.Architecture, weights: Weights) -> DarknetNetwork:
    """Return the network in evaluation mode, with batch norm folded into its convolutions."""
    # The meta device skips the random initialisation, which the weights would only replace.
    with torch.device("meta"):
        network = DarknetNetwork(architecture)
    network.to_empty(device="cpu").eval().load_weights(weights)
    for layer in network.layers:
        if isinstance(layer, ConvolutionModule):
            layer.fold_batch_norm()
    return network.requires_grad_(False)
