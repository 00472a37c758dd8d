"""Chosen tensors inside a graph, for one image at a time."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import INPUT
from yolo_deploy.graph.passes.cutting import cut_at
from yolo_deploy.graph.sessions import open_session, runtime_errors
from yolo_deploy.graph.topology import convolutions


def layer_tensors(model: ir.Model) -> dict[str, str]:
    """Each convolution's output, by the name of its node."""
    return {str(conv.name): tensor for tensor, conv in convolutions(model).items()}


class Probe:
    def __init__(self, model: ir.Model, tensors: Sequence[str] | Mapping[str, str]) -> None:
        """Results go by the tensors' names, or by the keys of a mapping to them."""
        self._keys, model = list(tensors), model.clone()
        cut_at(model, tensors.values() if isinstance(tensors, Mapping) else tensors)
        batch = (model.graph.inputs[0].shape or [1])[0]
        self._copies = batch if isinstance(batch, int) else 1
        with runtime_errors():
            self._session = open_session(model)

    def __call__(self, pixels: Array) -> dict[str, Array]:
        with runtime_errors():
            results = self._session.run(None, {INPUT: np.repeat(pixels, self._copies, 0)})
        return {key: result[:1] for key, result in zip(self._keys, results, strict=True)}


def layer_probe(model: ir.Model) -> Probe:
    return Probe(model, layer_tensors(model))
