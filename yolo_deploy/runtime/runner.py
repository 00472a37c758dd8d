"""What Detector and Classifier share: a back end's life, and lists cut into its batches."""

import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from yolo_deploy.errors import YoloDeployError
from yolo_deploy.files import PathLike
from yolo_deploy.media.images import Image, ImageSource, as_image
from yolo_deploy.runtime.backend import Backend
from yolo_deploy.runtime.opening import open_backend
from yolo_deploy.spec import Task

Several = list[Any] | tuple[ImageSource, ...]
Result = TypeVar("Result")
Self = TypeVar("Self", bound="Runner")

_WRONG_TASK = {
    "detect": "is a classifier, so it finds no boxes. Use `classify`, or yd.Classifier",
    "classify": "is a detector, not a classifier. Use `detect`, or yd.Detector",
}


class Runner:
    task: ClassVar[Task]

    def __init__(
        self,
        artifact: PathLike | Backend,
        *,
        backend: str | None = None,
        device: str | int | None = None,
        batch: int | None = None,
    ) -> None:
        if not isinstance(artifact, Backend):
            artifact = open_backend(Path(artifact), backend, device, batch)
        # Also runs when this is dropped or Python exits, while CUDA is still there.
        self._release = weakref.finalize(self, artifact.close)
        self._backend: Backend | None = artifact
        self.spec, self.labels = artifact.spec, artifact.spec.labels
        if self.spec.task != self.task:
            raise YoloDeployError(f"{self.spec.name} {_WRONG_TASK[self.task]}.")

    @property
    def backend(self) -> Backend:
        if (backend := self._backend) is None:
            raise YoloDeployError(f"this {type(self).__name__} is closed.")
        return backend

    def close(self) -> None:
        self._backend = None
        self._release()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _for_each(
        self, images: ImageSource | Several, run: Callable[[Sequence[Image]], list[Result]]
    ) -> Result | list[Result]:
        if not isinstance(images, list | tuple):
            return run([as_image(images)])[0]
        step = self.backend.batch
        batches = (images[start : start + step] for start in range(0, len(images), step))
        return [result for batch in batches for result in run([*map(as_image, batch)])]
