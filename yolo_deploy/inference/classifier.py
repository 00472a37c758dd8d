"""Images in, the probability of each class out."""

from typing import overload

from yolo_deploy.core.results import Classification
from yolo_deploy.inference.predictor import ImageList, Predictor
from yolo_deploy.io.images.reading import ImageSource


class Classifier(Predictor):
    """Runs a classifier's .onnx artifact or engine. The options are Detector's."""

    task = "classify"

    @overload
    def __call__(self, images: ImageSource, *, rgb: bool = False) -> Classification: ...

    @overload
    def __call__(self, images: ImageList, *, rgb: bool = False) -> list[Classification]: ...

    def __call__(
        self, images: ImageSource | ImageList, *, rgb: bool = False
    ) -> Classification | list[Classification]:
        """A path or a uint8 BGR array gives its classification; a list of them gives a list."""
        return self._for_each(
            images, rgb, self.spec.thresholds, lambda _, row: Classification(row.copy())
        )
