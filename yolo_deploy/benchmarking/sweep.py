"""Every model, size, precision and batch of a plan, on every back end that this machine has."""

import platform
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from yolo_deploy.backends.base import RunOptions, gpu_ordinal
from yolo_deploy.backends.cuda.device import first_device, open_device
from yolo_deploy.backends.registry import (
    BACKENDS,
    all_backends,
    is_artifact,
    is_engine,
    open_runner,
)
from yolo_deploy.benchmarking.journal import Journal, file_states
from yolo_deploy.benchmarking.machine import processor
from yolo_deploy.benchmarking.plan import BenchmarkPlan
from yolo_deploy.benchmarking.rows import Row, can_be_scored, measure_row
from yolo_deploy.benchmarking.variants import Variant, variant_name
from yolo_deploy.compression.request import int8_options
from yolo_deploy.conversion.export import artifact_name
from yolo_deploy.core import progress
from yolo_deploy.core.errors import Int8RefusedError, UnavailableError, YoloDeployError, some_of
from yolo_deploy.core.spec import ModelSpec
from yolo_deploy.graph.artifact import load_artifact
from yolo_deploy.importers.loading import load_source
from yolo_deploy.inference.classifier import Classifier
from yolo_deploy.inference.detector import Detector
from yolo_deploy.io.datasets import Dataset, load_dataset
from yolo_deploy.io.datasets.average_precision import detections_needed, require_evaluator
from yolo_deploy.io.datasets.classes import match_classes, unmatched_classes
from yolo_deploy.io.datasets.dataset import Sample
from yolo_deploy.io.datasets.summary import summarize
from yolo_deploy.io.files import numbered_names, write_atomically


class Sweep:
    """Checks every input when it is made, so that a mistake in the last model costs no wait."""

    def __init__(self, plan: BenchmarkPlan) -> None:
        self.plan = plan
        self.dataset: Dataset | None = None
        self._task: str | None = None
        self._noted: set[str] = set()
        self._namesakes = defaultdict[str, set[str]](set)
        self._int8 = int8_options("int8" in plan.precisions, plan.calib, plan.max_ap_drop)
        self.inputs = [path for path in (plan.data, plan.calib) if path]
        variants = [variant for model in plan.models for variant in self._variants(model)]
        self._targets = _targets(plan)
        samples: Sequence[Sample] = self.dataset.samples if self.dataset else ()
        classes = self.dataset and self.dataset.classes
        images = [*(sample.path for sample in samples), *(self._int8.images if self._int8 else ())]
        self.inputs += images
        gpu = first_device()
        machine = (platform.node(), processor(), gpu and gpu.name)
        self.journal = Journal(plan, samples, classes, file_states(self.inputs), machine)
        self._all = [
            replace(variant, folder=self.journal.folder / str(index))
            for index, variant in enumerate(variants)
        ]
        self.rows: list[Row] = []
        self.is_finished = False
        self.files: dict[int, list[Path]] = {}
        """The artifacts behind each row, by its position. A torch row has none."""

    def run(self) -> None:
        if done := len(self.journal.rows):
            self._note(f"Carrying on from {done} rows that an interrupted run measured.")
        reasons: dict[str, str] = {}
        refused: set[Path] = set()
        max_det = detections_needed(self.dataset) if self.dataset else None
        for variant, (name, device), batch in product(self._all, self._targets, self.plan.batches):
            key = f"{variant.folder.name} {name} {device} {batch}"
            options = RunOptions(name, device, batch, max_det=max_det)
            if variant.folder in refused:
                continue
            if key not in self.journal.rows:
                try:
                    backend = variant.open(BACKENDS[name], options)
                except Int8RefusedError as error:
                    self._note(f"{variant.name} is left out: {error}")
                    refused.add(variant.folder)
                    continue
                except UnavailableError as error:
                    self._note(f"{name} on {device} is left out: {error}")
                    reasons[name] = str(error)
                    continue
                with (Classifier if self._task == "classify" else Detector)(backend) as runner:
                    row = self._measure(runner)
                if len(self._namesakes[artifact_name(runner.spec)]) > 1:
                    row = replace(row, model=variant.model)
                self.journal.add(key, row)
            if files := variant.files(BACKENDS[name], options):
                self.files[len(self.rows)] = files
            self.rows.append(self.journal.rows[key])
        self.is_finished, started = True, {row.backend for row in self.rows}
        if missing := [name for name in self.plan.backends if name not in started]:
            raise UnavailableError(
                f"{missing[0]} did not run: {reasons.get(missing[0], 'see above.')}"
            )
        if not started:
            raise YoloDeployError("no back end could run, for the reasons above.")

    def keep(self, position: int, folder: Path) -> list[Path]:
        """Copy a row's artifacts out of the journal, under names that no other file has."""
        kept = []
        for file in self.files[position]:
            target = file
            if file.is_relative_to(self.journal.folder):
                names = (folder / name for name in numbered_names(file.stem, file.suffix))
                target = next(name for name in names if not name.exists())
                write_atomically(target, file.read_bytes())
            kept.append(target)
        return kept

    def _variants(self, model: str) -> Iterator[Variant]:
        plan = self.plan
        if is_artifact(path := Path(model)):
            self.inputs.append(path)
            if spec := self._spec_of(path):
                self._admit(spec)
                self._namesakes[artifact_name(spec)].add(model)
            yield Variant(model, path, path.stem, "fp32", None, Path())
            return
        sizes: list[str | None] = [*dict.fromkeys(plan.sizes)] if plan.sizes else [None]
        for size in sizes:
            load = partial(load_source, model, plan.source_options(model, size))
            source = load()
            self.inputs += source.files
            self._admit(source.spec)
            for precision in dict.fromkeys(plan.precisions):
                int8 = self._int8 if precision == "int8" else None
                self._namesakes[name := variant_name(source, precision)].add(model)
                yield Variant(model, load, name, precision, int8, Path())

    def _spec_of(self, artifact: Path) -> ModelSpec | None:
        if not is_engine(artifact):
            return load_artifact(artifact)[1]
        # An engine that cannot run here is left out, with its reason, when its turn comes.
        with suppress(YoloDeployError):
            (engine := open_runner(artifact, RunOptions(device=self.plan.device, batch=1))).close()
            return engine.spec
        return None

    def _admit(self, spec: ModelSpec) -> None:
        if not self._task:
            self._task = spec.task
            data, has_boxes = self.plan.data, spec.task != "classify"
            self.dataset = load_dataset(data, has_boxes=has_boxes) if data else None
            if self.dataset:
                self._note(summarize(self.dataset, "Data"))
            if self.dataset and spec.heads:
                require_evaluator()
        if spec.task != self._task:
            raise YoloDeployError(
                "detectors and classifiers have no measure in common. Bench apart."
            )
        if self.dataset:
            self._match_classes(spec, self.dataset)

    def _match_classes(self, spec: ModelSpec, dataset: Dataset) -> None:
        """Refuse a model that cannot be scored, and note the classes that its score leaves out."""
        matched = match_classes(spec, dataset)
        if dataset.has_names and not spec.has_names:
            self._note(f"{spec.name} has no class names, so it takes the dataset's in their order.")
        lacking = unmatched_classes(dataset, matched)
        if lacking and spec.task == "classify":
            self._note(f"{len(lacking)} folders are not classes of {spec.name}: {some_of(lacking)}")
        elif lacking:
            self._note(
                f"{spec.name} lacks {len(lacking)} of the labelled classes, which are left out of "
                f"its AP: {some_of(lacking)}"
            )
        left = [label for index, label in enumerate(spec.labels) if index not in matched]
        if left and spec.task == "detect":
            self._note(f"{len(left)} classes are not in the dataset or AP: {some_of(left)}")

    def _measure(self, runner: Detector | Classifier) -> Row:
        backend, spec, dataset = runner.runner, runner.spec, self.dataset
        if dataset and isinstance(runner, Detector) and not can_be_scored(runner):
            self._note(f"{spec.name} has no AP: its thresholds are fixed at others than AP's.")
        title = f"{spec.name} {spec.width}x{spec.height} {spec.precision} on {backend.name}"
        with progress.step(title, len(dataset.samples) if dataset else None) as advance:
            return measure_row(runner, dataset, self.plan.seconds, advance)

    def _note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            progress.note(text)


def _targets(plan: BenchmarkPlan) -> list[tuple[str, str]]:
    """Each back end with the devices to try it on."""
    if plan.device and (ordinal := gpu_ordinal(plan.device)) is not None:
        open_device(ordinal)
    backends = [BACKENDS[name] for name in dict.fromkeys(plan.backends)] or all_backends()
    has_gpu = first_device() is not None
    return [
        (backend.name, device)
        for backend in backends
        for device in ([plan.device] if plan.device else backend.benchmark_devices(has_gpu))
    ]
