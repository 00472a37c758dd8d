"""What Detector and Classifier share: a back end's life, and lists cut into its batches."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from yolo_deploy.backends.base import Runner, gpu_ordinal
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.spec import Task, Thresholds
from yolo_deploy.inference.handles import Handle
from yolo_deploy.io.files import PathLike
from yolo_deploy.io.images.device import DeviceImage, device_image
from yolo_deploy.io.images.reading import Image, ImageSource, as_image

ImageList = list[Any] | tuple[ImageSource, ...]
Result = TypeVar("Result")
Self = TypeVar("Self", bound="Predictor")

_WRONG_TASK = {
    "detect": "is a classifier, so it finds no boxes. Use `classify`, or yd.Classifier",
    "classify": "is a detector, not a classifier. Use `detect`, or yd.Detector",
}


class Predictor:
    task: ClassVar[Task]

    def __init__(
        self,
        artifact: PathLike | Runner,
        *,
        backend: str | None = None,
        device: str | int | None = None,
        batch: int | None = None,
        threads: int | None = None,
        trust_engine: bool = False,
        max_det: int | None = None,
    ) -> None:
        if isinstance(artifact, Runner):
            _require_opened_with(artifact, backend, device, batch, threads)
        options = {"backend": backend, "device": device, "batch": batch, "max_det": max_det}
        self._handle: Handle | None = Handle(
            artifact if isinstance(artifact, Runner) else Path(artifact),
            options | {"threads": threads, "trust_engine": trust_engine},
        )
        self.spec, self.labels = self.backend.spec, self.backend.spec.labels
        if self.spec.task != self.task:
            raise YoloDeployError(f"{self.spec.name} {_WRONG_TASK[self.task]}.")

    @property
    def backend(self) -> Runner:
        if (handle := self._handle) is None:
            raise YoloDeployError(f"this {type(self).__name__} is closed.")
        return handle.backend

    def close(self) -> None:
        handle, self._handle = self._handle, None
        if handle:
            handle.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _for_each(
        self,
        images: ImageSource | ImageList,
        rgb: bool,
        thresholds: Thresholds,
        read: Callable[..., Result],
    ) -> Result | list[Result]:
        """Start each batch before waiting for the previous one, so that their work overlaps."""
        if not isinstance(images, list | tuple):
            return self._submit([images], rgb, thresholds, read)()[0]
        step, results = self.backend.batch, list[Result]()
        ahead: Callable[[], list[Result]] = no_results
        for start in range(0, len(images), step):
            started = self._submit(images[start : start + step], rgb, thresholds, read)
            results += ahead()
            ahead = started
        return results + ahead()

    def _submit(
        self, sources: ImageList, rgb: bool, thresholds: Thresholds, read: Callable[..., Result]
    ) -> Callable[[], list[Result]]:
        """Start one batch. `read` takes an image, and its row of each of the back end's tables."""
        batch = [_pixels(source, rgb) for source in sources]
        tables = self.backend.submit(batch, thresholds)
        return lambda: [*map(read, batch, *tables())]


def _require_opened_with(
    opened: Runner,
    name: str | None,
    device: str | int | None,
    batch: int | None,
    threads: int | None,
) -> None:
    """A back end that is already open cannot obey options that differ from its own."""
    for option, value, differs in (
        ("backend", name, name != opened.name),
        ("device", device, gpu_ordinal(device or 0) != gpu_ordinal(opened.device)),
        ("batch", batch, batch != opened.batch),
        ("threads", threads, True),
    ):
        if value is not None and differs:
            raise YoloDeployError(
                f"{option}={value!r} cannot apply to a back end that is already open. Leave it "
                "out, or give the model's path in place of the back end."
            )


def no_results() -> list[Any]:
    """Takes the place of the wait for a batch, where there is no batch."""
    return []


def _pixels(source: ImageSource, rgb: bool) -> Image | DeviceImage:
    image = device_image(source) or as_image(source)
    return image[:, :, ::-1] if rgb and not isinstance(source, str | os.PathLike) else image
