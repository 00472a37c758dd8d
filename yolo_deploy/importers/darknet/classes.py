"""Change the number of classes that a Darknet network predicts."""

from dataclasses import replace

from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.shapes import head_input_size


def output_layers(architecture: dn.Architecture) -> dict[int, dn.DetectionHead | None]:
    """Map the index of the last layer with weights before each head to that head.

    A classifier's last layer with weights maps to None.
    """
    layers, found = architecture.layers, dict[int, dn.DetectionHead | None]()
    for end in architecture.heads or [len(layers)]:
        weighted = [i for i in range(end) if isinstance(layers[i], dn.Convolution | dn.Connected)]
        found |= dict.fromkeys(weighted[-1:], architecture.heads.get(end))
    return found


def with_classes(architecture: dn.Architecture, classes: int) -> dn.Architecture:
    """Return the network with its heads, and the layers that feed them, sized for `classes`."""
    layers = list(architecture.layers)
    for index, head_layer in architecture.heads.items():
        layers[index] = replace(head_layer, classes=classes)
    for index, head in output_layers(architecture).items():
        values = head_input_size(head, classes) if head else classes
        match layer := layers[index]:
            case dn.Convolution():
                layers[index] = replace(layer, filters=values)
            case dn.Connected():
                layers[index] = replace(layer, outputs=values)
    return replace(architecture, layers=tuple(layers))
