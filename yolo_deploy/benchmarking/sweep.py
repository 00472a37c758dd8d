"""Run every model, size, precision and batch of a benchmark's plan on each back end."""

import platform
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from yolo_deploy.backends.base import Backend, RunOptions, gpu_ordinal
from yolo_deploy.backends.cuda.device import first_device, open_device
from yolo_deploy.backends.registry import BACKENDS, all_backends, model_format, open_runner
from yolo_deploy.benchmarking.plan import BenchmarkPlan
from yolo_deploy.benchmarking.resume import MeasuredRow, ResumeCache, file_fingerprints
from yolo_deploy.benchmarking.rows import BenchmarkRow, can_be_scored, measure_row
from yolo_deploy.benchmarking.timing import describe_cpu
from yolo_deploy.benchmarking.variants import ModelVariant, SourceLoader
from yolo_deploy.compression.options import int8_options
from yolo_deploy.conversion.export import artifact_name
from yolo_deploy.core import progress
from yolo_deploy.core.errors import (
    Int8RefusedError,
    UnavailableError,
    YoloDeployError,
    list_some,
)
from yolo_deploy.core.spec import ModelSpec, Size, task_of
from yolo_deploy.graph.artifact import load_artifact
from yolo_deploy.graph.metadata import OnnxMetadata
from yolo_deploy.importers.loading import load_source
from yolo_deploy.inference.predictor import Predictor
from yolo_deploy.io.datasets import Dataset
from yolo_deploy.io.datasets.average_precision import detections_needed
from yolo_deploy.io.datasets.classes import unmatched_classes
from yolo_deploy.io.datasets.dataset import Sample
from yolo_deploy.io.datasets.summary import summarize
from yolo_deploy.io.files import existing_file
from yolo_deploy.tasks.base import Task

# Unexported models stay in memory after they are checked, until their files add up to this much.
# Those past the limit are loaded again when their turn comes.
MAX_LOADED_MODEL_BYTES = 2**29


class Sweep:
    """Measures the rows of a plan.

    Every input is checked in the constructor, so a mistake in the last model is reported before
    anything is measured.

    Attributes:
        inputs: The files that the sweep reads, which no output may replace.
        cache: The rows and files from which an interrupted sweep resumes.
    """

    def __init__(self, plan: BenchmarkPlan) -> None:
        self._plan = plan
        self._task: Task | None = None
        self._dataset: Dataset | None = None
        self._notes: set[str] = set()
        self._models_by_name = defaultdict[str, set[str]](set)
        self._loaded_bytes = 0
        self._started: set[str] = set()
        self._skip_reasons: dict[str, str] = {}
        artifacts = _read_artifacts(plan)
        is_int8 = "int8" in plan.precisions
        self._int8 = int8_options(is_int8, plan.calib, plan.max_ap_drop, "`int8=True`")
        self.inputs = [path for path in (plan.data, plan.calib) if path]
        self._variants: list[ModelVariant] = []
        for model in plan.models:
            if model in artifacts:
                self._variants.append(self._artifact_variant(model, artifacts[model]))
            else:
                self._variants += self._source_variants(model)
        self._targets = _backends_and_devices(plan)
        samples: Sequence[Sample] = self._dataset.samples if self._dataset else ()
        self.inputs += [sample.path for sample in samples]
        self.inputs += self._int8.images if self._int8 else ()
        classes, gpu = self._dataset and self._dataset.classes, first_device()
        machine = (platform.node(), describe_cpu(), gpu and gpu.name)
        self.cache = ResumeCache(plan, samples, classes, file_fingerprints(self.inputs), machine)

    def run(self) -> Iterator[MeasuredRow]:
        """Yield each row as it is measured. A note explains each one that is left out."""
        if done := len(self.cache.rows):
            self._note(f"Carrying on from {done} rows that an interrupted run measured.")
        for index, variant in enumerate(self._variants):
            try:
                yield from self._run_variant(variant, self.cache.folder / str(index))
            except Int8RefusedError as error:
                self._note(f"{variant.name} is left out: {error}")
            is_shared = any(later.source is variant.source for later in self._variants[index + 1 :])
            if isinstance(variant.source, SourceLoader) and not is_shared:
                variant.source.release()

    def require_rows(self) -> None:
        """Raise an error if a back end that the plan names gave no row, or if no back end ran."""
        if missing := [name for name in self._plan.backends if name not in self._started]:
            reason = self._skip_reasons.get(missing[0], "see above.")
            raise UnavailableError(f"{missing[0]} did not run: {reason}")
        if not self._started:
            raise YoloDeployError("no back end could run, for the reasons above.")

    def _run_variant(self, variant: ModelVariant, folder: Path) -> Iterator[MeasuredRow]:
        max_det = detections_needed(self._dataset) if self._dataset else None
        will_export = any("onnx" in backend.formats for backend, _ in self._targets)
        for (backend, device), batch in product(self._targets, self._plan.batches):
            key = f"{folder.name} {backend.name} {device} {batch}"
            if key not in self.cache.rows:
                options = RunOptions(backend.name, device, batch, max_det=max_det)
                try:
                    runner, files = variant.open(backend, options, folder, will_export)
                except UnavailableError as error:
                    self._note(f"{backend.name} on {device} is left out: {error}")
                    self._skip_reasons[backend.name] = str(error)
                    continue
                with Predictor(runner) as predictor:
                    self.cache.add(key, MeasuredRow(self._measure(predictor, variant), files))
            self._started.add(backend.name)
            yield self.cache.rows[key]

    def _measure(self, predictor: Predictor, variant: ModelVariant) -> BenchmarkRow:
        spec, dataset = predictor.spec, self._dataset
        if dataset and not can_be_scored(predictor):
            metric = task_of(spec).metric
            self._note(
                f"{spec.name} has no {metric}: its thresholds are fixed, and are not those at "
                f"which {metric} is measured."
            )
        size = f"{spec.width}x{spec.height}"
        title = f"{spec.name} {size} {spec.precision} on {predictor.runner.name}"
        with progress.step(title, len(dataset.samples) if dataset else None) as advance:
            row = measure_row(predictor, dataset, self._plan.seconds, advance)
        # Models that share a name are told apart by their paths.
        is_ambiguous = len(self._models_by_name[artifact_name(spec)]) > 1
        return replace(row, model=variant.model) if is_ambiguous else row

    def _artifact_variant(self, model: str, spec: ModelSpec | None) -> ModelVariant:
        self.inputs.append(path := Path(model))
        if spec:
            self._check_model(spec)
            self._models_by_name[artifact_name(spec)].add(model)
        return ModelVariant(model, path, path.stem, spec.precision if spec else "fp32")

    def _source_variants(self, model: str) -> Iterator[ModelVariant]:
        plan = self._plan
        sizes: list[Size | None] = [*dict.fromkeys(plan.sizes)]
        for size in sizes or [None]:
            loader = SourceLoader(partial(load_source, model, plan.source_options(model, size)))
            spec, files = loader.get().spec, loader.get().files
            self._loaded_bytes += sum(file.stat().st_size for file in files)
            if self._loaded_bytes > MAX_LOADED_MODEL_BYTES:
                loader.release()
            self.inputs += files
            self._check_model(spec)
            for precision in dict.fromkeys(plan.precisions):
                name = artifact_name(replace(spec, precision=precision))
                self._models_by_name[name].add(model)
                int8 = self._int8 if precision == "int8" else None
                yield ModelVariant(model, loader, name, precision, int8)

    def _check_model(self, spec: ModelSpec) -> None:
        """Reject a model that cannot be compared or scored. The first call loads the dataset."""
        task = task_of(spec)
        if not self._task:
            self._task = task
            if self._plan.data:
                self._dataset = task.load_dataset(self._plan.data)
                self._note(summarize(self._dataset, "Data"))
        if task is not self._task:
            raise YoloDeployError(
                f"a {self._task.model_noun} and a {task.model_noun} are scored by different "
                f"measures, {self._task.metric} and {task.metric}. Benchmark them separately."
            )
        if self._dataset:
            self._check_classes(spec, self._dataset)

    def _check_classes(self, spec: ModelSpec, dataset: Dataset) -> None:
        """Match the model's classes to the dataset's, and note those that its score leaves out."""
        task = task_of(spec)
        matched = task.scored_classes(spec, dataset)
        if dataset.has_names and not spec.has_names:
            self._note(f"{spec.name} has no class names, so it takes the dataset's in their order.")
        lacking = unmatched_classes(dataset, matched)
        if lacking and task.has_boxes:
            self._note(
                f"{spec.name} lacks {len(lacking)} of the labelled classes, which are left out of "
                f"its {task.metric}: {list_some(lacking)}"
            )
        elif lacking:
            self._note(
                f"{len(lacking)} folders are not classes of {spec.name}: {list_some(lacking)}"
            )
        unused = [label for index, label in enumerate(spec.labels) if index not in matched]
        if unused and task.has_boxes:
            self._note(
                f"{len(unused)} classes are not in the dataset or {task.metric}: "
                f"{list_some(unused)}"
            )

    def _note(self, text: str) -> None:
        """Show a note once, though it may apply to many rows."""
        if text not in self._notes:
            self._notes.add(text)
            progress.note(text)


def _read_artifacts(plan: BenchmarkPlan) -> dict[str, ModelSpec | None]:
    """Return the spec of each model in the plan that is an exported file or an engine."""
    specs: dict[str, ModelSpec | None] = {}
    for model in plan.models:
        if model_format(path := Path(model)) == "engine":
            specs[model] = _engine_spec(existing_file(path), plan.device)
        elif model_format(path) == "onnx" and (spec := _exported_spec(path)):
            specs[model] = spec
    precisions = {spec.precision for spec in specs.values() if spec}
    # FP32 is the default, so it does not ask for a conversion.
    converts = len(plan.precisions) > 1 or not {*plan.precisions} <= {"fp32", *precisions}
    changes = (plan.weights, plan.names, plan.sizes, plan.spec, plan.family, converts)
    if specs.keys() == {*plan.models} and any(changes):
        raise YoloDeployError(
            f"{plan.models[0]} is finished, so `weights=`, `names=`, `sizes=`, `fp16=`, `int8=` "
            "and the like cannot change it. Leave them out, or name its source."
        )
    return specs


def _exported_spec(onnx: Path) -> ModelSpec | None:
    """Return an exported file's spec, or None for a third-party file, which needs exporting."""
    stored = OnnxMetadata(onnx)
    if not stored.is_exported:
        return None
    spec = stored.spec
    # A file that another tool has changed is fully parsed, which detects changes that cannot be
    # undone.
    return spec if stored.cpu_form() else load_artifact(onnx)[1]


def _engine_spec(engine: Path, device: str | None) -> ModelSpec | None:
    """Return an engine's spec, or None if it cannot run here. A note gives the reason later."""
    with suppress(YoloDeployError):
        runner = open_runner(engine, RunOptions(device=device, batch=1))
        runner.close()
        return runner.spec
    return None


def _backends_and_devices(plan: BenchmarkPlan) -> list[tuple[Backend, str]]:
    """Return each pair of a back end and a device that the plan tries."""
    if plan.device and (ordinal := gpu_ordinal(plan.device)) is not None:
        open_device(ordinal)  # A GPU that is named must exist.
    backends = [BACKENDS[name] for name in dict.fromkeys(plan.backends)] or all_backends()
    has_gpu = first_device() is not None
    return [
        (backend, device)
        for backend in backends
        for device in ([plan.device] if plan.device else backend.benchmark_devices(has_gpu))
    ]
