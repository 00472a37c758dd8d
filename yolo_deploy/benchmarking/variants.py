"""Export and open one model of a benchmark, at one size and precision, for any back end."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from yolo_deploy.backends.base import Backend, Runner, RunOptions
from yolo_deploy.backends.registry import choose_backend, is_engine, open_runner, require_backend
from yolo_deploy.compression.options import Int8Options
from yolo_deploy.conversion.export import export_model
from yolo_deploy.core.errors import UnavailableError, YoloDeployError
from yolo_deploy.core.spec import Precision
from yolo_deploy.importers.loading import Source


class SourceLoader:
    """Loads an unexported model when it is needed, and holds it until it is released."""

    def __init__(self, load: Callable[[], Source]) -> None:
        self._load = load
        self._source: Source | None = None

    def get(self) -> Source:
        self._source = self._source or self._load()
        return self._source

    def release(self) -> None:
        self._source = None


@dataclass(frozen=True)
class ModelVariant:
    """A model at one input size and one precision."""

    model: str
    """The model as the user named it."""
    source: SourceLoader | Path
    """The loader of an unexported model, or the path of an exported file or an engine."""
    name: str
    """The name of its exported file without the suffix, such as yolov4-608-fp16."""
    precision: Precision
    int8: Int8Options | None = None

    def open(
        self, backend: Backend, options: RunOptions, folder: Path, will_export: bool
    ) -> tuple[Runner, list[Path]]:
        """Open the model on a back end, and return it with the files that a user would deploy.

        Args:
            folder: Where its ONNX file and its engines are written, unless they are there already.
            will_export: Whether any back end of the benchmark runs ONNX files.

        Raises:
            UnavailableError: This back end cannot run the model here, though others may.
        """
        if isinstance(self.source, Path):
            choose_backend(self.source, options)  # This refuses a format that it does not run.
        elif not {"onnx", "source"}.intersection(backend.formats):
            raise UnavailableError("it runs neither ONNX files nor source models.")
        if self.precision not in backend.precisions:
            raise UnavailableError(f"it has no {self.precision.upper()} rows.")
        require_backend(backend, options)  # This comes first, so that no export is wasted.
        if isinstance(self.source, Path) or "onnx" in backend.formats:
            return _open_file(self._export(folder), backend, options, folder)
        # The back end may modify the loaded model in place, so it is exported first. A failed
        # export is reported when another back end needs it, and does not stop this row.
        if will_export:
            with suppress(YoloDeployError):
                self._export(folder)
        runner = open_runner(self.source.get(), replace(options, precision=self.precision))
        self.source.release()
        return runner, []

    def _export(self, folder: Path) -> Path:
        if isinstance(self.source, Path):
            return self.source
        if not (onnx := folder / f"{self.name}.onnx").exists():
            export_model(self.source.get(), self.precision, onnx, self.int8)
        return onnx


def _open_file(
    path: Path, backend: Backend, options: RunOptions, folder: Path
) -> tuple[Runner, list[Path]]:
    """Open an exported file or an engine, after the back end has compiled it if it needs to."""
    try:
        if is_engine(path):
            return open_runner(path, options), [path]
        folder.mkdir(parents=True, exist_ok=True)
        if (compiled := backend.compile(path, folder, options)) != path:
            return backend.open(compiled, options), [path, compiled]
    except YoloDeployError as error:
        # An engine that cannot be built or loaded on this machine must not stop the other rows.
        raise UnavailableError(str(error)) from error
    return open_runner(path, options), [path]
