"""Classifier: run an image classification model, and get the probability of each class."""

from typing import TYPE_CHECKING, Any, overload

from yolo_deploy.backends.base import Runner, RunOptions
from yolo_deploy.core.results import Classification
from yolo_deploy.importers.options import Description, SourceOptions
from yolo_deploy.inference.predictor import ImageList, Predictor
from yolo_deploy.io.files import PathLike
from yolo_deploy.io.images.reading import ImageSource

if TYPE_CHECKING:
    from torch import nn


class Classifier(Predictor):
    """Open a classification model, and call it on images to get the probability of each class.

    It is shared among threads, sent to other processes and closed just as a `Detector` is.

    Args:
        artifact: An exported .onnx file or a TensorRT engine. With `backend="torch"`, it is an
            unexported model instead, such as a Darknet cfg.
        backend: "onnxruntime", "openvino", "tensorrt" or "torch". By default an .onnx file runs
            on ONNX Runtime, and an engine on TensorRT.
        device: "cpu", "cuda", "cuda:N" or a GPU's number. By default it is the CPU, if the back
            end runs on one.
        batch: How many images of a list run at once. By default it is an engine's largest batch,
            and otherwise 1.
        threads: How many CPU threads to use. By default there is one for each core.
        trust_engine: Whether an engine may run the plugin library that it carries.
        weights: The weights file of an unexported model.
        names: A file with the class names of an unexported model.
        spec: The description of a PyTorch module: a YAML file, a dictionary or a `ModelSpec`.

    Attributes:
        labels: The name of each class.
        spec: The model's input size and preprocessing.
        backend: The name of the back end that runs the model.
        device: Where the model runs, such as "cpu" or "cuda:0".

    Raises:
        YoloDeployError: The model cannot be read or is not a classifier, an option is invalid, or
            the back end cannot start on the device.

    Example:
        >>> with yd.Classifier("darknet19.onnx") as classifier:
        ...     classifier("eagle.jpg").label
        'bald eagle'
    """

    expected_task = "classify"

    def __init__(
        self,
        artifact: "PathLike | nn.Module | Runner",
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
        options = RunOptions(
            backend=backend,
            device=device,
            batch=batch,
            threads=threads,
            trust_engine=trust_engine,
            source=SourceOptions(weights=weights, names=names, spec=spec),
        )
        super().__init__(artifact, options)

    @overload
    def __call__(self, images: ImageSource, *, rgb: bool = False) -> Classification: ...

    @overload
    def __call__(self, images: ImageList, *, rgb: bool = False) -> list[Classification]: ...

    def __call__(self, images: ImageSource | ImageList, *, rgb: bool = False) -> Any:
        """Classify one image, or each image of a batch.

        Args:
            images: One image or a batch, in any form that a `Detector` takes.
            rgb: Whether an array or a channels-last tensor is RGB rather than BGR.

        Returns:
            A `Classification` for one image, and a list of them for a batch.

        Raises:
            YoloDeployError: An image cannot be read, or the classifier is closed.

        Example:
            >>> [result.label for result in classifier(["eagle.jpg", "dog.jpg"])]
            ['bald eagle', 'malamute']
        """
        return self._predict_one_or_many(images, self.thresholds, rgb)
