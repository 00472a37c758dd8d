"""A trained model before export, whatever it came as."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import onnx_ir as ir

from yolo_deploy.core.extras import require
from yolo_deploy.core.results import Array
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph.artifact import load_fp32_network
from yolo_deploy.graph.passes.qdq import QatState
from yolo_deploy.graph.probing import Probe, layer_probe

if TYPE_CHECKING:
    from torch import nn


class Source(ABC):
    title: str
    """What runs it, as in "compared with PyTorch"."""
    spec: ModelSpec
    files: tuple[Path, ...]
    qat_state: QatState | None = None
    """From quantization-aware training."""

    @abstractmethod
    def network(self) -> ir.Model:
        """In FP32, with a dynamic batch, ending at the raw heads."""

    @abstractmethod
    def heads(self, pixels: Array) -> list[Array]:
        """From the source itself, and not from `network`."""

    @abstractmethod
    def layers(self, pixels: Array) -> dict[str, Array]:
        """Each convolution's result for one image, in order, by the name of its ONNX node."""


class ArtifactSource(Source):
    """One of our own ONNX files, with FP32 arithmetic on whatever it has rounded."""

    title = "ONNX Runtime"

    def __init__(self, path: Path, spec: ModelSpec) -> None:
        self.spec, self.files = spec, (path,)

    @cached_property
    def _model(self) -> ir.Model:
        return self.network()

    def network(self) -> ir.Model:
        return load_fp32_network(self.files[0])[0]

    def heads(self, pixels: Array) -> list[Array]:
        return [*Probe(self._model, self.spec.network_outputs)(pixels).values()]

    def layers(self, pixels: Array) -> dict[str, Array]:
        return layer_probe(self._model)(pixels)


class TorchSource(Source):
    title = "PyTorch"

    def __init__(
        self, make: Callable[[], "nn.Module"], spec: ModelSpec, files: tuple[Path, ...]
    ) -> None:
        self._make, self.spec, self.files = make, spec, files

    @cached_property
    def module(self) -> "nn.Module":
        """Returns a tuple of raw heads, laid out as the spec's are."""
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
