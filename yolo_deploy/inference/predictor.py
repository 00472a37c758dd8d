"""Predictor: the part of Detector and Classifier that is the same for every task."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from yolo_deploy.backends.base import Runner, RunOptions, gpu_ordinal
from yolo_deploy.backends.registry import BACKENDS
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.progress import Advance
from yolo_deploy.core.spec import TASKS, Thresholds, task_of
from yolo_deploy.inference.files import FileResult, OnError, predict_pages
from yolo_deploy.inference.handles import RunnerHandle
from yolo_deploy.io.files import PathLike
from yolo_deploy.io.finding import find_images
from yolo_deploy.io.images.inputs import prepare_input, split_batch
from yolo_deploy.io.images.reading import ImageSource

if TYPE_CHECKING:
    from yolo_deploy.io.datasets import Dataset

ImageList = list[Any] | tuple[ImageSource, ...]
Self = TypeVar("Self", bound="Predictor")


class Predictor:
    """Opens a model of any task, runs images through it in batches, and returns their results.

    Args:
        model: Anything that `open_runner` takes, or a Runner that is already open. The predictor
            closes that runner when it is itself closed or dropped.
        options: The back end, the device and the other options of a run.

    Attributes:
        spec: The model's input size, preprocessing, task and default thresholds.
        labels: The name of each class.
        backend: The name of the back end that runs the model, such as "onnxruntime".
        device: Where the model runs, such as "cpu" or "cuda:0".
        thresholds: The thresholds that apply when a call gives none.
    """

    expected_task: ClassVar[str | None] = None
    """A subclass names a task here, and then refuses a model of a task that it cannot run."""

    def __init__(self, model: Any, options: RunOptions | None = None) -> None:
        options = options or RunOptions()
        if isinstance(model, Runner):
            _require_matching_options(model, options)
        elif not isinstance(model, str | os.PathLike):
            _require_source_backend(model, options)
        self._handle: RunnerHandle | None = RunnerHandle(model, options)
        runner = self.runner
        self.backend, self.device = runner.name, runner.device
        self.spec, self.labels = runner.spec, runner.spec.labels
        self.thresholds = self.spec.thresholds
        self._task, expected = task_of(self.spec), TASKS[self.expected_task or self.spec.task]
        if self._task.predictor != expected.predictor:
            raise YoloDeployError(
                f"{self.spec.name} is a {self._task.model_noun}, not a {expected.model_noun}. "
                f"Use `yd.{self._task.predictor}()`."
            )

    @property
    def runner(self) -> Runner:
        """The model as its back end has opened it in this process."""
        if (handle := self._handle) is None:
            raise YoloDeployError(f"this {type(self).__name__} is closed.")
        return handle.runner

    def close(self) -> None:
        """Free the model's memory and threads. Leaving a `with` block does the same."""
        handle, self._handle = self._handle, None
        if handle:
            handle.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        spec, count = self.spec, len(self.labels)
        facts = [
            f"{spec.name}, {spec.width}x{spec.height}, {spec.precision}",
            "1 class" if count == 1 else f"{count:,} classes",
            f"{self.backend} on {self.device}" if self._handle else "closed",
        ]
        return f"<{type(self).__name__}: {', '.join(facts)}>"

    def predict(
        self, images: Sequence[Any], thresholds: Thresholds, rgb: bool = False
    ) -> list[Any]:
        """Return the task's result for each image. The caller has checked the thresholds."""
        batch, results, wait_for_previous = self.runner.batch, [], None
        for start in range(0, len(images), batch):
            # Each batch starts before the previous one is collected, so that their work overlaps.
            wait = self._submit(images[start : start + batch], thresholds, rgb)
            if wait_for_previous:
                results += wait_for_previous()
            wait_for_previous = wait
        return results + wait_for_previous() if wait_for_previous else results

    def evaluate(self, dataset: "Dataset", advance: Advance = lambda _: None) -> dict[str, Any]:
        """Return the task's measures of accuracy, by the keys that a benchmark's rows have."""
        return self._task.evaluate(self.predict, self.runner.batch, self.spec, dataset, advance)

    def predict_files(
        self,
        sources: PathLike | Iterable[PathLike],
        *,
        bit_depth: int | None = None,
        on_error: OnError | None = None,
    ) -> Iterator[FileResult]:
        """Run image files in order, while other threads decode the next ones.

        Every page of a TIFF and every frame of an animation gives a result of its own.

        Args:
            sources: An image file, a folder or a glob pattern, or several of them.
            bit_depth: How many bits are in use, from 8 to 16, in 16-bit images that do not say.
            on_error: A function to call with the error of each file that cannot be read. The
                other files are then still run. By default the error is raised.

        Returns:
            An iterator of `FileResult`, each with its `path`, `frame`, `image` and `result`.

        Raises:
            YoloDeployError: A source matches no images, or a file cannot be read.

        Example:
            >>> for item in detector.predict_files("photos/**", on_error=print):
            ...     print(item.path, item.result)
            photos/street.jpg <Detections: 2 person, 1 dog>
        """
        if bit_depth is not None and not 8 <= bit_depth <= 16:
            raise YoloDeployError(f"`bit_depth=` must be from 8 to 16, not {bit_depth}.")
        several = [sources] if isinstance(sources, str | os.PathLike) else sources
        paths = find_images(os.fspath(source) for source in several)
        return self.predict_paths(paths, bit_depth, on_error)

    def predict_paths(
        self, paths: Sequence[Path], bit_depth: int | None, on_error: OnError | None
    ) -> Iterator[FileResult]:
        """Do what `predict_files` does, for a caller that has already found the files."""

        def predict(images: Sequence[Any]) -> list[Any]:
            return self.predict(images, self.thresholds)

        return predict_pages(predict, paths, self.runner.batch, bit_depth, on_error)

    def _predict_one_or_many(self, images: Any, thresholds: Thresholds, rgb: bool) -> Any:
        """Return a list of results for a batch of images, and a single result for one image."""
        if (batch := split_batch(images)) is None:
            return self._submit([images], thresholds, rgb)()[0]
        return self.predict(batch, thresholds, rgb)

    def _submit(
        self, sources: Sequence[Any], thresholds: Thresholds, rgb: bool = False
    ) -> Callable[[], list[Any]]:
        """Start one batch, and return a function that waits for its results."""
        images = [prepare_input(source, rgb) for source in sources]
        wait_for_outputs = self.runner.submit(images, thresholds)

        def wait_for_results() -> list[Any]:
            outputs, results = wait_for_outputs().items(), []
            for index, image in enumerate(images):
                image_outputs = {name: array[index] for name, array in outputs}
                results.append(self._task.result(image_outputs, image, self.spec, thresholds))
            self._warn_about(results, thresholds)
            return results

        return wait_for_results

    def _warn_about(self, results: list[Any], thresholds: Thresholds) -> None:
        """Log what the user should know about a batch's results. Subclasses override this."""


def _require_source_backend(model: object, options: RunOptions) -> None:
    """Refuse a model that is not a file, unless the chosen back end runs unexported models."""
    if not (options.backend and "source" in BACKENDS[options.backend].formats):
        raise YoloDeployError(
            f"the model must be the path of an .onnx file or an engine, not {type(model).__name__}."
            " To run an nn.Module, add `backend='torch'` and `spec=`."
        )


def _require_matching_options(runner: Runner, options: RunOptions) -> None:
    """Refuse the options that a runner would ignore because it is already open."""
    for option, differs in (
        ("backend", options.backend != runner.name),
        ("device", options.gpu != gpu_ordinal(runner.device)),
        ("batch", options.batch != runner.batch),
        ("threads", True),
    ):
        if (value := getattr(options, option)) is not None and differs:
            raise YoloDeployError(
                f"{option}={value!r} cannot apply to a runner that is already open. Leave it out, "
                "or give the model's path in place of the runner."
            )
