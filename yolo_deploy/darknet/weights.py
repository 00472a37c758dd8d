"""The .weights file. It has no shapes or checksum, so its exact length is the only check."""

import math
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from yolo_deploy.darknet import layers as dn
from yolo_deploy.darknet.shapes import head_values, layer_shapes
from yolo_deploy.errors import YoloDeployError
from yolo_deploy.files import existing_file, refuse_impostor, write_atomically

MAX_PARAMETERS = 500_000_000  # In FP32 this nearly fills the 2 GiB of an ONNX file.

Weights = list[dict[str, NDArray[np.float32]]]
"""Each layer's arrays by name, in file order."""


def array_shapes(architecture: dn.Architecture) -> list[dict[str, tuple[int, ...]]]:
    arrays: list[dict[str, tuple[int, ...]]] = []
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


def read_weights(path: Path, architecture: dn.Architecture) -> Weights:
    needed = parameter_count(architecture)
    if needed > MAX_PARAMETERS:
        raise YoloDeployError(
            f"{architecture.name} has {needed:,} parameters; the limit is {MAX_PARAMETERS:,}."
        )
    header_bytes, transposed = _read_header(existing_file(path))
    held, stray_bytes = divmod(path.stat().st_size - header_bytes, 4)
    if held != needed or stray_bytes:
        raise YoloDeployError(
            f"{path} holds {held:,} values{f' and {stray_bytes} bytes' if stray_bytes else ''} "
            f"but {architecture.name} needs {needed:,}.\n{_explain_length(architecture, held)}"
        )
    values = np.fromfile(path, "<f4", offset=header_bytes)
    weights: Weights = []
    for index, shapes in enumerate(array_shapes(architecture)):
        weights.append({})
        for name, shape in shapes.items():
            array, values = np.split(values, [math.prod(shape)])
            if not np.isfinite(array).all() or (name == "variance" and array.min() < 0):
                raise YoloDeployError(
                    f"{path} has impossible values in the {name} of layer {index}. Training "
                    "diverged, or the file is damaged or belongs to another cfg."
                )
            if transposed and len(shape) == 2:
                array = array.reshape(shape[::-1]).T
            weights[-1][name] = array.reshape(shape)
    return weights


def write_weights(path: Path, weights: Weights) -> None:
    header = struct.pack("<iiiQ", 0, 2, 5, 0)
    arrays = (array.astype("<f4").tobytes() for layer in weights for array in layer.values())
    write_atomically(path, b"".join([header, *arrays]))


def _layer_sizes(architecture: dn.Architecture) -> list[int]:
    return [sum(map(math.prod, shapes.values())) for shapes in array_shapes(architecture)]


def _read_header(path: Path) -> tuple[int, bool]:
    """The header's length, and whether [connected] matrices are stored transposed."""
    refuse_impostor(path)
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
    return 20 if 10 * major + minor >= 2 else 16, major > 1000 or minor > 1000


def _explain_length(architecture: dn.Architecture, held: int) -> str:
    sizes = _layer_sizes(architecture)
    if fitting := _classes_that_fit(architecture, held):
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
    if held > sum(sizes):
        return "The file is too long: it belongs to another network. Use the cfg of its training."
    if held and held in (ends := np.cumsum(sizes).tolist()):
        return (
            f"It ends after layer {ends.index(held)}, so it is a backbone to start training from. "
            "Use the weights that training produced."
        )
    return "The file is cut short or belongs to another network. Check the download and the cfg."


def _classes_that_fit(architecture: dn.Architecture, held: int) -> int | None:
    """The length is linear in the class count, so two lengths give the count for any other."""
    try:
        one, two = (sum(_layer_sizes(_with_classes(architecture, n))) for n in (1, 2))
    except YoloDeployError:
        return None
    if two == one or held < one or (held - one) % (two - one):
        return None
    fitting = 1 + (held - one) // (two - one)
    return None if all(h.classes == fitting for h in architecture.heads.values()) else fitting


def _with_classes(architecture: dn.Architecture, classes: int) -> dn.Architecture:
    layers = list(architecture.layers)
    for index, head in architecture.heads.items():
        layers[index] = replace(head, classes=classes)
        match before := layers[index - 1]:
            case dn.Convolution():
                layers[index - 1] = replace(before, filters=head_values(head, classes))
            case dn.Connected():
                layers[index - 1] = replace(before, outputs=head_values(head, classes))
    return replace(architecture, layers=tuple(layers))
