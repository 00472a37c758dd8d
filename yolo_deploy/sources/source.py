"""A trained model before export, whatever it came as."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import onnx_ir as ir

from yolo_deploy.extras import require
from yolo_deploy.graph.int8 import Tuning
from yolo_deploy.graph.topology import Array
from yolo_deploy.spec import ModelSpec

if TYPE_CHECKING:
    from torch import nn


class Source(ABC):
    title: str
    """What runs it, as in "compared with PyTorch"."""
    spec: ModelSpec
    files: tuple[Path, ...]
    tuning: Tuning | None = None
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
        from yolo_deploy.models.tracing import trace

        return trace(module, self.spec)

    def heads(self, pixels: Array) -> list[Array]:
        module = self.module
        from yolo_deploy.models.running import run_heads

        return run_heads(module, pixels)

    def layers(self, pixels: Array) -> dict[str, Array]:
        module = self.module
        from yolo_deploy.models.running import run_layers

        return run_layers(module, pixels)
