"""Quantization-aware training (QAT): train an INT8 model to match its FP32 original.

The FP32 model is the teacher, so the images need no labels.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from yolo_deploy.compression.calibration import calibrate, quantizable_layers
from yolo_deploy.compression.error_estimator import (
    BOX_COST,
    RUNTIMES,
    SCORE_COST,
    WORST_BOX_ERROR,
    ErrorEstimator,
)
from yolo_deploy.compression.inputs import even_sample, inputs_on_disk
from yolo_deploy.compression.search import choose_layers
from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.progress import Advance
from yolo_deploy.core.spec import task_of
from yolo_deploy.graph.artifact import serialize, strip_doc_strings
from yolo_deploy.graph.passes.qdq import Calibration, QatState
from yolo_deploy.graph.passes.standardize import standardize
from yolo_deploy.importers.checkpoint import Checkpoint
from yolo_deploy.importers.darknet.model import DarknetModel, darknet_source, describe
from yolo_deploy.io.datasets import calibration_set
from yolo_deploy.io.datasets.dataset import Sample, Split
from yolo_deploy.io.datasets.summary import summarize
from yolo_deploy.training.anchors import uses_anchors
from yolo_deploy.training.batches import BatchLoader, TrainingBatch
from yolo_deploy.training.decoding import decode_heads
from yolo_deploy.training.distributed import DistributedContext
from yolo_deploy.training.fake_quantization import FakeQuantizedModel
from yolo_deploy.training.losses import Losses
from yolo_deploy.training.objective import Objective, Scores
from yolo_deploy.training.options import TrainingOptions
from yolo_deploy.training.recipe import Recipe
from yolo_deploy.training.samples import load_samples
from yolo_deploy.training.splits import hold_out, note_overlap
from yolo_deploy.training.starting_model import StartingModel

# Each kind of parameter has the recipe's learning rate times its factor here. The weights must move
# slowly, because each one that changes its integer level adds noise.
_RATE_FACTORS = {"levels": 1.0, "bias": 0.7, "log_scale": 0.015, "log_widening": 1.5}


class QuantizationAware(Objective):
    """Calibrates the model as export does, and then trains its INT8 weights and ranges."""

    lower_is_better = True

    def __init__(
        self,
        options: TrainingOptions,
        start: StartingModel,
        recipe: Recipe,
        context: DistributedContext,
    ) -> None:
        self._teacher = _load_teacher(options, start)
        spec, source = self._teacher.spec, darknet_source(self._teacher)
        train = _unlabelled_samples(options.data, "train")
        if options.val:
            note_overlap(train, val := _unlabelled_samples(options.val, "val"))
        else:
            train, val = hold_out(train, options.data)
        val = [Sample(path, []) for path in even_sample([sample.path for sample in val])]
        samples, self.val_samples = load_samples(train, {}, spec, val)
        self._estimator: ErrorEstimator | None = None
        self._temporary_files = ExitStack()
        with progress.step(f"exporting {spec.name}", None):
            standardize(network := source.network(), spec)
        self._network = network
        with inputs_on_disk(even_sample([sample.path for sample in train]), spec) as inputs:
            layer_macs = quantizable_layers(network)
            calibration = calibrate(network, layer_macs, inputs)
            # Layers that are trained together lose accuracy if some are later returned to float,
            # so the INT8 layers are chosen before training.
            estimator = ErrorEstimator(network, spec, calibration, inputs)
            estimator.require_objects("training", "data")
            chosen = context.run_on_main(
                lambda: choose_layers(estimator, layer_macs, len(inputs), recipe.int8_budget)
            )
        if not chosen:
            raise YoloDeployError(
                f"no layer of {spec.name} takes INT8 within {recipe.int8_budget:g} AP. Raise "
                "int8_budget to 2 with `settings=`."
            )
        progress.note(
            f"{len(chosen)} of the {len(layer_macs)} layers that can be INT8 will be trained."
        )
        kernels = {name: kernel for name, kernel in calibration.kernels.items() if name in chosen}
        calibration, device = replace(calibration, kernels=kernels), context.device
        strip_doc_strings(network)
        self._serialized_network = serialize(network)
        self._teacher_module = source.module.to(device)
        self.model = FakeQuantizedModel(network, calibration).to(device)
        self.loader = BatchLoader(samples, spec, recipe, options.epochs, options.seed, size_step=0)

    def parameter_groups(self) -> list[dict[str, Any]]:
        parameters, rate = [*self.model.named_parameters()], self.loader.recipe.learning_rate
        return [
            {
                "params": [p for n, p in parameters if n.endswith(kind)],
                "lr": rate * factor,
                "weight_decay": 0,
            }
            for kind, factor in _RATE_FACTORS.items()
        ]

    def losses(self, outputs: Sequence[Tensor], batch: TrainingBatch) -> Losses:
        """Return the errors from which INT8 export estimates the drop in AP."""
        with torch.no_grad():
            teacher_outputs = self._teacher_module(batch.images)
        if not uses_anchors(self._teacher.spec):  # The outputs need no decoding.
            return {"score": SCORE_COST * (outputs[0] - teacher_outputs[0]).square().sum()}
        (boxes, scores), (true_boxes, true_scores) = map(self._decode, (outputs, teacher_outputs))
        true_sizes = (true_boxes[..., 2:] - true_boxes[..., :2]).clamp(min=1).tile(2)
        box_errors = ((boxes - true_boxes) / true_sizes).square().clamp(max=WORST_BOX_ERROR)
        return {
            "score": SCORE_COST * (scores - true_scores).square().sum(),
            "box": BOX_COST * (true_scores.amax(2) * box_errors.mean(2)).sum(),
        }

    def _decode(self, raw: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        spec = self._teacher.spec
        decoder = spec.heads[0].decoder
        predicted = decode_heads([x.logit(1e-6) if decoder.is_activated else x for x in raw], spec)
        return predicted.boxes, predicted.scores(decoder)

    def checkpoint(self, model: nn.Module) -> Checkpoint:
        assert isinstance(model, FakeQuantizedModel)
        spec = self._teacher.spec
        state = QatState(self._serialized_network, (spec.width, spec.height), model.calibration())
        return Checkpoint(self._teacher, state)

    def scores(self, checkpoint: Checkpoint, advance: Advance) -> Scores:
        """Return export's estimate of the drop in accuracy, with every trained layer in INT8."""
        assert checkpoint.qat_state
        calibration = checkpoint.qat_state.calibration
        self._estimator = self._estimator or self._validation_estimator(calibration)
        self._estimator.set_calibration(calibration)
        drops = {str(name): self._estimator.ap_drop(calibration.kernels, name) for name in RUNTIMES}
        advance(len(self.val_samples))
        metric = task_of(self._teacher.spec).metric
        return {f"estimated {metric} drop": max(drops.values()), **drops}

    def close(self) -> None:
        self._temporary_files.close()

    def _validation_estimator(self, calibration: Calibration) -> ErrorEstimator:
        """Run the FP32 model on the validation images, and keep its results until `close`."""
        spec, paths = self._teacher.spec, [sample.source.path for sample in self.val_samples]
        with ExitStack() as stack:
            inputs = stack.enter_context(inputs_on_disk(paths, spec))
            estimator = ErrorEstimator(self._network, spec, calibration, inputs)
            estimator.require_objects("validation", "val")
            self._temporary_files = stack.pop_all()
        return estimator


def _unlabelled_samples(path: Path, split: Split) -> Sequence[Sample]:
    """Return a split's images without their labels, since the teacher's outputs replace them."""
    dataset = calibration_set(path, split)
    progress.note(summarize(dataset, "Training data" if split == "train" else "Validation data"))
    return [Sample(sample.path, []) for sample in dataset.samples]


def _load_teacher(options: TrainingOptions, start: StartingModel) -> DarknetModel:
    if not start.has_head_weights:
        raise YoloDeployError(
            "`qat=True` needs a trained model. Give all its weights with `weights=`."
        )
    if options.classes:
        raise YoloDeployError("`qat=True` keeps the model's classes. Leave out `classes=`.")
    spec = describe(start.architecture)
    if start.names and len(start.names) != len(spec.labels):
        raise YoloDeployError(
            f"there are {len(start.names)} names for the model's {len(spec.labels)} classes. "
            "Give those that it was trained with, with `names=`."
        )
    return DarknetModel(
        start.architecture, start.weights, replace(spec, labels=start.names or spec.labels)
    )
