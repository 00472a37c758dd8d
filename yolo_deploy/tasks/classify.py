"""Image classification: the probability of each class."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from yolo_deploy.core.progress import Advance
from yolo_deploy.core.results import Array, Classification
from yolo_deploy.core.spec import ModelSpec, Output, Thresholds
from yolo_deploy.core.tolerances import TOLERANCES, Tolerance
from yolo_deploy.graph.ops import Op, SelectBoxes, Value, constant
from yolo_deploy.tasks.base import Comparison, ImageOutputs, Predict, Task

if TYPE_CHECKING:
    from yolo_deploy.io.datasets.dataset import Dataset

OUTPUT = "probabilities"
# INT8 export measures a classifier as a detector that always predicts this one box.
_WHOLE_IMAGE = np.array([[0, 0, 1, 1]], np.float32)


class Classify(Task):
    name = command = "classify"
    model_noun, result_noun, predictor = "classifier", "classes", "Classifier"
    metric, metric_key = "top-1", "top1"
    has_boxes = False

    def network_output_sizes(self, spec: ModelSpec) -> dict[str, int]:
        return {OUTPUT: len(spec.labels)}

    def outputs(self, spec: ModelSpec) -> tuple[Output, ...]:
        return (Output(OUTPUT, "float32", (len(spec.labels),)),)

    def postprocess(
        self, op: Op, network_outputs: Sequence[Value], select_boxes: SelectBoxes, spec: ModelSpec
    ) -> Sequence[Value]:
        """The network ends with its softmax, so nothing follows it."""
        return network_outputs

    def result(
        self, outputs: ImageOutputs, image: object, spec: ModelSpec, thresholds: Thresholds
    ) -> Classification:
        return Classification(outputs[OUTPUT].copy(), spec.labels)

    def compare(
        self,
        first: Classification,
        second: Classification,
        tolerance: Tolerance,
        confidence: float,
        fixed_thresholds: tuple[bool, bool],
    ) -> Comparison:
        a, b = first.probabilities, second.probabilities
        difference = float(np.abs(a - b).max()) if a.shape == b.shape else 1.0
        matched = int(difference <= tolerance.score)
        return Comparison(matched, 1 - matched, [difference])

    def check_outputs(
        self,
        run: Callable[[Thresholds], ImageOutputs],
        reference: Sequence[Array],
        spec: ModelSpec,
        fixed_thresholds: bool,
    ) -> list[str | None]:
        expected = reference[0][0]
        error = np.abs(run(spec.thresholds)[OUTPUT] - expected).max()
        is_close = error <= TOLERANCES[spec.precision].score_error_at(expected.max())
        return [None if is_close else f"a probability is off by {error:.2g}"]

    def predictions(
        self, op: Op, network_outputs: Sequence[Value], spec: ModelSpec
    ) -> Sequence[Value]:
        scores = op.Unsqueeze(network_outputs[0], [1])
        shape = op.Concat(op.Shape(scores, end=2), [4], axis=0)
        return op.Expand(constant(op, _WHOLE_IMAGE), shape), scores

    def objects(self, outputs: ImageOutputs) -> tuple[Array, Array, Array]:
        scores = outputs[OUTPUT][None]
        return _WHOLE_IMAGE, scores.max(1), scores.argmax(1)

    def evaluate(
        self, predict: Predict, batch: int, spec: ModelSpec, dataset: "Dataset", advance: Advance
    ) -> dict[str, Any]:
        """Return top-1 and top-5 accuracy, over the images whose class the model has.

        The model chooses among all of its own classes, even those that the dataset lacks.
        """
        from yolo_deploy.io.datasets.classes import match_classes

        classes = match_classes(spec, dataset)
        known = set(classes.values())
        samples = [sample for sample in dataset.samples if sample.objects[0].class_id in known]
        advance(len(dataset.samples) - len(samples))
        hits = np.zeros(2)
        for start in range(0, len(samples), batch):
            batch_samples = samples[start : start + batch]
            results = predict([sample.read() for sample in batch_samples], spec.thresholds)
            for sample, result in zip(batch_samples, results, strict=True):
                top_classes = [classes.get(class_id) for class_id in result.top(5).tolist()]
                hits += [sample.objects[0].class_id in top_classes[:count] for count in (1, 5)]
            advance(len(batch_samples))
        top1, top5 = (100 * hits / len(samples)).tolist()
        return {"top1": top1, "top5": top5, "top_images": len(samples)}


TASK = Classify()
