"""Predictor: an open model of any task, which cuts lists of images into batches."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

from yolo_deploy.backends.base import Runner, RunOptions, gpu_ordinal
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import TASKS, Thresholds, task_of
from yolo_deploy.inference.handles import Handle
from yolo_deploy.io.images.inputs import prepare_input
from yolo_deploy.io.images.reading import ImageSource

ImageList = list[Any] | tuple[ImageSource, ...]
Self = TypeVar("Self", bound="Predictor")


class Predictor:
    """The base of Detector and Classifier. By itself it serves code that works for every task."""

    expected_task: ClassVar[str | None] = None

    def __init__(self, model: Any, options: RunOptions | None = None) -> None:
        """`model` is what `open_runner` takes, or a Runner that is already open."""
        options = options or RunOptions()
        if isinstance(model, Runner):
            _require_opened_with(model, options)
        self._handle: Handle | None = Handle(model, options)
        self.spec, self.labels = self.runner.spec, self.runner.spec.labels
        self._task, expected = task_of(self.spec), TASKS[self.expected_task or self.spec.task]
        if self._task.predictor != expected.predictor:
            raise YoloDeployError(
                f"{self.spec.name} is a {self._task.model_noun}, not a {expected.model_noun}. "
                f"Use `yd.{self._task.predictor}()`."
            )

    @property
    def runner(self) -> Runner:
        if (handle := self._handle) is None:
            raise YoloDeployError(f"this {type(self).__name__} is closed.")
        return handle.runner

    def close(self) -> None:
        handle, self._handle = self._handle, None
        if handle:
            handle.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def predict(
        self, images: Sequence[Any], thresholds: Thresholds, rgb: bool = False
    ) -> list[Any]:
        """Return the task's result for each image.

        Each batch starts before the previous one is waited for, so that their work overlaps.
        """
        step, results = self.runner.batch, list[Any]()
        previous: Callable[[], list[Any]] = list
        for start in range(0, len(images), step):
            started = self._submit(images[start : start + step], thresholds, rgb)
            results += previous()
            previous = started
        return results + previous()

    def _submit(
        self, sources: Sequence[Any], thresholds: Thresholds, rgb: bool = False
    ) -> Callable[[], list[Any]]:
        """Start one batch, and return a function that waits for its results."""
        images = [prepare_input(source, rgb) for source in sources]
        wait = self.runner.submit(images, thresholds)

        def results() -> list[Any]:
            outputs = wait().items()
            return [
                self._task.result({name: x[i] for name, x in outputs}, image, self.spec, thresholds)
                for i, image in enumerate(images)
            ]

        return results


def _require_opened_with(runner: Runner, options: RunOptions) -> None:
    """A runner that is already open cannot obey options that differ from its own."""
    for option, differs in (
        ("backend", options.backend != runner.name),
        ("device", options.gpu != gpu_ordinal(runner.device)),
        ("batch", options.batch != runner.batch),
        ("threads", True),
    ):
        if (value := getattr(options, option)) is not None and differs:
            raise YoloDeployError(
                f"{option}={value!r} cannot apply to a back end that is already open. Leave it "
                "out, or give the model's path in place of the back end."
            )
