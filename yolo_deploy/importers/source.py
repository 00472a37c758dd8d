"""Source: a trained model that is ready for export, whichever format it was loaded from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import onnx_ir as ir

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.extras import require
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph.artifact import load_fp32_network
from yolo_deploy.graph.passes.qdq import QatState
from yolo_deploy.graph.probing import Probe, layer_probe

if TYPE_CHECKING:
    from torch import nn


class Source(ABC):
    """A loaded model. It provides its network as ONNX, and runs the original to check an export."""

    title: str
    """The name that reports use for the original model, as in "compared with PyTorch"."""
    spec: ModelSpec
    files: tuple[Path, ...]
    """The files that the model was loaded from."""
    qat_state: QatState | None = None
    """The result of quantization-aware training, if the model had any."""

    @abstractmethod
    def network(self) -> ir.Model:
        """Return the network in FP32, with a dynamic batch, ending at the raw heads."""

    @abstractmethod
    def heads(self, pixels: Array) -> list[Array]:
        """Return the raw heads as the original computes them, independently of `network`."""

    @abstractmethod
    def layers(self, pixels: Array) -> dict[str, Array]:
        """Return each convolution's output for one image, in order, by its ONNX node's name."""

    def resized(self, width: int, height: int) -> "Source":
        """Return the same model with another input size. No file is read again."""
        source = self._at_size(width, height)
        source.spec = replace(self.spec, width=width, height=height, heads=source.spec.heads)
        source.files, source.qat_state = self.files, self.qat_state
        return source

    def _at_size(self, width: int, height: int) -> "Source":
        """Return a source with the network and the heads for this size."""
        raise YoloDeployError(f"the input size of {self.spec.name} cannot be changed.")


class ArtifactSource(Source):
    """An ONNX file that yolo-deploy exported, run in FP32 whatever its own precision is."""

    title = "ONNX Runtime"

    def __init__(self, path: Path, spec: ModelSpec) -> None:
        self.spec, self.files = spec, (path,)

    @cached_property
    def _model(self) -> ir.Model:
        return self.network()

    @cached_property
    def _head_probe(self) -> Probe:
        return Probe(self._model, self.spec.network_outputs)

    @cached_property
    def _layer_probe(self) -> Probe:
        return layer_probe(self._model)

    def network(self) -> ir.Model:
        return load_fp32_network(self.files[0])[0]

    def heads(self, pixels: Array) -> list[Array]:
        return [*self._head_probe(pixels).values()]

    def layers(self, pixels: Array) -> dict[str, Array]:
        return self._layer_probe(pixels)


class TorchSource(Source):
    """A model that runs in PyTorch.

    `make` builds its module when that is first needed. Each method asks for the module before it
    imports anything that needs torch, so that a missing torch gets a helpful message.
    """

    title = "PyTorch"

    def __init__(
        self, make: Callable[[], "nn.Module"], spec: ModelSpec, files: tuple[Path, ...]
    ) -> None:
        self._make, self.spec, self.files = make, spec, files

    @cached_property
    def module(self) -> "nn.Module":
        """The module, which returns a tuple of raw heads in the layout that the spec gives."""
        require("torch", "export")
        return self._make()

    def network(self) -> ir.Model:
        module = self.module
        from yolo_deploy.importers.pytorch.tracing import trace

        return trace(module, self.spec)

    def heads(self, pixels: Array) -> list[Array]:
        module = self.module
        from yolo_deploy.importers.pytorch.running import run_heads

        return run_heads(module, pixels)

    def layers(self, pixels: Array) -> dict[str, Array]:
        module = self.module
        from yolo_deploy.importers.pytorch.running import run_layers

        return run_layers(module, pixels)
