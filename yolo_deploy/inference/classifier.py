"""Images in, the probability of each class out."""

from typing import overload

from yolo_deploy.backends.base import Runner, RunOptions
from yolo_deploy.core.results import Classification
from yolo_deploy.importers.options import Description, SourceOptions
from yolo_deploy.inference.predictor import ImageList, Predictor
from yolo_deploy.io.files import PathLike
from yolo_deploy.io.images.inputs import split_batch
from yolo_deploy.io.images.reading import ImageSource


class Classifier(Predictor):
    """Runs a classifier's .onnx artifact or engine. The options are Detector's."""

    expected_task = "classify"

    def __init__(
        self,
        artifact: PathLike | Runner,
        *,
        backend: str | None = None,
        device: str | int | None = None,
        batch: int | None = None,
        threads: int | None = None,
        trust_engine: bool = False,
        weights: PathLike | None = None,
        names: PathLike | None = None,
        spec: Description | None = None,
    ) -> None:
        source = SourceOptions(weights, names, spec=spec)
        super().__init__(
            artifact, RunOptions(backend, device, batch, threads, None, trust_engine, source)
        )

    @overload
    def __call__(self, images: ImageSource, *, rgb: bool = False) -> Classification: ...

    @overload
    def __call__(self, images: ImageList, *, rgb: bool = False) -> list[Classification]: ...

    def __call__(
        self, images: ImageSource | ImageList, *, rgb: bool = False
    ) -> Classification | list[Classification]:
        """A path or a uint8 BGR array gives its classification; a list of them gives a list."""
        batch = split_batch(images)
        found: list[Classification] = self.predict(
            [images] if batch is None else batch, self.spec.thresholds, rgb
        )
        return found[0] if batch is None else found
