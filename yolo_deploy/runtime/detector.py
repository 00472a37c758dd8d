"""Images in, boxes out."""

from collections.abc import Sequence
from functools import partial
from typing import overload

from yolo_deploy.detections import Detections
from yolo_deploy.errors import YoloDeployError
from yolo_deploy.files import PathLike
from yolo_deploy.media.fitting import Placement
from yolo_deploy.media.images import Image, ImageSource
from yolo_deploy.runtime.backend import Backend
from yolo_deploy.runtime.runner import Runner, Several
from yolo_deploy.spec import Thresholds


class Detector(Runner):
    """Runs an .onnx artifact or an engine. Thresholds left as None are the model's own.

    `backend` is "onnxruntime" or "tensorrt", and `device` is "cpu", "cuda" or "cuda:N". A list of
    images runs `batch` at a time: by default an engine's largest batch, and otherwise one.
    """

    task = "detect"

    def __init__(
        self,
        artifact: PathLike | Backend,
        *,
        confidence: float | None = None,
        iou: float | None = None,
        agnostic: bool | None = None,
        backend: str | None = None,
        device: str | int | None = None,
        batch: int | None = None,
    ) -> None:
        Thresholds().override(confidence, iou, agnostic)  # Refuses bad values before the slow part.
        super().__init__(artifact, backend=backend, device=device, batch=batch)
        self.thresholds = self.spec.thresholds.override(confidence, iou, agnostic)
        self._check(self.thresholds)

    @overload
    def __call__(
        self,
        images: ImageSource,
        *,
        confidence: float | None = None,
        iou: float | None = None,
        agnostic: bool | None = None,
    ) -> Detections: ...

    @overload
    def __call__(
        self,
        images: Several,
        *,
        confidence: float | None = None,
        iou: float | None = None,
        agnostic: bool | None = None,
    ) -> list[Detections]: ...

    def __call__(
        self,
        images: ImageSource | Several,
        *,
        confidence: float | None = None,
        iou: float | None = None,
        agnostic: bool | None = None,
    ) -> Detections | list[Detections]:
        """A path or a uint8 BGR array gives its detections; a list of them gives a list."""
        thresholds = self.thresholds.override(confidence, iou, agnostic)
        self._check(thresholds)
        return self._for_each(images, partial(self._detect, thresholds=thresholds))

    def _check(self, thresholds: Thresholds) -> None:
        if self.backend.fixed_thresholds and thresholds != (fixed := self.spec.thresholds):
            raise YoloDeployError(
                f"this engine's thresholds are fixed at confidence {fixed.confidence} and IoU "
                f"{fixed.iou}. To change them, build it with --no-fixed-thresholds."
            )

    def _detect(self, images: Sequence[Image], thresholds: Thresholds) -> list[Detections]:
        tables = self.backend.infer(images, thresholds)
        return [
            Detections(
                Placement.of(image, self.spec).to_source(boxes[:count]),
                scores[:count].copy(),
                classes[:count].copy(),
            )
            for image, (count,), boxes, scores, classes in zip(images, *tables, strict=True)
        ]
