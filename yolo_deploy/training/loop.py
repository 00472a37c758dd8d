"""A run from start to finish: train an epoch, score it, save it."""

import hashlib
import time
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from itertools import islice
from typing import Any

import torch

from yolo_deploy.core import progress
from yolo_deploy.core.cpu import allowed_cores
from yolo_deploy.core.errors import YoloDeployError, some_of
from yolo_deploy.importers.darknet.cfg_writer import cfg_text
from yolo_deploy.io.datasets.dataset import Sample
from yolo_deploy.io.drawing import Annotator
from yolo_deploy.io.files import write_atomically
from yolo_deploy.training.distributed import DistributedContext
from yolo_deploy.training.history import Epoch, History
from yolo_deploy.training.job import Job
from yolo_deploy.training.objective import Objective
from yolo_deploy.training.plots import contact_sheet
from yolo_deploy.training.recipe import read_recipe
from yolo_deploy.training.run_folder import RunFolder
from yolo_deploy.training.start import load_start
from yolo_deploy.training.supervised import Supervised
from yolo_deploy.training.trainer import Trainer, arithmetic

_SHOWN_PICTURES = 16
_MOST_WORKERS = 4


class Run:
    """Checks all that it can when it is made. To resume, `job` may be None."""

    def __init__(
        self,
        job: Job | None,
        folder: RunFolder,
        resume: bool,
        processes: DistributedContext,
    ) -> None:
        self._folder, self._processes = folder, processes
        saved = processes.from_first(folder.reopen) if resume else None
        if not (job := job or (Job.from_json(saved["job"]) if saved else None)):
            raise YoloDeployError(f"{folder.path} has no last.pt, so there is nothing to resume.")
        if not saved:
            processes.from_first(folder.require_unused)
        self.job, self._lesson = job, _lesson(job, processes)
        self._optimizing = Trainer(self._lesson, processes)
        self._settings = self._describe()
        self.history = History([], self._lesson.lower_is_better)
        if saved:
            self._restore(saved)
        else:  # Only now, so that a mistake in the job leaves no folder behind.
            processes.from_first(folder.claim)

    def train(self, workers: int | None) -> None:
        batches, history, device = self._lesson.batches, self.history, self._processes.device
        if workers is None:  # On a CPU they would only take cores from the network.
            cores = allowed_cores() // self._processes.count
            workers = 0 if device.type == "cpu" else min(cores, _MOST_WORKERS)
        spec = batches.spec
        progress.note(
            f"Training {spec.name} at {spec.width}x{spec.height} on {len(batches.examples):,} "
            f"images, in {arithmetic(batches.recipe, device)} on {device}."
        )
        if not history.epochs:
            self._finish_epoch({})
            progress.note(f"At the start: {history.epochs[0].summary()}")
        self._processes.from_first(self._show_batch)
        while history.done < batches.epochs:
            if 0 < batches.recipe.patience <= history.done - history.best:
                progress.note(f"Stopping early: no gain since epoch {history.best}.")
                break
            started = time.monotonic()
            self._finish_epoch(losses := self._train_epoch(history.done, workers))
            progress.note(
                f"Epoch {history.done}/{batches.epochs}: loss {sum(losses.values()):.4g}, "
                f"{history.epochs[-1].summary()}, {time.monotonic() - started:.0f} s"
            )

    def _train_epoch(self, epoch: int, workers: int) -> dict[str, float]:
        batches, processes, totals = self._lesson.batches, self._processes, Counter[str]()
        mini_batches = batches.of_epoch(epoch, processes.rank, processes.count, workers)
        with progress.step(f"epoch {epoch + 1}/{batches.epochs}", batches.steps) as advance:
            for step in range(epoch * batches.steps, (epoch + 1) * batches.steps):
                own = list(islice(mini_batches, batches.recipe.accumulate))
                totals.update(self._optimizing.step(step, own))
                advance(1)
        return {name: total / batches.steps for name, total in totals.items()}

    def _finish_epoch(self, losses: dict[str, float]) -> None:
        history, lesson = self.history, self._lesson
        trained = lesson.result(self._optimizing.averaged)

        def score() -> dict[str, float]:
            with progress.step("scoring", len(lesson.scored)) as advance:
                return lesson.scores(trained, advance)

        def save() -> None:
            if history.done:
                if history.best == history.done:
                    self._folder.save_best(trained)
                self._folder.save_history(history)
            run = {"job": self.job.to_json(), "settings": self._settings}
            state = {"history": [*map(tuple, history.epochs)], "state": self._optimizing.state()}
            self._folder.save_last(trained, run | state)

        history.epochs.append(Epoch(losses, self._processes.from_first(score)))
        self._processes.from_first(save)

    def _show_batch(self) -> None:
        batches = self._lesson.batches
        count = min(batches.recipe.batch, _SHOWN_PICTURES)
        pictures = [batches.picture(*entry) for entry in batches.entries(0)[:count].tolist()]
        annotate = Annotator(batches.spec.labels)
        write_atomically(self._folder / "batch.jpg", contact_sheet(pictures, annotate))

    def _describe(self) -> dict[str, Any]:
        """All that a resumed run must share with the first, to end as it would have."""
        batches, model = self._lesson.batches, self._lesson.result(self._lesson.model).model
        teacher = [array for layer in model.weights for array in layer.values() if self.job.qat]
        return asdict(batches.recipe) | {
            "--epochs": batches.epochs,
            "--seed": batches.seed,
            "--qat": self.job.qat,
            "the network": cfg_text(model.architecture),
            "the classes": model.spec.labels,
            "the training data": _digest(example.sample for example in batches.examples),
            "the validation data": _digest(self._lesson.scored),
            "the images": _checksum([*(e.sample for e in batches.examples), *self._lesson.scored]),
            "the teacher": [zlib.crc32(array.tobytes()) for array in teacher],
        }

    def _restore(self, saved: dict[str, Any]) -> None:
        if changed := [key for key, was in saved["settings"].items() if was != self._settings[key]]:
            raise YoloDeployError(
                f"the run in {self._folder.path} cannot go on with a change in {some_of(changed)}. "
                f"Undo that, or start a new run with {self._folder / 'last.pt'} as the model."
            )
        self._optimizing.restore(saved["state"])
        self.history.epochs.extend(Epoch(*epoch) for epoch in saved["history"])
        progress.note(f"Resuming after epoch {self.history.done}.")


def _digest(samples: Iterable[Sample]) -> str:
    """Without folders or dates, so that a dataset may move."""
    facts = [(sample.path.name, sample.path.stat().st_size, sample.objects) for sample in samples]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _checksum(samples: Iterable[Sample]) -> int:
    """Return a checksum of the image files, which can change and keep their names and lengths."""
    checksum = 0
    for sample in samples:
        checksum = zlib.crc32(sample.path.read_bytes(), checksum)
    return checksum


def _lesson(job: Job, processes: DistributedContext) -> Objective:
    torch.manual_seed(job.seed)
    start = load_start(job)
    recipes = ["qat"] if job.qat else [] if start.weights else ["scratch"]
    recipe = read_recipe([*recipes, *filter(None, [job.recipe])], job.changes)
    if recipe.batch % (recipe.accumulate * processes.count):
        raise YoloDeployError(
            f"a batch of {recipe.batch} does not divide into {recipe.accumulate} mini-batches on "
            f"{processes.count} processes. Set batch to a multiple of "
            f"{recipe.accumulate * processes.count}."
        )
    if job.qat:
        from yolo_deploy.training.qat import QuantizationAware

        return QuantizationAware(job, start, recipe, processes)
    if not start.weights:
        progress.note(
            "Starting from scratch, which takes thousands of images. With fewer, give --weights "
            "or, for a built-in, --pretrained."
        )
    elif not start.is_whole:
        progress.note(f"The first {len(start.weights)} layers start from the backbone's weights.")
    return Supervised(job, start, recipe, processes)
