"""One model at one size and precision, and the files that each back end needs to run it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from yolo_deploy.backends.base import Runner
from yolo_deploy.backends.registry import is_engine, open_backend, require_device
from yolo_deploy.compression.request import Int8Options
from yolo_deploy.conversion.export import artifact_name, export_model
from yolo_deploy.core.errors import UnavailableError, YoloDeployError
from yolo_deploy.core.extras import require
from yolo_deploy.core.spec import Precision
from yolo_deploy.graph.metadata import OnnxMetadata
from yolo_deploy.importers.loading import Source


@dataclass(frozen=True)
class Variant:
    model: str
    """As the user named it."""
    source: Callable[[], Source] | Path
    """A finished artifact, or a function that loads the model: a sweep holds one at a time."""
    name: str
    precision: Precision
    int8: Int8Options | None
    folder: Path

    def files(self, backend: str, batch: int) -> list[Path]:
        """What a user needs to ship it on this back end. The last one is what runs."""
        onnx = self.source if isinstance(self.source, Path) else self.folder / f"{self.name}.onnx"
        if backend != "tensorrt" or is_engine(onnx):
            return [onnx]
        return [onnx, self.folder / f"{onnx.stem}-batch{batch}.engine"]

    def open(self, name: str, device: str, batch: int, max_det: int | None) -> Runner:
        """`max_det` is the number of boxes in an image that the back end must have room for."""
        source = self.source
        if isinstance(source, Path) and is_engine(source) and name != "tensorrt":
            raise UnavailableError(f"{source} is an engine, which only TensorRT runs.")
        if name == "torch":
            return self._open_torch(device, batch, max_det)
        gpu = require_device(name, device)  # Before an export that might then serve nothing.
        onnx, *engines = self.files(name, batch)
        if not (isinstance(source, Path) or onnx.exists()):
            export_model(source(), self.precision, onnx, self.int8)
        if not engines:
            return open_backend(onnx, name, device, batch, max_det=max_det)
        from yolo_deploy.backends.tensorrt.builder import BuildOptions
        from yolo_deploy.conversion.build import build_file

        try:
            if not engines[0].exists():
                rows = OnnxMetadata(onnx).spec.with_room_for(max_det).rows
                build_file(onnx, engines[0], BuildOptions(batch, max_det=rows), gpu)
            return open_backend(engines[0], name, device, batch)
        except YoloDeployError as error:
            # A TensorRT that does not suit this GPU must not cost the other rows.
            raise UnavailableError(str(error)) from error

    def _open_torch(self, device: str, batch: int, max_det: int | None) -> Runner:
        if isinstance(self.source, Path):
            raise UnavailableError(
                f"{self.source} holds no PyTorch model. Name its source as well."
            )
        if self.precision == "int8":
            raise UnavailableError("it has no INT8 rows.")
        require("torch", "export")
        from yolo_deploy.backends.torch.runners import open_torch

        return open_torch(self.source(), self.precision, device, batch, max_det)


def variant_name(model: Source, precision: Precision) -> str:
    return artifact_name(replace(model.spec, precision=precision))
