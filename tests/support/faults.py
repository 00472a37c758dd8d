"""Change a network's weights, to plant a fault that a check must find."""

from yolo_deploy.graph import topology


def layer(model, name):
    return next(node for node in model.graph if node.name == name)


def change_kernel(model, name, change):
    weights = layer(model, name).inputs[1]
    weights = weights.producer().inputs[0] if weights.producer() else weights
    topology.set_array(weights, change(topology.array_of(weights)))


def spoiled_layer(model, _):
    change_kernel(model, "layers.6", lambda kernel: kernel[::-1])
