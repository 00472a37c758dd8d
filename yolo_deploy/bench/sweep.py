"""Every model on every back end that this machine has."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from yolo_deploy.bench.accuracy import evaluator
from yolo_deploy.bench.rows import Row, can_be_scored, measure_row
from yolo_deploy.darknet.model import DarknetModel, load_darknet
from yolo_deploy.datasets import Dataset
from yolo_deploy.datasets.classes import match_classes
from yolo_deploy.errors import UnavailableError, YoloDeployError
from yolo_deploy.exporter import export_model
from yolo_deploy.extras import require
from yolo_deploy.files import existing_file
from yolo_deploy.gpu.device import first_device, open_device
from yolo_deploy.runtime.backend import Backend, gpu_ordinal, require_detector
from yolo_deploy.runtime.detector import Detector
from yolo_deploy.runtime.opening import is_artifact, is_engine, open_backend, require_gpu
from yolo_deploy.spec import Precision, check_batch

BACKENDS = ("torch", "onnxruntime", "tensorrt")

Source = DarknetModel | Path


class Reporter(Protocol):
    def note(self, text: str) -> None: ...

    def task(self, title: str, total: int | None) -> AbstractContextManager[Callable[[int], None]]:
        """Shows progress. The function that it yields takes the number of steps just done."""


@dataclass(frozen=True)
class Sweep:
    models: Sequence[str]
    weights: Path | None = None
    names: Path | None = None
    sizes: Sequence[str] = ()
    precisions: Sequence[Precision] = ("fp32",)
    batches: Sequence[int] = (1,)
    backends: Sequence[str] = ()
    """Those that must run. With none named, all are tried, and one that cannot start is noted."""
    device: str | None = None
    seconds: float = 3.0

    def __post_init__(self) -> None:
        for batch in self.batches:
            check_batch(batch)
        if unknown := set(self.backends) - set(BACKENDS):
            raise YoloDeployError(f"{unknown.pop()} is not a back end: use {', '.join(BACKENDS)}.")
        artifacts = [existing_file(m) for m in self.models if is_artifact(Path(m))]
        if len(self.models) - len(artifacts) > 1 and self.weights:
            raise YoloDeployError("--weights is for one model. Put each beside its own cfg.")
        for_sources = self.weights or self.names or self.sizes or len(self.precisions) > 1
        if for_sources and len(artifacts) == len(self.models):
            raise YoloDeployError(
                f"{artifacts[0]} is finished, so --weights, --names, --size and --fp16 cannot "
                "change it. Leave them out, or name the cfg."
            )

    def sources(self, dataset: Dataset | None) -> list[Source]:
        """Loaded before anything is timed, so that a mistake in the last one costs no wait."""
        sources: list[Source] = []
        for model in self.models:
            if is_artifact(Path(model)):
                sources.append(Path(model))
                continue
            for size in self.sizes or [None]:  # type: ignore[list-item]
                sources.append(source := load_darknet(model, self.weights, self.names, size))
                require_detector(source.spec)
                if dataset:
                    match_classes(source.spec.labels, dataset)
        return sources

    def targets(self) -> list[tuple[str, str]]:
        """Each back end with the devices to try it on."""
        if self.device and (ordinal := gpu_ordinal(self.device)) is not None:
            open_device(ordinal)
        both = ["cpu", "cuda"] if first_device() else ["cpu"]
        usual = {"torch": both[-1:], "onnxruntime": both, "tensorrt": ["cuda"]}
        return [
            (backend, device)
            for backend in dict.fromkeys(self.backends or BACKENDS)
            for device in ([self.device] if self.device else usual[backend])
        ]


def run_sweep(sweep: Sweep, dataset: Dataset | None, reporter: Reporter) -> Iterator[Row]:
    if dataset:
        evaluator()
    targets, started = sweep.targets(), set[str]()
    reasons: dict[str, str] = {}
    for source in sweep.sources(dataset):
        # An artifact has its own precision, so it takes one turn.
        for precision in sweep.precisions[: 1 if isinstance(source, Path) else None]:
            with TemporaryDirectory() as folder:
                opener = _Opener(source, precision, Path(folder), reporter)
                for (name, device), batch in product(targets, sweep.batches):
                    try:
                        backend = opener.open(name, device, batch)
                    except UnavailableError as error:
                        if reasons.get(name) != str(error):
                            reporter.note(f"{name} on {device} is left out: {error}")
                        reasons[name] = str(error)
                        continue
                    started.add(name)
                    with Detector(backend) as detector:
                        yield _measure(detector, dataset, sweep.seconds, reporter)
    if missing := [name for name in sweep.backends if name not in started]:
        raise YoloDeployError(f"{missing[0]} did not run: {reasons[missing[0]]}")
    if not started:
        raise YoloDeployError("no back end could run, for the reasons above.")


def _measure(
    detector: Detector, dataset: Dataset | None, seconds: float, reporter: Reporter
) -> Row:
    backend, spec = detector.backend, detector.spec
    if dataset and not can_be_scored(detector):
        reporter.note(f"{spec.name} has no AP: its thresholds are fixed at other values than AP's.")
    if dataset:
        matched = match_classes(spec.labels, dataset)
        if unmatched := [label for i, label in enumerate(spec.labels) if i not in matched]:
            shown = ", ".join(unmatched[:8]) + (", ..." if len(unmatched) > 8 else "")
            reporter.note(f"{len(unmatched)} classes are not in the dataset, so not in AP: {shown}")
    title = f"{spec.name} {spec.precision} on {backend.name} ({backend.device})"
    with reporter.task(title, len(dataset.samples) if dataset else None) as advance:
        return measure_row(detector, dataset, seconds, advance)


class _Opener:
    """Starts back ends for one model, exporting it at most once."""

    def __init__(
        self, source: Source, precision: Precision, folder: Path, reporter: Reporter
    ) -> None:
        self._source, self._precision, self._reporter = source, precision, reporter
        self._exported = folder / "model.onnx"

    def open(self, name: str, device: str, batch: int) -> Backend:
        source = self._source
        if isinstance(source, Path) and is_engine(source) and name != "tensorrt":
            raise UnavailableError(f"{source} is an engine, which only TensorRT runs.")
        if name == "torch":
            if isinstance(source, Path):
                raise UnavailableError(f"{source} holds no PyTorch model. Name its cfg as well.")
            require("torch", "export")
            from yolo_deploy.baseline import open_torch

            return open_torch(source, self._precision, device, batch)
        if (ordinal := gpu_ordinal(device)) is not None:
            require_gpu(name, ordinal)
        elif name == "tensorrt":
            raise UnavailableError("it needs a GPU.")
        with self._reporter.task(f"preparing {name}", None):
            if isinstance(source, DarknetModel) and not self._exported.exists():
                export_model(source, self._precision, self._exported)
            artifact = source if isinstance(source, Path) else self._exported
            try:
                backend = open_backend(artifact, name, device, batch)
            except YoloDeployError as error:
                if name != "tensorrt" or is_engine(artifact):
                    raise
                # A TensorRT that does not suit this GPU must not cost the other rows.
                raise UnavailableError(str(error)) from error
        if backend.batch < batch:
            backend.close()
            raise UnavailableError(f"{source} takes batches up to {backend.batch}, not {batch}.")
        return backend
