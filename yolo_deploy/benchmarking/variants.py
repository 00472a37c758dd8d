"""One model at one size and precision, and the files that each back end needs to run it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from yolo_deploy.backends.base import Backend, Runner, RunOptions
from yolo_deploy.backends.registry import choose_backend, is_engine, open_runner, require_backend
from yolo_deploy.compression.request import Int8Options
from yolo_deploy.conversion.export import artifact_name, export_model
from yolo_deploy.core.errors import UnavailableError, YoloDeployError
from yolo_deploy.core.spec import Precision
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

    def files(self, backend: Backend, options: RunOptions) -> list[Path]:
        """Return the files to ship, making any that are missing. The last one is what runs."""
        if not isinstance(self.source, Path) and "onnx" not in backend.formats:
            return []
        onnx = self.source if isinstance(self.source, Path) else self.folder / f"{self.name}.onnx"
        if not (isinstance(self.source, Path) or onnx.exists()):
            export_model(self.source(), self.precision, onnx, self.int8)
        if is_engine(onnx):
            return [onnx]
        try:
            return [*dict.fromkeys([onnx, backend.compile(onnx, self.folder, options)])]
        except YoloDeployError as error:
            # A runtime that does not suit this machine must not cost the other rows.
            raise UnavailableError(str(error)) from error

    def open(self, backend: Backend, options: RunOptions) -> Runner:
        source = self.source
        if isinstance(source, Path):
            choose_backend(source, options)
        elif self.precision not in backend.precisions:
            raise UnavailableError(f"it has no {self.precision.upper()} rows.")
        require_backend(backend, options)  # Before an export that might then serve nothing.
        if files := self.files(backend, options):
            return open_runner(files[-1], options)
        assert not isinstance(source, Path)
        return open_runner(source(), replace(options, precision=self.precision))


def variant_name(model: Source, precision: Precision) -> str:
    return artifact_name(replace(model.spec, precision=precision))
