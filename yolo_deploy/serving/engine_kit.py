"""What builds the engine where it will run.

An engine belongs to one TensorRT version. Both hosts' containers have that version's trtexec and
headers, but not always its Python bindings, so the tail is swapped here and trtexec does the rest.
"""

from dataclasses import dataclass
from typing import NamedTuple

import onnx_ir as ir

from yolo_deploy.backends.tensorrt.description import LABELS_OUTPUT, pack_labels
from yolo_deploy.backends.tensorrt.postprocess import prepare_for_tensorrt
from yolo_deploy.core.spec import (
    BOX_OUTPUTS,
    INPUT,
    THRESHOLD_INPUTS,
    ModelSpec,
    detection_layouts,
)
from yolo_deploy.graph.artifact import serialize
from yolo_deploy.io.files import shipped_folder
from yolo_deploy.serving.contents import Files, source_files, template

PLUGIN_LIBRARY = "lib/libyolo_deploy_plugins.so"
PARSER_LIBRARY = "lib/libyolo_deploy_parser.so"


class Tensor(NamedTuple):
    name: str
    kind: str
    """As Triton names it."""
    shape: tuple[int, ...]
    """Without the batch."""
    optional: bool = False


def detection_tensors(rows: int) -> list[Tensor]:
    kinds = {"int32": "INT32", "float32": "FP32"}
    layouts = zip(BOX_OUTPUTS, detection_layouts(rows), strict=True)
    return [Tensor(name, kinds[dtype], shape) for name, (dtype, shape) in layouts]


@dataclass(frozen=True)
class EngineKit:
    spec: ModelSpec
    batch: int
    plugins: bool
    network: bytes
    inputs: list[Tensor]
    outputs: list[Tensor]

    @classmethod
    def of(
        cls, model: ir.Model, spec: ModelSpec, batch: int, plugins: bool, fixed_thresholds: bool
    ) -> "EngineKit":
        description = prepare_for_tensorrt(model, spec, plugins, fixed_thresholds)
        inputs = [Tensor(INPUT, "FP32", (spec.channels, spec.height, spec.width))]
        if not fixed_thresholds:
            inputs += [Tensor(name, "FP32", (1,)) for name in THRESHOLD_INPUTS]
        outputs = detection_tensors(spec.rows)
        # Nothing here reads this output. It stays so that an engine from `build` fits as well.
        if not description.spec.labels:
            outputs.append(Tensor(LABELS_OUTPUT, "INT32", pack_labels(spec.labels).shape))
        return cls(spec, batch, plugins, serialize(model), inputs, outputs)

    def files(self, engine: str) -> Files:
        """`engine` is the path to which build.sh writes it."""
        sources = source_files(shipped_folder("plugins")) if self.plugins else ()
        files: Files = {f"plugins/{name}": content for name, content in sources}
        script = template(
            "build.sh",
            engine=engine,
            plugin_library=PLUGIN_LIBRARY,
            parser_library=PARSER_LIBRARY,
            smallest=self._shapes(1),
            largest=self._shapes(self.batch),
        )
        return files | {"build.sh": script, "tensorrt.onnx": self.network}

    def _shapes(self, batch: int) -> str:
        return ",".join(f"{t.name}:{'x'.join(map(str, (batch, *t.shape)))}" for t in self.inputs)
