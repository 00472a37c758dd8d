"""Images in, boxes out."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, overload

from yolo_deploy.backends.base import Runner, RunOptions
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.results import Detections
from yolo_deploy.core.spec import MAX_DETECTIONS, Thresholds
from yolo_deploy.importers.options import Description, SourceOptions
from yolo_deploy.inference.predictor import ImageList, Predictor
from yolo_deploy.inference.streaming import FrameStream, OnEnd, raise_failure
from yolo_deploy.io.files import PathLike
from yolo_deploy.io.finding import SUFFIXES
from yolo_deploy.io.images.inputs import split_batch
from yolo_deploy.io.images.reading import ImageSource
from yolo_deploy.io.video.base import Video
from yolo_deploy.io.video.sources import as_video

_MORE_BOXES = "For more, raise --max-det or max_det as you open an ONNX file or build an engine."


class Detector(Predictor):
    """Runs an .onnx artifact or an engine. Thresholds left as None are the model's own.

    `backend` is "onnxruntime", "openvino" or "tensorrt"; `device` is "cpu", "cuda" or "cuda:N". A
    list runs `batch` images at a time: by default an engine's largest batch, and otherwise one.
    `threads` limits the CPU's. `trust_engine` lets an engine run the plugins that it carries.
    `max_det` limits the boxes of one image, and makes room for that many.
    """

    expected_task = "detect"

    def __init__(
        self,
        artifact: PathLike | Runner,
        *,
        confidence: float | None = None,
        iou: float | None = None,
        agnostic: bool | None = None,
        max_det: int | None = None,
        backend: str | None = None,
        device: str | int | None = None,
        batch: int | None = None,
        threads: int | None = None,
        trust_engine: bool = False,
        weights: PathLike | None = None,
        names: PathLike | None = None,
        spec: Description | None = None,
    ) -> None:
        # This refuses bad values before the slow part.
        Thresholds().override(confidence, iou, agnostic, max_det)
        source = SourceOptions(weights, names, spec=spec)
        super().__init__(
            artifact, RunOptions(backend, device, batch, threads, max_det, trust_engine, source)
        )
        self._has_warned = False
        self.thresholds = self.spec.thresholds.override(confidence, iou, agnostic, max_det)
        self._check(self.thresholds)

    @overload
    def __call__(
        self,
        images: ImageSource,
        *,
        confidence: float | None = None,
        iou: float | None = None,
        agnostic: bool | None = None,
        max_det: int | None = None,
        rgb: bool = False,
    ) -> Detections: ...

    @overload
    def __call__(
        self,
        images: ImageList,
        *,
        confidence: float | None = None,
        iou: float | None = None,
        agnostic: bool | None = None,
        max_det: int | None = None,
        rgb: bool = False,
    ) -> list[Detections]: ...

    def __call__(
        self,
        images: ImageSource | ImageList,
        *,
        confidence: float | None = None,
        iou: float | None = None,
        agnostic: bool | None = None,
        max_det: int | None = None,
        rgb: bool = False,
    ) -> Detections | list[Detections]:
        """A path or a uint8 BGR array gives its detections; a list of them gives a list.

        The array may be on the model's GPU. `rgb` says that arrays have red first."""
        thresholds = self.thresholds.override(confidence, iou, agnostic, max_det)
        self._check(thresholds)
        batch = split_batch(images)
        found: list[Detections] = self.predict(
            [images] if batch is None else batch, thresholds, rgb
        )
        return found[0] if batch is None else found

    def stream(
        self,
        *sources: Any,
        confidence: float | None = None,
        iou: float | None = None,
        agnostic: bool | None = None,
        max_det: int | None = None,
    ) -> FrameStream:
        """Each frame of video files, cameras, addresses or iterables of images, with its boxes."""
        self._check(thresholds := self.thresholds.override(confidence, iou, agnostic, max_det))
        if len(sources) == 1 and _are_videos(sources[0]):
            (sources,) = sources
        if not sources:
            raise YoloDeployError("a stream needs at least one source.")
        return self.stream_videos([*map(as_video, sources)], thresholds, raise_failure)

    def stream_videos(
        self, videos: Sequence[Video], thresholds: Thresholds, on_end: OnEnd
    ) -> FrameStream:
        """As `stream`, for a caller that has opened the sources and handles their failures."""
        submit = partial(self._submit, thresholds=thresholds)
        return FrameStream(videos, submit, self.runner.batch, on_end)

    def _check(self, thresholds: Thresholds) -> None:
        self.spec.check_thresholds(thresholds)
        fixed = self.spec.thresholds
        if self.runner.fixed_thresholds and thresholds.as_inputs() != fixed.as_inputs():
            raise YoloDeployError(
                f"this engine's thresholds are fixed at confidence {fixed.confidence} and IoU "
                f"{fixed.iou}. To change them, build it with --no-fixed-thresholds."
            )
        if (thresholds.max_det or 0) > self.spec.most_boxes:
            raise YoloDeployError(
                f"max_det is {thresholds.max_det:,}, and this model's outputs hold "
                f"{self.spec.most_boxes:,} boxes. {_MORE_BOXES}"
            )

    def _submit(
        self, sources: Sequence[Any], thresholds: Thresholds, rgb: bool = False
    ) -> Callable[[], list[Detections]]:
        wait = super()._submit(sources, thresholds, rgb)
        return lambda: [self._warn_if_truncated(found, thresholds) for found in wait()]

    def _warn_if_truncated(self, found: Detections, thresholds: Thresholds) -> Detections:
        # A caller who sets the limit for one call expects to reach it.
        is_own_limit = thresholds.max_det == self.thresholds.max_det
        if found.truncated and is_own_limit and not self._has_warned:
            self._has_warned = True
            can_be_raised = (thresholds.max_det or self.spec.most_boxes) < MAX_DETECTIONS
            logging.getLogger("yolo_deploy").warning(
                "An image reached the limit with %d boxes, so weaker ones may be missing. %s",
                len(found),
                _MORE_BOXES if can_be_raised else "Raise the confidence.",
            )
        return found


def _are_videos(source: Any) -> bool:
    """A list of names is several sources, unless they are those of image files."""
    return isinstance(source, list | tuple) and all(
        isinstance(item, int | str | os.PathLike) and Path(str(item)).suffix.lower() not in SUFFIXES
        for item in source
    )
