"""OnnxSource: a third-party ONNX file as a model that is ready for export."""

from functools import cached_property

import numpy as np
import onnx_ir as ir

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph.passes.cutting import set_graph_outputs
from yolo_deploy.graph.passes.input_shape import make_batch_dynamic
from yolo_deploy.graph.passes.opset import at_our_opset
from yolo_deploy.graph.probing import Probe, layer_probe
from yolo_deploy.importers import families
from yolo_deploy.importers.onnx.file import ThirdPartyFile
from yolo_deploy.importers.onnx.heads import (
    GraphHead,
    head_tensor_names,
    join_branches,
    join_outputs,
)
from yolo_deploy.importers.source import Source
from yolo_deploy.io.images.synthetic import probe_input


class OnnxSource(Source):
    """A third-party ONNX file, cut at its raw heads and given the spec's input size."""

    title = "the original file"

    def __init__(self, file: ThirdPartyFile, heads: list[GraphHead], spec: ModelSpec) -> None:
        self._file, self._heads, self.spec, self.files = file, heads, spec, (file.path,)
        self._model = file.at_size(spec.width, spec.height)
        set_graph_outputs(self._model, head_tensor_names(heads))
        if (spec.width, spec.height) != file.size and not self._runs_at_spec_size():
            raise YoloDeployError(
                f"{file.path} has {file.size[0]}x{file.size[1]} built into its layers. Leave out "
                f"`size=` and `frame=`, or make the file again at {spec.width}x{spec.height} or "
                "with dynamic shapes."
            )

    def network(self) -> ir.Model:
        join_outputs(model := at_our_opset(self._model.clone()), self._heads)
        make_batch_dynamic(model)
        return model

    def heads(self, pixels: Array) -> list[Array]:
        by_image = [self._join(self._probe(image[None])) for image in pixels]
        return [np.concatenate(head) for head in zip(*by_image, strict=True)]

    def layers(self, pixels: Array) -> dict[str, Array]:
        return layer_probe(self._model)(pixels)

    def _at_size(self, width: int, height: int) -> Source:
        spec = families.at_size(self.spec, width, height)
        return type(self)(self._file, self._heads, spec)

    def _join(self, results: dict[str, Array]) -> list[Array]:
        """Return the network's outputs, given the tensors that they are made of."""
        return join_branches(results, self._heads)

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self._model, head_tensor_names(self._heads))

    def _runs_at_spec_size(self) -> bool:
        """Return whether the graph runs at the spec's size, and its heads have the spec's grids."""
        try:
            heads = self.heads(probe_input(self.spec, 1))
        except YoloDeployError:
            return False
        grids = [(head.grid_height, head.grid_width) for head in self.spec.heads]
        return [head.shape[2:] for head in heads[: len(grids)]] == grids
