"""Quantization-aware training: the FP32 model teaches its INT8 self, so no labels are needed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from yolo_deploy.compression.calibration import calibrate, quantizable_layers
from yolo_deploy.compression.error_estimator import (
    BOX_COST,
    FORMS,
    SCORE_COST,
    WORST_BOX_ERROR,
    ErrorEstimator,
)
from yolo_deploy.compression.inputs import even_sample, inputs_on_disk
from yolo_deploy.compression.search import choose_layers
from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.progress import Advance
from yolo_deploy.graph.artifact import serialize, strip
from yolo_deploy.graph.passes.qdq import QatState
from yolo_deploy.graph.passes.standardize import standardize
from yolo_deploy.importers.checkpoint import Checkpoint
from yolo_deploy.importers.darknet.model import DarknetModel, describe
from yolo_deploy.importers.loading import darknet_source
from yolo_deploy.io.datasets import calibration_set
from yolo_deploy.io.datasets.dataset import Sample, Split
from yolo_deploy.io.datasets.summary import summarize
from yolo_deploy.training.batches import Batch, Batches
from yolo_deploy.training.distributed import DistributedContext
from yolo_deploy.training.examples import load_examples
from yolo_deploy.training.fake_quantization import FakeQuantizedModel
from yolo_deploy.training.job import Job
from yolo_deploy.training.losses import Losses
from yolo_deploy.training.objective import Objective, Scores
from yolo_deploy.training.predictions import predictions
from yolo_deploy.training.recipe import Recipe
from yolo_deploy.training.splits import hold_out, note_overlap
from yolo_deploy.training.start import Start

# Beside the recipe's rate. Weights must move slowly: each one that changes level is new noise.
_RATES = {"levels": 1.0, "bias": 0.7, "log_scale": 0.015, "log_widening": 1.5}


class QuantizationAware(Objective):
    lower_is_better = True

    def __init__(
        self, job: Job, start: Start, recipe: Recipe, processes: DistributedContext
    ) -> None:
        self._teacher = _teacher(job, start)
        spec, source = self._teacher.spec, darknet_source(self._teacher)
        train = _images(job.data, "train")
        if job.val:
            note_overlap(train, val := _images(job.val, "val"))
        else:
            train, val = hold_out(train, job.data)
        self.scored = [Sample(path, []) for path in even_sample([sample.path for sample in val])]
        examples = load_examples(train, {}, spec, self.scored)
        with progress.step(f"exporting {spec.name}", None):
            standardize(network := source.network(), spec)
        self._network = network
        with inputs_on_disk(even_sample([sample.path for sample in train]), spec) as inputs:
            work = quantizable_layers(network)
            calibration = calibrate(network, work, inputs)
            # Layers that learn together cannot be taken apart later without loss, so choose now.
            judge = ErrorEstimator(network, spec, calibration, inputs)
            judge.require_evidence("training", "--data")
            chosen = processes.from_first(
                lambda: choose_layers(judge, work, len(inputs), recipe.int8_budget)
            )
        if not chosen:
            raise YoloDeployError(
                f"no layer of {spec.name} takes INT8 within {recipe.int8_budget:g} AP. Raise that "
                "with --set int8_budget=2."
            )
        progress.note(f"{len(chosen)} of the {len(work)} layers that can be INT8 will be trained.")
        kernels = {name: kernel for name, kernel in calibration.kernels.items() if name in chosen}
        calibration, device = replace(calibration, kernels=kernels), processes.device
        strip(network)
        self._stored = serialize(network)
        self._fp32 = source.module.to(device)
        self.model = FakeQuantizedModel(network, calibration).to(device)
        self.batches = Batches(examples, spec, recipe, job.epochs, job.seed, stride=0)

    def parameter_groups(self) -> list[dict[str, Any]]:
        named, rate = [*self.model.named_parameters()], self.batches.recipe.learning_rate
        return [
            {
                "params": [p for n, p in named if n.endswith(kind)],
                "lr": rate * share,
                "weight_decay": 0,
            }
            for kind, share in _RATES.items()
        ]

    def losses(self, outputs: Sequence[Tensor], batch: Batch) -> Losses:
        """The costs that export estimates its drop in AP from."""
        with torch.no_grad():
            lessons = self._fp32(batch.images)
        heads = self._teacher.spec.heads
        if not heads or heads[0].kind == "detection":  # Their outputs are already scores and boxes.
            return {"score": SCORE_COST * (outputs[0] - lessons[0]).square().sum()}
        (boxes, scores), (true_boxes, true_scores) = map(self._decode, (outputs, lessons))
        sides = (true_boxes[..., 2:] - true_boxes[..., :2]).clamp(min=1).tile(2)
        box_errors = ((boxes - true_boxes) / sides).square().clamp(max=WORST_BOX_ERROR)
        return {
            "score": SCORE_COST * (scores - true_scores).square().sum(),
            "box": BOX_COST * (true_scores.amax(2) * box_errors.mean(2)).sum(),
        }

    def _decode(self, raw: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        spec = self._teacher.spec
        kind = spec.heads[0].kind
        found = predictions([x.logit(1e-6) if kind == "new_coords" else x for x in raw], spec)
        return found.boxes, found.scores(kind)

    def result(self, model: nn.Module) -> Checkpoint:
        assert isinstance(model, FakeQuantizedModel)
        spec = self._teacher.spec
        tuning = QatState(self._stored, (spec.width, spec.height), model.calibration())
        return Checkpoint(self._teacher, tuning)

    def scores(self, trained: Checkpoint, advance: Advance) -> Scores:
        """Export's own estimate, with all the trained layers in INT8."""
        assert trained.qat_state
        spec, calibration = self._teacher.spec, trained.qat_state.calibration
        with inputs_on_disk([sample.path for sample in self.scored], spec) as inputs:
            judge = ErrorEstimator(self._network, spec, calibration, inputs)
            judge.require_evidence("validation", "--val")
            drops = {str(form): judge.ap_drop(calibration.kernels, form) for form in FORMS}
        advance(len(self.scored))
        return {f"estimated {'AP' if spec.heads else 'top-1'} drop": max(drops.values()), **drops}


def _images(path: Path, split: Split) -> Sequence[Sample]:
    """Return a split's images without their labels, since the teacher takes the place of those."""
    dataset = calibration_set(path, split)
    progress.note(summarize(dataset, "Training data" if split == "train" else "Validation data"))
    return [Sample(sample.path, []) for sample in dataset.samples]


def _teacher(job: Job, start: Start) -> DarknetModel:
    if not start.is_whole:
        raise YoloDeployError("--qat needs a trained model. Give its whole weights with --weights.")
    if job.classes:
        raise YoloDeployError("--qat keeps the model's classes. Leave out --classes.")
    spec = describe(start.architecture)
    if start.names and len(start.names) != len(spec.labels):
        raise YoloDeployError(
            f"there are {len(start.names)} names for the model's {len(spec.labels)} classes. "
            "Give those that it was trained with, with --names."
        )
    return DarknetModel(
        start.architecture, start.weights, replace(spec, labels=start.names or spec.labels)
    )
