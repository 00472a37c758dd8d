"""Images in, boxes out."""

import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

from yolo_deploy.detections import Detections
from yolo_deploy.errors import YoloDeployError
from yolo_deploy.files import PathLike
from yolo_deploy.media.fitting import Placement
from yolo_deploy.media.images import ImageSource, as_image
from yolo_deploy.runtime.backend import Backend, require_detector
from yolo_deploy.runtime.opening import open_backend
from yolo_deploy.spec import Thresholds

Several = list[Any] | tuple[ImageSource, ...]


class Detector:
    """Runs an .onnx artifact or an engine. Thresholds left as None are the model's own.

    `backend` is "onnxruntime" or "tensorrt", and `device` is "cpu", "cuda" or "cuda:N". A list of
    images runs `batch` at a time: by default an engine's largest batch, and otherwise one.
    """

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
        if not isinstance(artifact, Backend):
            artifact = open_backend(Path(artifact), backend, device, batch)
        # Also runs when the Detector is dropped or Python exits, while CUDA is still there.
        self._release = weakref.finalize(self, artifact.close)
        require_detector(artifact.spec)
        self._backend: Backend | None = artifact
        self.spec, self.labels = artifact.spec, artifact.spec.labels
        self.thresholds = self.spec.thresholds.override(confidence, iou, agnostic)
        self._check(self.thresholds)

    @property
    def backend(self) -> Backend:
        if (backend := self._backend) is None:
            raise YoloDeployError("this Detector is closed.")
        return backend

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
        if not isinstance(images, list | tuple):
            return self._detect([images], thresholds)[0]
        step = self.backend.batch
        batches = (images[start : start + step] for start in range(0, len(images), step))
        return [found for batch in batches for found in self._detect(batch, thresholds)]

    def close(self) -> None:
        self._backend = None
        self._release()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check(self, thresholds: Thresholds) -> None:
        if self.backend.fixed_thresholds and thresholds != (fixed := self.spec.thresholds):
            raise YoloDeployError(
                f"this engine's thresholds are fixed at confidence {fixed.confidence} and IoU "
                f"{fixed.iou}. To change them, build it with --no-fixed-thresholds."
            )

    def _detect(self, sources: Sequence[ImageSource], thresholds: Thresholds) -> list[Detections]:
        images = [as_image(source) for source in sources]
        tables = self.backend.detect(images, thresholds)
        return [
            Detections(
                Placement.of(image, self.spec).to_source(boxes[:count]),
                scores[:count].copy(),
                classes[:count].copy(),
            )
            for image, (count,), boxes, scores, classes in zip(images, *tables, strict=True)
        ]
