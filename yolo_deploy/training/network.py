"""Build the network that is trained: the exported one, with a few layers replaced."""

from collections.abc import Collection
from typing import Any, cast

import torch
from torch import nn

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.shapes import layer_shapes, layer_strides
from yolo_deploy.importers.darknet.torch_layers import ConvolutionModule
from yolo_deploy.importers.darknet.torch_network import DarknetNetwork
from yolo_deploy.importers.darknet.weights import Weights
from yolo_deploy.training.distributed import DistributedContext
from yolo_deploy.training.layers import CpuMish, CrossBatchNorm, DropBlock, FrozenBatchNorm
from yolo_deploy.training.recipe import Recipe


def training_network(
    architecture: dn.Architecture,
    weights: Weights,
    trained: Collection[int],
    recipe: Recipe,
    context: DistributedContext,
) -> DarknetNetwork:
    """Return the network with these weights, ending in logits.

    `trained` holds the indices of the layers whose weights are not random.
    """
    _check_freeze(recipe.freeze, trained, len(weights))
    network, strides = DarknetNetwork(architecture), layer_strides(architecture)
    for index, (layer, block) in enumerate(zip(architecture.layers, network.layers, strict=True)):
        if isinstance(layer, dn.Softmax):
            network.layers[index] = nn.Flatten()
        elif isinstance(layer, dn.Dropout) and index not in network.results:
            network.layers[index] = nn.Dropout(recipe.dropout)
        elif isinstance(layer, dn.DetectionHead):
            _remove_sigmoid(network, architecture, index)
        elif isinstance(layer, dn.Convolution) and isinstance(block, ConvolutionModule):
            is_coarse = 2 * strides[index] >= max(strides)
            _replace_activation(block, layer, is_coarse, context.device)
            block.norm = block.norm and _batch_norm(block.norm, index, index in trained, recipe)
    if recipe.batch == recipe.accumulate * context.world_size:
        _check_batch_of_one(network, architecture)
    network.load_weights(weights)
    network.layers[: recipe.freeze].requires_grad_(False)
    return network.to(context.device)


def size_step(architecture: dn.Architecture) -> int:
    """Return the step by which the input's size can change, or 0 if a dense layer fixes it."""
    return 0 if architecture.has_dense_layers else max(layer_strides(architecture))


def _check_freeze(freeze: int, trained: Collection[int], layer_count: int) -> None:
    first_untrained = min({*range(layer_count + 1)} - {*trained})
    if first_untrained < min(freeze, layer_count):
        raise YoloDeployError(
            f"freeze={freeze} would freeze layers that have not been trained. "
            f"The most that it can be here is {first_untrained}."
        )


def _check_batch_of_one(network: DarknetNetwork, architecture: dn.Architecture) -> None:
    """Refuse batch norm on a 1x1 feature map, which has no variance in a single image."""
    for index, (_, shape) in enumerate(layer_shapes(architecture)):
        norm = getattr(network.layers[index], "norm", None)
        if type(norm) is nn.BatchNorm2d and shape[1:] == (1, 1):
            raise YoloDeployError(
                f"{architecture.locate(index)}: batch norm would see one value at a time. "
                "Give it a larger `batch=`."
            )


def _replace_activation(
    block: ConvolutionModule, layer: dn.Convolution, is_coarse: bool, device: torch.device
) -> None:
    """Use the faster Mish on a CPU, and add DropBlock at the two coarsest scales."""
    if layer.activation == "mish" and device.type == "cpu":
        block.activation = CpuMish()
    if block.norm and layer.size > 1 and is_coarse:
        block.activation = nn.Sequential(cast(Any, block.activation), DropBlock())


def _batch_norm(
    norm: nn.BatchNorm2d, index: int, is_trained: bool, recipe: Recipe
) -> nn.BatchNorm2d:
    if index < recipe.freeze or (recipe.batch_norm == "frozen" and is_trained):
        return FrozenBatchNorm(norm.num_features, norm.eps)
    if recipe.batch_norm == "cross":
        return CrossBatchNorm(norm.num_features, norm.eps, recipe.accumulate)
    return norm


def _remove_sigmoid(network: DarknetNetwork, architecture: dn.Architecture, head: int) -> None:
    """Remove the sigmoid before a head that takes probabilities, since the loss needs logits."""
    decoder = architecture.heads[head].decoder
    if not (decoder.is_activated and decoder.has_anchors):
        return
    if getattr(architecture.layers[head - 1], "activation", None) != "logistic":
        raise YoloDeployError(
            f"{architecture.locate(head)}: new_coords=1 needs activation=logistic in the layer "
            "before it."
        )
    network.layers[head - 1].activation = nn.Identity()
