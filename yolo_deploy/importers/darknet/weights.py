"""Read and write Darknet's .weights files.

Such a file has no shapes and no checksum, so only its exact length shows that it fits a network.
"""

import math
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.classes import with_classes
from yolo_deploy.importers.darknet.shapes import head_input_size, layer_shapes
from yolo_deploy.io.files import existing_file, refuse_failed_download, write_atomically

BATCH_NORM_EPSILON = 1e-5
MAX_PARAMETERS = 500_000_000  # In FP32 this nearly fills the 2 GiB of an ONNX file.

Weights = list[dict[str, NDArray[np.float32]]]
"""Each layer's arrays by name, in file order."""
ArrayShapes = list[dict[str, tuple[int, ...]]]


class _FileLayout(NamedTuple):
    header_bytes: int
    values: int
    stray_bytes: int
    """The bytes after the last whole value."""
    transposed: bool
    """Whether [connected] matrices are stored transposed, as in the oldest files."""


def array_shapes(architecture: dn.Architecture) -> ArrayShapes:
    """Return the shape of each layer's arrays by name, in file order."""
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
    """Read weights to start training from, and return them with the network that they fit.

    The file may hold only a backbone's layers, or heads for another number of classes.
    """
    stored, layers = _file_layout(path).values, len(architecture.layers)
    if stored != parameter_count(architecture):
        if backbone := _layers_that_fit(architecture, stored):
            layers = backbone
        elif classes := _classes_that_fit(architecture, stored):
            architecture = with_classes(architecture, classes)
    return architecture, _read(path, architecture, layers)


def _read(path: Path, architecture: dn.Architecture, layers: int) -> Weights:
    check_parameter_count(architecture)
    needed, layout = sum(_layer_sizes(architecture)[:layers]), _file_layout(path)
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
    """Split a flat array into each layer's arrays. `path` names its file in error messages."""
    weights: Weights = []
    for index, shapes in enumerate(layers):
        weights.append({})
        for name, shape in shapes.items():
            array, values = np.split(values, [math.prod(shape)])
            # Rounding leaves some dead channels a variance just below zero, which epsilon covers.
            is_negative = name == "variance" and array.min() <= np.float32(-BATCH_NORM_EPSILON)
            if is_negative or not np.isfinite(array).all():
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


def _file_layout(path: Path) -> _FileLayout:
    refuse_failed_download(existing_file(path))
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
    return _FileLayout(
        header, *divmod(path.stat().st_size - header, 4), major > 1000 or minor > 1000
    )


def _explain_length(architecture: dn.Architecture, stored: int) -> str:
    """Return the likely reason why a file has `stored` values, with the remedy."""
    if architecture.heads and (fitting := _classes_that_fit(architecture, stored)):
        head = next(iter(architecture.heads.values()))
        key = "output" if head.decoder.is_flat else "filters"
        source, remedy = (
            ("the cfg says", "Use the cfg that it was trained with.")
            if head.line
            else (f"{architecture.name} has", f"Give `names=` a file of {fitting} names.")
        )
        return (
            f"The heads would fit classes={fitting} ({key}={head_input_size(head, fitting)}); "
            f"{source} classes={head.classes}. {remedy}"
        )
    if stored > parameter_count(architecture):
        return "The file is too long: it belongs to another network. Use the cfg of its training."
    if layers := _layers_that_fit(architecture, stored):
        return (
            f"It ends after layer {layers - 1}, so it is a backbone to start training from. "
            "Use the weights that training produced."
        )
    return "The file is cut short or belongs to another network. Check the download and the cfg."


def _classes_that_fit(architecture: dn.Architecture, stored: int) -> int | None:
    """Return another number of classes for which the network has `stored` values, if any.

    The number of values is linear in the classes, so the counts for 1 and 2 classes determine it.
    """
    try:
        one, two = (sum(_layer_sizes(with_classes(architecture, n))) for n in (1, 2))
    except YoloDeployError:
        return None
    if two == one or stored < one or (stored - one) % (two - one):
        return None
    return None if stored == parameter_count(architecture) else 1 + (stored - one) // (two - one)


def _layers_that_fit(architecture: dn.Architecture, stored: int) -> int | None:
    """Return how many of the first layers have exactly `stored` values, if any do."""
    ends = np.cumsum(_layer_sizes(architecture)).tolist()
    return ends.index(stored) + 1 if stored and stored in ends else None
