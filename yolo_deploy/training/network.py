"""The network that export uses, with the changes that training needs. Its weights are the same."""

from collections.abc import Collection
from typing import Any, cast

from torch import nn

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.shapes import layer_shapes, layer_strides
from yolo_deploy.importers.darknet.torch_layers import Convolution
from yolo_deploy.importers.darknet.torch_network import DarknetNetwork
from yolo_deploy.importers.darknet.weights import Weights
from yolo_deploy.training.distributed import DistributedContext
from yolo_deploy.training.mish import CpuMish
from yolo_deploy.training.normalization import CrossBatchNorm, FrozenBatchNorm
from yolo_deploy.training.recipe import Recipe
from yolo_deploy.training.regularizers import DropBlock


def training_network(
    architecture: dn.Architecture,
    weights: Weights,
    trained: Collection[int],
    recipe: Recipe,
    processes: DistributedContext,
) -> DarknetNetwork:
    """It ends in logits. `trained` has the layers whose weights are not random."""
    network, strides = DarknetNetwork(architecture), layer_strides(architecture)
    device, shapes = processes.device, layer_shapes(architecture)
    is_alone = recipe.batch == recipe.accumulate * processes.count
    if any(index not in trained for index, _ in enumerate(weights[: recipe.freeze])):
        raise YoloDeployError(
            f"freeze={recipe.freeze} would hold layers that have not been trained. "
            f"The most that it can be here is {min({*range(len(weights) + 1)} - {*trained})}."
        )
    for index, (layer, block) in enumerate(zip(architecture.layers, network.layers, strict=True)):
        if isinstance(layer, dn.Softmax):
            network.layers[index] = nn.Flatten()
        elif isinstance(layer, dn.Dropout) and index not in network.results:
            network.layers[index] = nn.Dropout(recipe.dropout)
        elif isinstance(layer, dn.DetectionHead) and layer.kind == "new_coords":
            _without_sigmoid(network, architecture, index)
        elif isinstance(layer, dn.Convolution) and isinstance(block, Convolution):
            if layer.activation == "mish" and device.type == "cpu":
                block.activation = CpuMish()
            if not block.norm:
                continue
            block.norm = _norm(block.norm, index, index in trained, recipe)
            if is_alone and type(block.norm) is nn.BatchNorm2d and shapes[index][1][1:] == (1, 1):
                raise YoloDeployError(
                    f"{architecture.locate(index)}: batch norm would see one value at a time. "
                    "Give it a larger --batch."
                )
            if layer.size > 1 and 2 * strides[index] >= max(strides):
                block.activation = nn.Sequential(cast(Any, block.activation), DropBlock())
    network.load_weights(weights)
    network.layers[: recipe.freeze].requires_grad_(False)
    return network.to(device)


def size_step(architecture: dn.Architecture) -> int:
    """What its size can change by, or 0 if a dense layer fixes it."""
    return 0 if architecture.has_dense_layers else max(layer_strides(architecture))


def _norm(usual: nn.BatchNorm2d, index: int, is_trained: bool, recipe: Recipe) -> nn.BatchNorm2d:
    if index < recipe.freeze or (recipe.batch_norm == "frozen" and is_trained):
        return FrozenBatchNorm(usual.num_features, usual.eps)
    if recipe.batch_norm == "cross":
        return CrossBatchNorm(usual.num_features, usual.eps, recipe.accumulate)
    return usual


def _without_sigmoid(network: DarknetNetwork, architecture: dn.Architecture, head: int) -> None:
    if getattr(architecture.layers[head - 1], "activation", None) != "logistic":
        raise YoloDeployError(
            f"{architecture.locate(head)}: new_coords=1 needs activation=logistic in the layer "
            "before it."
        )
    network.layers[head - 1].activation = nn.Identity()
