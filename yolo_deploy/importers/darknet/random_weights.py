"""Make random weights that behave like trained ones, for timing or testing a network."""

import torch
from torch import nn

from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.torch_network import DarknetNetwork
from yolo_deploy.importers.darknet.weights import Weights


@torch.no_grad()
def random_weights(architecture: dn.Architecture, seed: int = 0) -> Weights:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = DarknetNetwork(architecture)
        images = torch.rand(2, architecture.channels, 16, 16)
    # One training-mode pass at full momentum makes every batch norm normalise its own input.
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            module.bias.fill_(1.0)  # Mostly linear activations do not amplify rounding noise.
    network(nn.functional.interpolate(images, (architecture.height, architecture.width)))
    weights = network.darknet_weights()
    for index, head in architecture.heads.items():
        if isinstance(architecture.layers[index - 1], dn.Convolution) and not head.decoder.is_flat:
            # A lower objectness lets few boxes pass the default confidence, as in a trained model.
            bias = weights[index - 1]["bias"].reshape(-1, head.decoder.values_per_box(head.classes))
            bias[:, -head.classes - 1] -= 2.5
    return weights
