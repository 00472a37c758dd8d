"""Images in, the probability of each class out."""

from collections.abc import Sequence
from typing import overload

from yolo_deploy.detections import Classification
from yolo_deploy.media.images import Image, ImageSource
from yolo_deploy.runtime.runner import Runner, Several


class Classifier(Runner):
    """Runs a classifier's .onnx artifact or engine. The options are Detector's."""

    task = "classify"

    @overload
    def __call__(self, images: ImageSource) -> Classification: ...

    @overload
    def __call__(self, images: Several) -> list[Classification]: ...

    def __call__(self, images: ImageSource | Several) -> Classification | list[Classification]:
        """A path or a uint8 BGR array gives its classification; a list of them gives a list."""
        return self._for_each(images, self._classify)

    def _classify(self, images: Sequence[Image]) -> list[Classification]:
        (probabilities,) = self.backend.infer(images, self.spec.thresholds)
        return [Classification(row.copy()) for row in probabilities]
