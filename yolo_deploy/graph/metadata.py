"""Read what an exported ONNX file stores in its metadata: its spec, and its graph for the CPU.

Only Protocol Buffers is needed, and no graph library, so a first detection starts quickly.
"""

import base64
import math
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, reduce
from importlib import util
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from yolo_deploy.core.errors import YoloDeployError, example
from yolo_deploy.core.spec import INPUT, ModelSpec, task_of
from yolo_deploy.io.files import existing_file, refuse_failed_download

ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
PRODUCER = "yolo-deploy"
SPEC_KEY = "yolo_deploy"
CPU_FORM_KEY = "yolo_deploy.cpu_form"
"""The key of the nodes that are tuned for ONNX Runtime on a CPU. Its value is a checksum of the
file's own nodes in 8 hex digits, and then a base64 ModelProto to merge in their place."""

_FLOAT = 1  # This is the number of the type in TensorProto.
# These are the kinds of file that users mistake for an exported one, by file name pattern.
_SOURCE_FILES = {
    r".*\.cfg": "a Darknet cfg",
    r".*\.weights": "a file of Darknet weights",
    r".*\.(pt|pth|ckpt|safetensors)": "a PyTorch checkpoint",
    r".*\.py:\w+": "a PyTorch model",
    r".*\.py": "Python code",
}


class OnnxMetadata:
    """The metadata of an ONNX file, which may be any exporter's."""

    def __init__(self, path: Path) -> None:
        require_onnx_file(path)
        try:
            self._path, self._proto = path, model_proto_class().FromString(path.read_bytes())
        except DecodeError:
            raise not_onnx_error(path) from None
        if not self._proto.graph.output:
            raise not_onnx_error(path)
        self.metadata = {entry.key: entry.value for entry in self._proto.metadata_props}
        self.producer: str = self._proto.producer_name
        self.is_exported = SPEC_KEY in self.metadata or self.producer == PRODUCER

    @cached_property
    def spec(self) -> ModelSpec:
        graph = self._proto.graph
        values = {value.name: value for value in (*graph.input, *graph.value_info, *graph.output)}

        def shape_of(name: str) -> list[int]:
            dims = values[name].type.tensor_type.shape.dim if name in values else ()
            return [dim.dim_value for dim in dims]

        return spec_from_metadata(self.metadata, self.producer, shape_of, self._path)

    def cpu_form(self) -> bytes | None:
        """Return the model as it is tuned for the CPU, or None if that is stale, corrupt or absent.

        The C++ library merges the stored nodes in the same way.
        """
        graph, patch = self._proto.graph, b""
        if (
            any(weights.external_data for weights in graph.initializer)
            or self._has_altered_inputs()
        ):
            return None
        if stored := self.metadata.get(CPU_FORM_KEY):
            if stored[:8] != f"{checksum(graph.node):08x}":
                return None
            try:
                patch = base64.b64decode(stored[8:], validate=True)
            except ValueError:
                return None
            del graph.node[:], graph.value_info[:]
        elif self.spec.precision != "fp32":
            return None
        # Protocol Buffers merges concatenated messages when it parses them.
        return bytes(self._proto.SerializeToString() + patch)

    def _has_altered_inputs(self) -> bool:
        """Return whether an optimizer has frozen the thresholds, the batch or the input's type."""
        inputs = {value.name: value.type.tensor_type for value in self._proto.graph.input}
        if not inputs.keys() >= {INPUT, *self.spec.threshold_inputs}:
            return True
        images = inputs[INPUT]
        return images.elem_type != _FLOAT or any(n.dim_value > 1 for n in images.shape.dim[:1])


def is_exported(path: Path) -> bool:
    """Return whether an ONNX file is one of ours, and not a model that is yet to be exported."""
    return OnnxMetadata(path).is_exported


def checksum(nodes: Iterable[Any]) -> int:
    return reduce(lambda so_far, node: zlib.crc32(node.SerializeToString(), so_far), nodes, 0)


def spec_from_metadata(
    metadata: Mapping[str, str],
    producer: str | None,
    shape_of: Callable[[str], Sequence[int]],
    path: Path,
) -> ModelSpec:
    """Return the spec in a file's metadata, once it is known to fit the file's graph.

    `shape_of` gives a tensor's shape as the graph states it, with 0 for an unknown dimension.
    """
    if SPEC_KEY not in metadata:
        if producer == PRODUCER:
            raise missing_spec_error(path)
        raise YoloDeployError(
            f"{path} has no yolo-deploy description of its heads and preprocessing. "
            f"Give it one with {example('export', path)}."
        )
    spec = ModelSpec.from_json(metadata[SPEC_KEY], path)
    classes = len(spec.labels)
    needed = task_of(spec).network_output_sizes(spec)
    for name, values in {INPUT: spec.channels * spec.height * spec.width, **needed}.items():
        if (dims := shape_of(name)[1:]) and math.prod(dims) not in (0, values):
            raise YoloDeployError(
                f"{path} is described as {spec.width}x{spec.height} with {classes} labels, which "
                f"its tensor {name} does not fit, so another tool has changed it. Export its "
                "source model again, with `names=` or `size=`."
            )
    return spec


def missing_spec_error(path: Path) -> YoloDeployError:
    return YoloDeployError(
        f"{path} has no yolo-deploy description, though yolo-deploy made its graph. Another tool "
        "has removed its metadata, as `polygraphy surgeon` does, or it is the graph for TensorRT "
        "alone that `save_onnx=` writes. Use the file that `yd.export()` wrote."
    )


def require_onnx_file(path: Path) -> None:
    """Refuse a file whose name or first bytes show that it is something else."""
    suffix = path.suffix.lower()
    if suffix in ENGINE_SUFFIXES:
        raise YoloDeployError(
            f"{path} is a TensorRT engine, not an ONNX file. Give the ONNX file that it was built "
            "from."
        )
    for pattern, what in _SOURCE_FILES.items():
        if re.fullmatch(pattern, path.name, re.IGNORECASE):
            raise YoloDeployError(f"{path} is {what}, not an ONNX file. {_export_hint(path)}")
    if re.fullmatch(r"(yolov|(cs)?darknet)\d[\w-]*", str(path)) and not path.exists():
        raise YoloDeployError(f"{path} names a network, not an ONNX file. {_export_hint(path)}")
    refuse_failed_download(existing_file(path))
    with path.open("rb") as file:
        if file.read(4) == b"PK\x03\x04":
            raise YoloDeployError(
                f"{path} is a zip archive or a PyTorch checkpoint, not an ONNX file. Unpack it, or "
                "give a checkpoint the suffix .pt and export it."
            )


def _export_hint(source: Path) -> str:
    if source.suffix.lower() == ".weights":
        call = example("export", "ITS.cfg", weights=source)
    else:
        call = example("export", f"{source}:FUNCTION" if source.suffix.lower() == ".py" else source)
    return f"Export it first with {call}, and give the file that this writes."


def not_onnx_error(path: Path) -> YoloDeployError:
    return YoloDeployError(f"{path} is not an ONNX file, or is cut short. Copy or make it again.")


@cache
def model_proto_class() -> Any:
    """Return ModelProto from onnx's generated module, since the whole package is slow to import."""
    package: Any = util.find_spec("onnx")
    location: Any = util.spec_from_file_location(
        "onnx.onnx_ml_pb2", Path(package.origin).with_name("onnx_ml_pb2.py")
    )
    location.loader.exec_module(module := util.module_from_spec(location))
    return module.ModelProto
