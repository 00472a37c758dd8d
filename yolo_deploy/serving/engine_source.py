"""The files of a package that build its TensorRT engine on the machine where it will run.

An engine belongs to one TensorRT version. The containers of Triton and DeepStream have that
version's trtexec and headers, but not always its Python bindings. So the graph is prepared for
TensorRT here, and the package's build.sh only has to compile the plugins and call trtexec.
"""

from dataclasses import dataclass
from typing import NamedTuple

import onnx_ir as ir

from yolo_deploy.backends.tensorrt.description import LABELS_OUTPUT, pack_labels
from yolo_deploy.backends.tensorrt.postprocess import prepare_for_tensorrt
from yolo_deploy.core.spec import INPUT, ModelSpec
from yolo_deploy.graph.artifact import serialize
from yolo_deploy.io.files import shipped_folder
from yolo_deploy.serving.folder import Files, fill_template, source_files

PLUGIN_LIBRARY = "lib/libyolo_deploy_plugins.so"
PARSER_LIBRARY = "lib/libyolo_deploy_parser.so"


class TensorConfig(NamedTuple):
    """One input or output of a served model."""

    name: str
    dtype: str
    """NumPy's name for its type, such as "float32"."""
    shape: tuple[int, ...]
    """Its shape for one image. An axis of -1 has no fixed length."""
    optional: bool = False


@dataclass(frozen=True)
class EngineSource:
    """An ONNX graph that trtexec can build, with the inputs and outputs its engine will have."""

    spec: ModelSpec
    batch: int
    plugins: bool
    onnx: bytes
    inputs: list[TensorConfig]
    outputs: list[TensorConfig]

    @classmethod
    def from_model(
        cls, model: ir.Model, spec: ModelSpec, batch: int, plugins: bool, fixed_thresholds: bool
    ) -> "EngineSource":
        """Prepare an exported model for TensorRT. The model is changed in place."""
        description = prepare_for_tensorrt(model, spec, plugins, fixed_thresholds)
        inputs = [TensorConfig(INPUT, "float32", (spec.channels, spec.height, spec.width))]
        if not fixed_thresholds:
            inputs += [TensorConfig(name, "float32", (1,)) for name in spec.threshold_inputs]
        outputs = [TensorConfig(output.name, output.dtype, output.shape) for output in spec.outputs]
        # Class names that are too long for the engine's description are stored in an extra output.
        # Nothing in a package reads it, but it is kept so that an engine from `build`, which has
        # that output too, fits the same config.
        if not description.has_labels:
            outputs.append(TensorConfig(LABELS_OUTPUT, "int32", pack_labels(spec.labels).shape))
        return cls(spec, batch, description.plugins, serialize(model), inputs, outputs)

    def files(self, engine_path: str) -> Files:
        """Return the graph, the plugins' sources and the build.sh that writes `engine_path`."""
        sources = source_files(shipped_folder("plugins")) if self.plugins else ()
        files: Files = {f"plugins/{name}": content for name, content in sources}
        script = fill_template(
            "build.sh",
            engine=engine_path,
            plugin_library=PLUGIN_LIBRARY,
            parser_library=PARSER_LIBRARY,
            min_shapes=self._trtexec_shapes(1),
            max_shapes=self._trtexec_shapes(self.batch),
        )
        return files | {"build.sh": script, "tensorrt.onnx": self.onnx}

    def _trtexec_shapes(self, batch: int) -> str:
        """Return the inputs' shapes as trtexec takes them, such as "images:8x3x416x416"."""
        return ",".join(
            f"{tensor.name}:{'x'.join(map(str, (batch, *tensor.shape)))}" for tensor in self.inputs
        )
