"""The `detect` command: print the objects in images and videos, and save annotated copies."""

import json
import math
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from yolo_deploy.cli import options
from yolo_deploy.cli.output import note, stdout_to_stderr
from yolo_deploy.cli.running import Artifact, BitDepth, exit_on_failures, image_title, report_images
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.terminal import printable, table

if TYPE_CHECKING:
    from yolo_deploy.core.results import Array, Detections
    from yolo_deploy.inference.files import FileResult
    from yolo_deploy.inference.streaming import Frame


def detect(
    artifact: Artifact,
    sources: Annotated[
        list[str], Argument(help="Images, videos, folders, globs, camera numbers and addresses.")
    ],
    confidence: options.Confidence = None,
    iou: options.Iou = None,
    agnostic: options.Agnostic = None,
    max_det: options.MaxDet = None,
    backend: options.Backend = None,
    device: options.Device = None,
    weights: options.Weights = None,
    names: options.Names = None,
    spec: options.Spec = None,
    batch: Annotated[
        int | None,
        Option(metavar="N", help="[default: an engine's largest; one a video or core]"),
    ] = None,
    threads: options.Threads = None,
    trust_engine: options.TrustEngine = False,
    bit_depth: BitDepth = None,
    as_json: Annotated[
        bool, Option("--json", help="Print one JSON line an image or frame.")
    ] = False,
    save: Annotated[Path | None, Option(metavar="DIR", help="Save annotated copies here.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Let --save replace files, instead of numbering its own.")
    ] = False,
    font: Annotated[
        Path | None,
        Option(metavar="F.ttf", help="For the labels. [default: one with their letters]"),
    ] = None,
) -> None:
    """Find the objects in images, videos and live streams."""
    from yolo_deploy.backends.base import RunOptions
    from yolo_deploy.cli.videos import detect_videos
    from yolo_deploy.core.spec import task_of
    from yolo_deploy.inference.detector import Detector
    from yolo_deploy.inference.files import choose_batch, find_sources
    from yolo_deploy.io.saving import ResultFolder

    if overwrite and not save:
        raise YoloDeployError("--overwrite is for saved results. Add --save DIR.")
    found = find_sources(sources)
    images, videos = found.images, found.videos
    folder = ResultFolder(save, found.roots, found.files, overwrite) if save else None
    run_options = RunOptions(backend=backend, device=device, batch=batch, threads=threads)
    with stdout_to_stderr():
        detector = Detector(
            artifact,
            confidence=confidence,
            iou=iou,
            agnostic=agnostic,
            max_det=max_det,
            backend=backend,
            device=device,
            batch=choose_batch(artifact, run_options, len(images), len(videos)),
            threads=threads,
            trust_engine=trust_engine,
            weights=weights,
            names=names,
            spec=spec,
        )
    draw = partial(task_of(detector.spec).draw, font=font)
    if save and font:
        from yolo_deploy.io.fonts import Fonts

        Fonts(font)  # Load it now, so that a bad font fails once and not for each image.

    def report_image(item: "FileResult") -> None:
        print(json.dumps(item.to_dict()) if as_json else _image_table(item), flush=True)
        if folder:
            folder.save_image(item.path, item.page, draw(item.image, item.result))

    def report_frame(frame: "Frame") -> None:
        print(json.dumps(frame.to_dict()) if as_json else _frame_line(frame), flush=True)

    with detector:
        failures = report_images("detecting", images, detector, report_image, bit_depth)
        if folder and folder.has_images:
            note(f"Annotated images are in {save}.")
        if videos:
            failures += detect_videos(videos, detector, report_frame, folder, draw)
    exit_on_failures(failures, len(images) + len(videos), "sources" if videos else "images")


def _image_table(item: "FileResult") -> str:
    """Return an image's title, and below it a row for each box."""
    found: Detections = item.result
    count = {0: "no objects", 1: "1 object"}.get(len(found), f"{len(found)} objects")
    title = f"{image_title(item)}: {count}{_limit_remark(found)}"
    columns = _geometry_columns(found)
    rows = [
        [f"  {label}", f"{confidence:.3f}", *(f"{number:.0f}" for number in numbers)]
        for label, confidence, *numbers in zip(
            found.label.tolist(), found.confidence, *columns.values(), strict=True
        )
    ]
    header = ["  label", "confidence", *columns]
    return f"{title}\n{table(header, rows, text_columns=1)}" if rows else title


def _geometry_columns(found: "Detections") -> dict[str, "Array"]:
    """Return each box's position, and a summary of its mask or keypoints, by the column's title."""
    from yolo_deploy.core.results import VISIBLE_KEYPOINT_SCORE

    if found.xywhr is None:
        columns = dict(zip(("left", "top", "right", "bottom"), found.xyxy.T, strict=True))
    else:
        columns = dict(zip(("x", "y", "width", "height"), found.xywhr.T[:4], strict=True))
        # Adding zero turns -0 into 0.
        columns["degrees"] = (found.xywhr[:, 4] * math.degrees(1)).round() + 0
    if found.mask is not None:
        columns["mask area"] = found.mask.area
    if found.keypoints is not None:
        columns["keypoints"] = (found.keypoints[..., 2] >= VISIBLE_KEYPOINT_SCORE).sum(1)
    return columns


def _frame_line(frame: "Frame") -> str:
    """Return one line that counts a video frame's objects by class."""
    counts = Counter(frame.detections.label.tolist())
    objects = ", ".join(f"{count} {label}" for label, count in counts.items()) or "no objects"
    remark = _limit_remark(frame.detections)
    return printable(f"{frame.source.name}, frame {frame.index}: {objects}{remark}")


def _limit_remark(found: "Detections") -> str:
    return ", which is the limit" if found.truncated else ""
