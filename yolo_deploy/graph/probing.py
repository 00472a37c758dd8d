"""Read intermediate tensors of a graph, by running it on the CPU."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import INPUT
from yolo_deploy.graph.passes.cutting import set_graph_outputs
from yolo_deploy.graph.sessions import open_session, runtime_errors
from yolo_deploy.graph.topology import convolutions


def layer_tensors(model: ir.Model) -> dict[str, str]:
    """Return the name of each convolution's output tensor, by the name of its node."""
    return {str(conv.name): tensor for tensor, conv in convolutions(model).items()}


class Probe:
    """Runs a graph on one image, and returns the chosen tensors."""

    def __init__(self, model: ir.Model, tensors: Sequence[str] | Mapping[str, str]) -> None:
        """The results are keyed by the tensors' names, or by the keys if `tensors` is a mapping."""
        self._keys, model = list(tensors), model.clone()
        set_graph_outputs(model, tensors.values() if isinstance(tensors, Mapping) else tensors)
        batch = (model.graph.inputs[0].shape or [1])[0]
        self._copies = batch if isinstance(batch, int) else 1
        with runtime_errors():
            self._session = open_session(model)

    def __call__(self, pixels: Array) -> dict[str, Array]:
        with runtime_errors():
            results = self._session.run(None, {INPUT: np.repeat(pixels, self._copies, 0)})
        return {key: result[:1] for key, result in zip(self._keys, results, strict=True)}


def layer_probe(model: ir.Model) -> Probe:
    """Return a probe of every convolution's output."""
    return Probe(model, layer_tensors(model))
