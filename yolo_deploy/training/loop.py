"""The training loop: train an epoch, validate it, and save it."""

import time
from collections import Counter
from itertools import islice
from typing import Any

from yolo_deploy.core import progress
from yolo_deploy.core.cpu import allowed_cores
from yolo_deploy.core.errors import YoloDeployError, list_some
from yolo_deploy.io.drawing import Annotator
from yolo_deploy.io.files import write_atomically
from yolo_deploy.training.distributed import DistributedContext
from yolo_deploy.training.fingerprint import changed_fingerprint_keys, fingerprint
from yolo_deploy.training.history import Epoch, History, TrainingResult
from yolo_deploy.training.objective import Objective
from yolo_deploy.training.options import TrainingOptions
from yolo_deploy.training.plots import contact_sheet
from yolo_deploy.training.recipe import read_recipe
from yolo_deploy.training.run_folder import RunFolder
from yolo_deploy.training.starting_model import load_starting_model
from yolo_deploy.training.supervised import Supervised
from yolo_deploy.training.trainer import Trainer, training_precision

_PLOTTED_IMAGES = 16
_MAX_WORKERS = 4


class TrainingRun:
    """One training run. Its constructor loads and checks everything, so that mistakes show early.

    To resume, `options` may be None, and those stored in last.pt are used.
    """

    def __init__(
        self,
        options: TrainingOptions | None,
        folder: RunFolder,
        resume: bool,
        context: DistributedContext,
    ) -> None:
        self._folder, self._context = folder, context
        saved = context.run_on_main(folder.reopen) if resume else None
        if not (options := options or (TrainingOptions.from_json(saved["job"]) if saved else None)):
            raise YoloDeployError(f"{folder.path} has no last.pt, so there is nothing to resume.")
        if not saved:
            context.run_on_main(folder.require_unused)
        self.options, self._objective = options, _make_objective(options, context)
        self._trainer = Trainer(self._objective, context)
        self._fingerprint = fingerprint(self._objective, options.qat)
        self.history = History([], self._objective.lower_is_better)
        if saved:
            self._restore(saved)
        else:  # The folder is made last, so that a mistake in the options leaves none behind.
            context.run_on_main(folder.claim)

    def train(self, workers: int | None) -> None:
        """Train until the last epoch, or until the recipe's patience runs out."""
        loader, history, device = self._objective.loader, self.history, self._context.device
        if workers is None:  # On a CPU, workers would only take cores from the network.
            cores = allowed_cores() // self._context.world_size
            workers = 0 if device.type == "cpu" else min(cores, _MAX_WORKERS)
        spec = loader.spec
        progress.note(
            f"Training {spec.name} at {spec.width}x{spec.height} on {len(loader.samples):,} "
            f"images, in {training_precision(loader.recipe, device)} on {device}."
        )
        if not history.epochs:
            self._finish_epoch({})
            progress.note(f"At the start: {history.epochs[0].summary()}")
        self._context.run_on_main(self._plot_first_batch)
        while history.completed < loader.epochs:
            if 0 < loader.recipe.patience <= history.completed - history.best:
                progress.note(f"Stopping early: no gain since epoch {history.best}.")
                break
            started = time.monotonic()
            self._finish_epoch(losses := self._train_epoch(history.completed, workers))
            progress.note(
                f"Epoch {history.completed}/{loader.epochs}: loss {sum(losses.values()):.4g}, "
                f"{history.epochs[-1].summary()}, {time.monotonic() - started:.0f} s"
            )

    def result(self) -> TrainingResult:
        history = self.history
        return TrainingResult(
            checkpoint=self._folder / "best.pt",
            best_epoch=history.best,
            history=tuple(history.epochs),
            is_worse_than_start=history.fitness(0) > history.fitness(history.best),
            data=self.options.data,
            qat=self.options.qat,
        )

    def close(self) -> None:
        self._objective.close()

    def _train_epoch(self, epoch: int, workers: int) -> dict[str, float]:
        loader, context, totals = self._objective.loader, self._context, Counter[str]()
        mini_batches = loader.batches(epoch, context.rank, context.world_size, workers)
        with progress.step(f"epoch {epoch + 1}/{loader.epochs}", loader.steps_per_epoch) as advance:
            for step in range(epoch * loader.steps_per_epoch, (epoch + 1) * loader.steps_per_epoch):
                accumulated = list(islice(mini_batches, loader.recipe.accumulate))
                totals.update(self._trainer.step(step, accumulated))
                advance(1)
        return {name: total / loader.steps_per_epoch for name, total in totals.items()}

    def _finish_epoch(self, losses: dict[str, float]) -> None:
        """Validate the averaged weights, add the epoch to the history, and save the run."""
        history, objective = self.history, self._objective
        checkpoint = objective.checkpoint(self._trainer.averaged)

        def score() -> dict[str, float]:
            with progress.step("scoring", len(objective.val_samples)) as advance:
                return objective.scores(checkpoint, advance)

        def save() -> None:
            if history.completed:
                if history.best == history.completed:
                    self._folder.save_best(checkpoint)
                self._folder.save_history(history)
            run = {"job": self.options.to_json(), "settings": self._fingerprint}
            state = {"history": [*map(tuple, history.epochs)], "state": self._trainer.state()}
            self._folder.save_last(checkpoint, run | state)

        history.epochs.append(Epoch(losses, self._context.run_on_main(score)))
        self._context.run_on_main(save)

    def _plot_first_batch(self) -> None:
        loader = self._objective.loader
        count = min(loader.recipe.batch, _PLOTTED_IMAGES)
        augmented = [loader.augmented_image(*entry) for entry in loader.entries(0)[:count].tolist()]
        annotate = Annotator(loader.spec.labels)
        write_atomically(self._folder / "batch.jpg", contact_sheet(augmented, annotate))

    def _restore(self, saved: dict[str, Any]) -> None:
        if changed := changed_fingerprint_keys(
            saved["settings"], self._fingerprint, self._objective
        ):
            raise YoloDeployError(
                f"the run in {self._folder.path} cannot go on with a change in "
                f"{list_some(changed)}. "
                f"Undo that, or start a new run with {self._folder / 'last.pt'} as the model."
            )
        self._trainer.restore(saved["state"])
        self.history.epochs.extend(Epoch(*epoch) for epoch in saved["history"])
        progress.note(f"Resuming after epoch {self.history.completed}.")


def _make_objective(options: TrainingOptions, context: DistributedContext) -> Objective:
    context.seed(options.seed)
    start = load_starting_model(options)
    recipes = ["qat"] if options.qat else [] if start.weights else ["scratch"]
    recipe = read_recipe([*recipes, *filter(None, [options.recipe])], options.settings)
    if recipe.batch % (recipe.accumulate * context.world_size):
        raise YoloDeployError(
            f"a batch of {recipe.batch} does not divide into {recipe.accumulate} mini-batches on "
            f"{context.world_size} processes. Set batch to a multiple of "
            f"{recipe.accumulate * context.world_size}."
        )
    if options.qat:
        from yolo_deploy.training.qat import QuantizationAware

        return QuantizationAware(options, start, recipe, context)
    if not start.weights:
        progress.note(
            "Starting from scratch, which takes thousands of images. With fewer, give `weights=` "
            "or, for a built-in network, `pretrained=True`."
        )
    elif not start.has_head_weights:
        progress.note(f"The first {len(start.weights)} layers start from the backbone's weights.")
    return Supervised(options, start, recipe, context)
