"""Generates the weights and the input on which the outputs in tests/stored/darknet were recorded.

Plain random weights make a deep network's activations vanish or explode, and its outputs would
then hide most faults. So each layer's random kernel is normalized on four calibration images.

The bytes must be the same on every machine. The calibration therefore runs in fixed point, with
integers held in float64, whose sums are exact in any order. Random numbers come from
`RandomState`, whose stream NumPy keeps frozen, unlike that of `default_rng`. Any change to a
constant, or to the order in which numbers are drawn, makes the stored outputs useless.
"""

import struct
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from yolo_deploy.importers.darknet import layers as dn

FIXED_ONE = 256  # This integer stands for 1.0 in fixed point.
FIXED_MAX = 64 * FIXED_ONE


def seeded_image(seed, height, width):
    """Return a float32 CHW image in 0..1, which sums squares of random colour in several sizes."""
    rng = np.random.RandomState(seed)
    pixels = np.full((3, height, width), 128)
    rows, columns = np.ogrid[:height, :width]
    for side in (1, 4, 16, 64, 2**20):
        grid = (3, height // side + 1, width // side + 1)
        pixels += rng.randint(-50, 51, grid, np.int32)[:, rows // side, columns // side]
    return np.float32(pixels.clip(0, 255) / 255)


def write_seeded_weights(path, architecture):
    """Write a .weights file for a built-in architecture."""
    size = (
        (architecture.height, architecture.width) if architecture.has_dense_layers else (256, 256)
    )
    images = [seeded_image([0, 2**30, number], *size) for number in range(4)]
    x = np.rint(np.float64(images) * FIXED_ONE).transpose(0, 2, 3, 1)  # Activations are NHWC.
    layers, outputs = architecture.layers, []
    with path.open("wb") as file:
        file.write(struct.pack("<iiiQ", 0, 2, 0, 0))  # Version 0.2.0, and no images seen.
        for index, (layer, following) in enumerate(zip(layers, (*layers[1:], None), strict=True)):
            if draw := _DRAW_WEIGHTS.get(type(layer)):
                x, arrays = draw(layer, following, x, np.random.RandomState([0, index]))
                file.writelines(array.astype("<f4").tobytes() for array in arrays)
            else:
                x = _forward_without_weights(layer, x, outputs)
            outputs.append(x)


# Each of the next three returns the layer's output, and its arrays in the order of the file.


def _convolution(layer, following, x, rng):
    patches = _patches(x, layer)
    kernel = _random_kernel(rng, layer.filters, patches.shape[-1])
    y = np.tensordot(patches, np.float64(kernel), (-1, -1))
    gamma, beta = _target_statistics(layer, following, layer.filters, rng)
    output, mean, deviation = _normalize(y, gamma, beta, layer.activation)
    if not layer.batch_normalize:
        scale, bias = _scale_and_bias(gamma, beta, mean, deviation)
        return output, [bias / FIXED_ONE, kernel * scale[:, None]]
    variance = _uniform(rng, 0.5, 2.0, layer.filters)
    variance[::4] /= 16384  # A variance this small exposes a wrong epsilon.
    scale = np.sqrt(variance + 1e-5) * FIXED_ONE / deviation
    return output, [beta, gamma, scale * mean / FIXED_ONE, variance, kernel * scale[:, None]]


def _connected(layer, following, x, rng):
    flat = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
    kernel = _random_kernel(rng, layer.outputs, flat.shape[1])
    y = flat @ np.float64(kernel).T
    output, arrays = _normalize_dense(layer, following, y, kernel, rng)
    return output[:, None, None], arrays


def _local(layer, following, x, rng):
    patches = _patches(x, layer)
    images, height, width, patch_size = patches.shape
    patches = patches.reshape(images, -1, patch_size)
    kernels = _random_kernel(rng, height * width, layer.filters, patch_size)
    # Every filter has its own bias at every position, so each such pair counts as one output.
    y = np.stack([patches[:, at] @ np.float64(kernel).T for at, kernel in enumerate(kernels)], -1)
    by_filter = kernels.swapaxes(0, 1).reshape(-1, patch_size)
    output, (bias, scaled) = _normalize_dense(
        layer, following, y.reshape(images, -1), by_filter, rng
    )
    output = output.reshape(images, -1, height, width).transpose(0, 2, 3, 1)
    return output, [bias, scaled.reshape(layer.filters, -1, patch_size).swapaxes(0, 1)]


_DRAW_WEIGHTS = {dn.Convolution: _convolution, dn.Connected: _connected, dn.Local: _local}


def _forward_without_weights(layer, x, outputs):
    sources = [outputs[index] for index in getattr(layer, "sources", ())]
    match layer:
        case dn.Route():
            groups = [np.split(source, layer.groups, -1)[layer.group_id] for source in sources]
            return np.concatenate(groups, -1)
        case dn.Shortcut():
            return _activate(x + sum(sources), layer.activation)
        case dn.Scale():
            return _activate(x * sources[0] / FIXED_ONE, "linear")
        case dn.MaxPool():
            before = layer.total_padding // 2
            padding = (before, layer.total_padding - before)
            return _windows(x, layer, padding, fill=-FIXED_MAX).max((-2, -1))
        case dn.GlobalAveragePool():
            return np.rint(x.mean((1, 2), keepdims=True))
        case dn.Upsample():
            return x.repeat(layer.stride, 1).repeat(layer.stride, 2)
        case dn.DetectionHead() | dn.Dropout() | dn.Softmax():
            return x
    raise NotImplementedError(f"Seeded weights do not support {layer}.")


def _target_statistics(layer, following, channels, rng):
    """Return the standard deviation and mean that each channel should have before activation."""
    gamma = _uniform(rng, 0.8, 1.2, channels)
    # A positive mean keeps rectifiers mostly linear, so that depth does not amplify rounding.
    low, high = (-0.3, 0.3) if layer.activation in ("linear", "logistic") else (0.2, 1.4)
    beta = _uniform(rng, low, high, channels)
    match following:
        case dn.Shortcut():
            return gamma / 2, beta / 2
        case dn.DetectionHead(kind="detection"):  # YOLOv1 applies no sigmoid to its outputs.
            return gamma / 5, beta / 5 + 0.35
        case dn.DetectionHead(classes=classes):
            # Low objectness and class logits leave few boxes, as in a trained model.
            by_anchor = beta.reshape(-1, 5 + classes)
            by_anchor[:, 4] -= 2.5
            by_anchor[:, 5:] -= 1.5
    return gamma, beta


def _normalize(y, gamma, beta, activation):
    """Return the normalized and activated `y`, with its channels' means and its deviation."""
    rows = y.reshape(-1, y.shape[-1])
    mean = np.rint(rows.mean(0))
    centred = rows - mean
    # Quantizing to 12 bits keeps the sum of squares exact.
    step = max(np.abs(centred).max() / 4096, 1.0)
    deviation = step * np.sqrt(np.square(np.rint(centred / step)).mean())
    deviation = max(deviation, np.abs(mean).mean() / 8, 1.0)
    scale, bias = _scale_and_bias(gamma, beta, mean, deviation)
    return _activate(y * scale + bias, activation), mean, deviation


def _normalize_dense(layer, following, y, kernel, rng):
    """Return the output, bias and scaled kernel of a layer with one kernel row for each output."""
    gamma, beta = _target_statistics(layer, following, len(kernel), rng)
    output, mean, deviation = _normalize(y, gamma, beta, layer.activation)
    scale, bias = _scale_and_bias(gamma, beta, mean, deviation)
    return output, [bias / FIXED_ONE, kernel * np.float32(scale)[:, None]]


def _scale_and_bias(gamma, beta, mean, deviation):
    scale = gamma * FIXED_ONE / deviation
    return scale, beta * FIXED_ONE - scale * mean


def _activate(x, activation):
    clipped = np.rint(x).clip(-FIXED_MAX, FIXED_MAX)
    return _lookup_table(activation)[clipped.astype(np.int32) + FIXED_MAX]


@cache
def _lookup_table(activation):
    x = np.arange(-FIXED_MAX, FIXED_MAX + 1) / FIXED_ONE
    values = {
        "linear": x,
        "relu": np.maximum(x, 0),
        "leaky": np.maximum(x, 0.1 * x),
        "logistic": 1 / (1 + np.exp(-x)),
        "mish": x * np.tanh(np.logaddexp(0, x)),
    }
    return np.rint(values[activation] * FIXED_ONE)


def _windows(x, layer, padding, fill=0):
    """Return the layer's sliding windows, as [images, height, width, channels, size, size]."""
    padded = np.pad(x, ((0, 0), padding, padding, (0, 0)), constant_values=fill)
    windows = sliding_window_view(padded, (layer.size, layer.size), axis=(1, 2))
    return windows[:, :: layer.stride, :: layer.stride]


def _patches(x, layer):
    windows = _windows(x, layer, (layer.padding, layer.padding))
    return windows.reshape(*windows.shape[:3], -1)


def _random_kernel(rng, *shape):
    return rng.randint(-127, 128, shape, np.int16)


def _uniform(rng, low, high, count):
    return low + (high - low) * (rng.randint(0, 2**20, count, np.int32) / 2**20)
