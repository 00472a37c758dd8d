"""The .weights file. It has no shapes or checksum, so its exact length is the only check."""

import math
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.classes import with_classes
from yolo_deploy.importers.darknet.shapes import head_values, layer_shapes
from yolo_deploy.io.files import existing_file, refuse_impostor, write_atomically

BATCH_NORM_EPSILON = 1e-5
MAX_PARAMETERS = 500_000_000  # In FP32 this nearly fills the 2 GiB of an ONNX file.

Weights = list[dict[str, NDArray[np.float32]]]
"""Each layer's arrays by name, in file order."""
ArrayShapes = list[dict[str, tuple[int, ...]]]


class _Layout(NamedTuple):
    header_bytes: int
    values: int
    stray_bytes: int
    transposed: bool
    """How [connected] matrices are stored."""


def array_shapes(architecture: dn.Architecture) -> ArrayShapes:
    arrays: ArrayShapes = []
    for layer, (x, y) in zip(architecture.layers, layer_shapes(architecture), strict=True):
        n = y.channels
        match layer:
            case dn.Convolution():
                names = ["bias", "gamma", "mean", "variance"] if layer.batch_normalize else ["bias"]
                kernel = (n, x.channels // layer.groups, layer.size, layer.size)
                arrays.append({**dict.fromkeys(names, (n,)), "kernel": kernel})
            case dn.Connected():
                arrays.append({"bias": (n,), "kernel": (n, x.values)})
            case dn.Local():
                patch = x.channels * layer.size**2
                arrays.append({"bias": tuple(y), "kernel": (y.height * y.width, n, patch)})
            case _:
                arrays.append({})
    return arrays


def parameter_count(architecture: dn.Architecture) -> int:
    return sum(_layer_sizes(architecture))


def check_parameter_count(architecture: dn.Architecture) -> int:
    if (count := parameter_count(architecture)) > MAX_PARAMETERS:
        raise YoloDeployError(
            f"{architecture.name} has {count:,} parameters; the limit is {MAX_PARAMETERS:,}."
        )
    return count


def read_weights(path: Path, architecture: dn.Architecture) -> Weights:
    return _read(path, architecture, len(architecture.layers))


def read_starting_weights(
    path: Path, architecture: dn.Architecture
) -> tuple[dn.Architecture, Weights]:
    """For training, which also takes a backbone's layers alone, or heads for other classes."""
    held, layers = _layout(path).values, len(architecture.layers)
    if held != parameter_count(architecture):
        if backbone := _layers_that_fit(architecture, held):
            layers = backbone
        elif classes := _classes_that_fit(architecture, held):
            architecture = with_classes(architecture, classes)
    return architecture, _read(path, architecture, layers)


def _read(path: Path, architecture: dn.Architecture, layers: int) -> Weights:
    check_parameter_count(architecture)
    needed, layout = sum(_layer_sizes(architecture)[:layers]), _layout(path)
    if layout.values != needed or layout.stray_bytes:
        stray = f" and {layout.stray_bytes} bytes" if layout.stray_bytes else ""
        raise YoloDeployError(
            f"{path} holds {layout.values:,} values{stray} but {architecture.name} needs "
            f"{needed:,}.\n{_explain_length(architecture, layout.values)}"
        )
    values = np.fromfile(path, "<f4", offset=layout.header_bytes)
    return split_weights(values, array_shapes(architecture)[:layers], path, layout.transposed)


def split_weights(
    values: NDArray[np.float32], layers: ArrayShapes, path: Path, transposed: bool = False
) -> Weights:
    weights: Weights = []
    for index, shapes in enumerate(layers):
        weights.append({})
        for name, shape in shapes.items():
            array, values = np.split(values, [math.prod(shape)])
            # Rounding leaves some dead channels a variance just below zero, which epsilon covers.
            has_no_root = name == "variance" and array.min() <= np.float32(-BATCH_NORM_EPSILON)
            if has_no_root or not np.isfinite(array).all():
                raise YoloDeployError(
                    f"{path} has impossible values in the {name} of layer {index}. Training "
                    "diverged, or the file is damaged or belongs to another cfg."
                )
            if transposed and len(shape) == 2:
                array = array.reshape(shape[::-1]).T
            weights[-1][name] = array.reshape(shape)
    return weights


def write_weights(path: Path, weights: Weights) -> None:
    write_atomically(path, weights_bytes(weights))


def weights_bytes(weights: Weights) -> bytes:
    header = struct.pack("<iiiQ", 0, 2, 5, 0)
    arrays = (array.astype("<f4").tobytes() for layer in weights for array in layer.values())
    return b"".join([header, *arrays])


def _layer_sizes(architecture: dn.Architecture) -> list[int]:
    return [sum(map(math.prod, shapes.values())) for shapes in array_shapes(architecture)]


def _layout(path: Path) -> _Layout:
    refuse_impostor(existing_file(path))
    with path.open("rb") as file:
        start = file.read(20)
    if start.startswith(b"PK\x03\x04"):
        raise YoloDeployError(
            f"{path} is a zip archive or a PyTorch checkpoint, not Darknet weights."
        )
    if len(start) < 20:
        what = f"only {len(start)} bytes long" if start else "empty"
        raise YoloDeployError(f"{path} is {what}. Copy or download it again.")
    major, minor = struct.unpack_from("<ii", start)
    header = 20 if 10 * major + minor >= 2 else 16
    return _Layout(header, *divmod(path.stat().st_size - header, 4), major > 1000 or minor > 1000)


def _explain_length(architecture: dn.Architecture, held: int) -> str:
    if architecture.heads and (fitting := _classes_that_fit(architecture, held)):
        head = next(iter(architecture.heads.values()))
        key = "output" if head.kind == "detection" else "filters"
        source, remedy = (
            ("the cfg says", "Use the cfg that it was trained with.")
            if head.line
            else (f"{architecture.name} has", f"Give --names a file of {fitting} names.")
        )
        return (
            f"The heads would fit classes={fitting} ({key}={head_values(head, fitting)}); "
            f"{source} classes={head.classes}. {remedy}"
        )
    if held > parameter_count(architecture):
        return "The file is too long: it belongs to another network. Use the cfg of its training."
    if layers := _layers_that_fit(architecture, held):
        return (
            f"It ends after layer {layers - 1}, so it is a backbone to start training from. "
            "Use the weights that training produced."
        )
    return "The file is cut short or belongs to another network. Check the download and the cfg."


def _classes_that_fit(architecture: dn.Architecture, held: int) -> int | None:
    """The length is linear in the class count, so two lengths give the count for any other."""
    try:
        one, two = (sum(_layer_sizes(with_classes(architecture, n))) for n in (1, 2))
    except YoloDeployError:
        return None
    if two == one or held < one or (held - one) % (two - one):
        return None
    return None if held == parameter_count(architecture) else 1 + (held - one) // (two - one)


def _layers_that_fit(architecture: dn.Architecture, held: int) -> int | None:
    ends = np.cumsum(_layer_sizes(architecture)).tolist()
    return ends.index(held) + 1 if held and held in ends else None
