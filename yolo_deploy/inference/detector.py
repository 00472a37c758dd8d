"""Detector: run an object detection model on images and video, and get their boxes."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from yolo_deploy.backends.base import MORE_BOXES_HINT, Runner, RunOptions
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.progress import logger
from yolo_deploy.core.results import Detections
from yolo_deploy.core.spec import MAX_DETECTIONS, Thresholds
from yolo_deploy.importers.options import Description, SourceOptions
from yolo_deploy.inference.predictor import ImageList, Predictor
from yolo_deploy.inference.streaming import FrameStream, OnEnd, raise_error
from yolo_deploy.io.files import PathLike
from yolo_deploy.io.finding import IMAGE_SUFFIXES
from yolo_deploy.io.images.reading import ImageSource
from yolo_deploy.io.video.base import Video
from yolo_deploy.io.video.sources import as_video

if TYPE_CHECKING:
    from torch import nn


class Detector(Predictor):
    """Open a detection model, and call it on images to get their boxes.

    It also runs segmentation, pose and oriented-box models, whose `Detections` have a `mask`,
    `keypoints` or `xywhr` as well.

    Any number of threads may share a detector. One that runs an .onnx file or an engine can also
    be pickled or forked into other processes. `close()` or a `with` block frees its memory.

    Args:
        artifact: An exported .onnx file or a TensorRT engine. With `backend="torch"`, it is an
            unexported model: a Darknet cfg, a .pt file, "FILE.py:FUNCTION" or an `nn.Module`.
        confidence: The score that a box must exceed. By default it is the model's own.
        iou: The overlap above which NMS drops the weaker of two boxes. By default it is the
            model's own. The overlap of rotated boxes is their ProbIoU.
        agnostic: Whether NMS compares boxes of different classes. By default it is the model's
            own setting.
        max_det: The most boxes that one image can give. The outputs are enlarged to hold that
            many, except an engine's.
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
        spec: The model's input size, preprocessing, heads and default thresholds.
        thresholds: The thresholds that apply when a call gives none.
        backend: The name of the back end that runs the model.
        device: Where the model runs, such as "cpu" or "cuda:0".

    Raises:
        YoloDeployError: The model cannot be read or is not a detector, an option is invalid, or
            the back end cannot start on the device.

    Example:
        >>> detector = yd.Detector("yolov4.onnx", confidence=0.5)
        >>> detector
        <Detector: yolov4, 608x608, fp32, 80 classes, onnxruntime on cpu>
        >>> detector("street.jpg")
        <Detections: 2 person, 1 dog>
        >>> yd.Detector("yolo11n-seg.onnx")("street.jpg").mask
        <Masks: 3 in a 768x576 image>
    """

    expected_task = "detect"

    def __init__(
        self,
        artifact: "PathLike | nn.Module | Runner",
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
        # Opening the model can take minutes, so values that are out of range are refused first.
        Thresholds().override(confidence, iou, agnostic, max_det)
        options = RunOptions(
            backend=backend,
            device=device,
            batch=batch,
            threads=threads,
            max_det=max_det,
            trust_engine=trust_engine,
            source=SourceOptions(weights=weights, names=names, spec=spec),
        )
        super().__init__(artifact, options)
        self._has_warned_of_limit = False
        self._last_checked: Thresholds | None = None
        self.thresholds = self._thresholds_with(confidence, iou, agnostic, max_det)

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
    ) -> Any:
        """Find the objects in one image, or in each image of a batch.

        Args:
            images: One image is a path, the bytes of an image file, a PIL image, or a uint8 BGR
                array or tensor, which may be on the model's GPU. A batch is a list or a tuple of
                those, or an array or tensor of shape [N, H, W, 3]. A type checker cannot count an
                array's dimensions, so give it `list(array)`.
            confidence: The score that a box must exceed, for this call only.
            iou: The overlap threshold of NMS, for this call only.
            agnostic: Whether NMS compares boxes of different classes, for this call only.
            max_det: The most boxes for each image. It cannot exceed what the outputs hold.
            rgb: Whether an array or a channels-last tensor is RGB rather than BGR.

        Returns:
            `Detections` for one image, and a list of them for a batch. Boxes, masks and keypoints
            are in the pixels of their own image, with the best score first.

        Raises:
            YoloDeployError: An image cannot be read, the model cannot obey a threshold, or the
                detector is closed.

        Example:
            >>> detector(["street.jpg", Image.open("park.png")], confidence=0.6)
            [<Detections: 2 person>, <Detections: no objects>]
        """
        thresholds = self._thresholds_with(confidence, iou, agnostic, max_det)
        return self._predict_one_or_many(images, thresholds, rgb)

    def stream(
        self,
        *sources: Any,
        confidence: float | None = None,
        iou: float | None = None,
        agnostic: bool | None = None,
        max_det: int | None = None,
    ) -> FrameStream:
        """Find the objects in each frame of one or more videos.

        Decoding, inference and the body of the caller's loop overlap. A file loses no frame, while
        a live source drops the frames that the caller is too slow for.

        Args:
            *sources: Video or image files, camera numbers, URLs such as rtsp://camera/main,
                or iterables of images. Several sources take turns, and share batches.
            confidence: The score that a box must exceed, for this stream only.
            iou: The overlap threshold of NMS, for this stream only.
            agnostic: Whether NMS compares boxes of different classes, for this stream only.
            max_det: The most boxes for each frame. It cannot exceed what the outputs hold.

        Returns:
            An iterator of `Frame`. Leaving its `with` block, or dropping it, ends its threads.

        Raises:
            YoloDeployError: A source does not exist or a threshold is invalid. A source that fails
                later raises its error in the loop.

        Example:
            >>> with detector.stream("clip.mp4") as frames:
            ...     for frame in frames:
            ...         print(frame.time, frame.detections)
            0.0 <Detections: 3 car>
        """
        thresholds = self._thresholds_with(confidence, iou, agnostic, max_det)
        if len(sources) == 1 and _is_list_of_videos(sources[0]):
            (sources,) = sources
        if not sources:
            raise YoloDeployError("a stream needs at least one source.")
        return self.stream_videos([*map(as_video, sources)], thresholds, raise_error)

    def stream_videos(
        self, videos: Sequence[Video], thresholds: Thresholds, on_end: OnEnd
    ) -> FrameStream:
        """Do what `stream` does, but call `on_end` as each video ends, and leave errors to it."""
        submit = partial(self._submit, thresholds=thresholds)
        return FrameStream(videos, submit, self.runner.batch, on_end)

    def _thresholds_with(
        self,
        confidence: float | None,
        iou: float | None,
        agnostic: bool | None,
        max_det: int | None,
    ) -> Thresholds:
        """Return the detector's thresholds with a caller's changes, if the runner can obey them."""
        thresholds = self.thresholds
        if (confidence, iou, agnostic, max_det) != (None, None, None, None):
            thresholds = thresholds.override(confidence, iou, agnostic, max_det)
        if thresholds != self._last_checked:  # Most calls use the same ones as the last.
            self.runner.check_thresholds(thresholds)
            self._last_checked = thresholds
        return thresholds

    def _warn_about(self, results: list[Detections], thresholds: Thresholds) -> None:
        """Log a warning the first time that an image reaches the limit on its boxes."""
        # A caller who sets a limit for one call expects to reach it.
        if self._has_warned_of_limit or thresholds.max_det != self.thresholds.max_det:
            return
        for detections in results:
            if detections.truncated:
                self._has_warned_of_limit = True
                can_be_raised = (thresholds.max_det or self.spec.max_boxes) < MAX_DETECTIONS
                logger.warning(
                    "An image reached the limit with %d boxes, so weaker ones may be missing. %s",
                    len(detections),
                    MORE_BOXES_HINT if can_be_raised else "Raise the confidence.",
                )
                return


def _is_list_of_videos(source: Any) -> bool:
    """Return whether a list names several videos, and not the image files of one sequence."""
    return isinstance(source, list | tuple) and all(
        isinstance(item, int | str | os.PathLike)
        and Path(str(item)).suffix.lower() not in IMAGE_SUFFIXES
        for item in source
    )
