"""Images in, the probability of each class out."""

from typing import overload

from yolo_deploy.detections import Classification
from yolo_deploy.media.images import ImageSource
from yolo_deploy.runtime.runner import Runner, Several


class Classifier(Runner):
    """Runs a classifier's .onnx artifact or engine. The options are Detector's."""

    task = "classify"

    @overload
    def __call__(self, images: ImageSource, *, rgb: bool = False) -> Classification: ...

    @overload
    def __call__(self, images: Several, *, rgb: bool = False) -> list[Classification]: ...

    def __call__(
        self, images: ImageSource | Several, *, rgb: bool = False
    ) -> Classification | list[Classification]:
        """A path or a uint8 BGR array gives its classification; a list of them gives a list."""
        return self._for_each(
            images, rgb, self.spec.thresholds, lambda _, row: Classification(row.copy())
        )
