"""Every model, size, precision and batch of a plan, on every back end that this machine has."""

import platform
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, count, product
from pathlib import Path

from yolo_deploy.bench.journal import Journal, file_states
from yolo_deploy.bench.machine import processor
from yolo_deploy.bench.plan import BACKENDS, Plan
from yolo_deploy.bench.rows import Row, can_be_scored, measure_row
from yolo_deploy.bench.variants import Variant, variant_name
from yolo_deploy.darknet.model import load_darknet
from yolo_deploy.datasets import load_dataset
from yolo_deploy.datasets.classes import match_classes
from yolo_deploy.datasets.scoring import evaluator
from yolo_deploy.errors import Int8RefusedError, UnavailableError, YoloDeployError
from yolo_deploy.files import write_atomically
from yolo_deploy.gpu.device import first_device, open_device
from yolo_deploy.progress import Reporter
from yolo_deploy.quantization.request import int8_request
from yolo_deploy.runtime.backend import gpu_ordinal, require_detector
from yolo_deploy.runtime.detector import Detector
from yolo_deploy.runtime.opening import is_artifact


class Sweep:
    """Checks every input when it is made, so that a mistake in the last model costs no wait."""

    def __init__(self, plan: Plan, reporter: Reporter) -> None:
        self.plan, self._reporter = plan, reporter
        self.dataset = load_dataset(plan.data) if plan.data else None
        if self.dataset:
            evaluator()
        self._int8 = int8_request("int8" in plan.precisions, plan.calib, plan.max_ap_drop)
        self.inputs = [path for path in (plan.data, plan.calib) if path]
        variants = [variant for model in plan.models for variant in self._variants(model)]
        self._targets = _targets(plan)
        samples = self.dataset.samples if self.dataset else ()
        images = [*(sample.path for sample in samples), *(self._int8.images if self._int8 else ())]
        self.inputs += images
        gpu = first_device()
        machine = (platform.node(), processor(), gpu and gpu.name)
        self.journal = Journal(plan, samples, file_states(self.inputs), machine)
        self._all = [
            replace(variant, folder=self.journal.folder / str(index))
            for index, variant in enumerate(variants)
        ]
        self.rows: list[Row] = []
        self.is_finished = False
        self.files: dict[int, list[Path]] = {}
        """The artifacts behind each row, by its position. A torch row has none."""
        self._noted: set[str] = set()

    def run(self) -> None:
        if done := len(self.journal.rows):
            self._note(f"Carrying on from {done} rows that an interrupted run measured.")
        reasons: dict[str, str] = {}
        refused: set[Path] = set()
        for variant, (name, device), batch in product(self._all, self._targets, self.plan.batches):
            key = f"{variant.folder.name} {name} {device} {batch}"
            if variant.folder in refused:
                continue
            if key not in self.journal.rows:
                try:
                    backend = variant.open(name, device, batch, self._reporter)
                except Int8RefusedError as error:
                    self._note(f"{variant.name} is left out: {error}")
                    refused.add(variant.folder)
                    continue
                except UnavailableError as error:
                    self._note(f"{name} on {device} is left out: {error}")
                    reasons[name] = str(error)
                    continue
                with Detector(backend) as detector:
                    self.journal.add(key, self._measure(detector))
            if name != "torch":
                self.files[len(self.rows)] = variant.files(name, batch)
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
                stems = chain([file.stem], (f"{file.stem}-{number}" for number in count(2)))
                names = (folder / f"{stem}{file.suffix}" for stem in stems)
                target = next(name for name in names if not name.exists())
                write_atomically(target, file.read_bytes())
            kept.append(target)
        return kept

    def _variants(self, model: str) -> Iterator[Variant]:
        plan = self.plan
        if is_artifact(path := Path(model)):
            self.inputs.append(path)
            yield Variant(path, path.stem, "fp32", None, Path())
            return
        sizes: list[str | None] = [*dict.fromkeys(plan.sizes)] if plan.sizes else [None]
        for size in sizes:
            load = partial(load_darknet, model, plan.weights_of(model), plan.names, size)
            source = load()
            self.inputs += source.files
            require_detector(source.spec)
            if self.dataset:
                match_classes(source.spec.labels, self.dataset)
            for precision in dict.fromkeys(plan.precisions):
                int8 = self._int8 if precision == "int8" else None
                yield Variant(load, variant_name(source, precision), precision, int8, Path())

    def _measure(self, detector: Detector) -> Row:
        backend, spec, dataset = detector.backend, detector.spec, self.dataset
        if dataset:
            if not can_be_scored(detector):
                self._note(f"{spec.name} has no AP: its thresholds are fixed at others than AP's.")
            matched = match_classes(spec.labels, dataset)
            if left := [label for index, label in enumerate(spec.labels) if index not in matched]:
                shown = ", ".join(left[:8]) + (", ..." if len(left) > 8 else "")
                self._note(f"{len(left)} classes are not in the dataset, so not in AP: {shown}")
        title = f"{spec.name} {spec.width}x{spec.height} {spec.precision} on {backend.name}"
        with self._reporter.task(title, len(dataset.samples) if dataset else None) as advance:
            return measure_row(detector, dataset, self.plan.seconds, advance)

    def _note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self._reporter.note(text)


def _targets(plan: Plan) -> list[tuple[str, str]]:
    """Each back end with the devices to try it on."""
    if plan.device and (ordinal := gpu_ordinal(plan.device)) is not None:
        open_device(ordinal)
    both = ["cpu", "cuda"] if first_device() else ["cpu"]
    usual = {"torch": both[-1:], "onnxruntime": both, "tensorrt": ["cuda"]}
    return [
        (backend, device)
        for backend in dict.fromkeys(plan.backends or BACKENDS)
        for device in ([plan.device] if plan.device else usual[backend])
    ]
