"""yolo-deploy detect"""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from yolo_deploy.cli import options
from yolo_deploy.cli.output import note, printable, table
from yolo_deploy.cli.running import (
    BitDepth,
    exit_on_failures,
    for_each_image,
    open_model,
    page_title,
)
from yolo_deploy.core.errors import YoloDeployError

if TYPE_CHECKING:
    from yolo_deploy.core.results import Detections
    from yolo_deploy.inference.streaming import Frame
    from yolo_deploy.io.images.reading import Image, Page

_MOST_IN_A_BATCH = 16
_AT_THE_LIMIT = ", which is the limit"


def detect(
    artifact: Annotated[
        str, Argument(help="An exported .onnx file or an engine; a source with --backend torch.")
    ],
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
    from yolo_deploy.backends.registry import is_engine, model_format
    from yolo_deploy.cli.videos import detect_videos
    from yolo_deploy.core.cpu import allowed_cores
    from yolo_deploy.inference.detector import Detector
    from yolo_deploy.io.finding import SUFFIXES, VIDEO_SUFFIXES, find_images, root_of
    from yolo_deploy.io.saving import ResultFolder
    from yolo_deploy.io.video.sources import as_video, is_stream

    if overwrite and not save:
        raise YoloDeployError("--overwrite is for saved results. Add --save DIR.")
    paths, videos, roots = [], [], []
    for source in sources:
        if is_stream(source):
            videos.append(as_video(source))
            continue
        roots.append(root_of(source))
        for path in find_images([source], SUFFIXES + VIDEO_SUFFIXES):
            if path.suffix.lower() in VIDEO_SUFFIXES:
                videos.append(as_video(path))
            else:
                paths.append(path)
    files = [*paths, *(video.path for video in videos if video.path)]
    results = ResultFolder(save, roots, files, overwrite) if save else None
    if batch is None and videos and not is_engine(Path(artifact)):
        batch = min(len(videos), _MOST_IN_A_BATCH)
    elif (
        batch is None
        and model_format(artifact) == "onnx"
        and backend != "tensorrt"
        and device in (None, "cpu")
    ):
        batch = max(min(threads or allowed_cores(), len(paths) // 4, _MOST_IN_A_BATCH), 1)
    detector = open_model(
        Detector,
        artifact,
        weights,
        names,
        spec,
        max_det=max_det,
        threads=threads,
        confidence=confidence,
        iou=iou,
        agnostic=agnostic,
        backend=backend,
        device=device,
        batch=batch,
        trust_engine=trust_engine,
    )
    labels, annotate = detector.labels, None
    if save:
        from yolo_deploy.io.drawing import Annotator

        annotate = Annotator(labels, font)

    def report_image(path: Path, page: "Page", boxes: "Detections") -> None:
        text = (
            _json_line(str(path), page.number, page.image, boxes, labels)
            if as_json
            else _table(page_title(path, page), boxes, labels)
        )
        print(text, flush=True)
        if results and annotate:
            results.save_image(path, page, annotate(page.image, boxes))

    def report_frame(frame: "Frame") -> None:
        name, boxes = frame.source.name, frame.detections
        if as_json:
            print(
                _json_line(
                    name, frame.index, frame.image, boxes, labels, time=round(frame.time, 4)
                ),
                flush=True,
            )
        else:
            counts = Counter(labels[class_id] for class_id in boxes.class_id.tolist())
            objects = ", ".join(f"{count} {label}" for label, count in counts.items())
            objects = (objects or "no objects") + _AT_THE_LIMIT * boxes.truncated
            print(printable(f"{name}, frame {frame.index}: {objects}"), flush=True)

    with detector:
        failures = for_each_image("detecting", paths, detector, report_image, bit_depth)
        if results and results.has_images:
            note(f"Annotated images are in {save}.")
        if videos:
            failures += detect_videos(videos, detector, results, annotate, report_frame)
    exit_on_failures(failures, len(paths) + len(videos), "sources" if videos else "images")


def _rows(found: "Detections") -> "zip[tuple[list[float], float, int]]":
    return zip(found.xyxy.tolist(), found.confidence.tolist(), found.class_id.tolist(), strict=True)


def _json_line(
    source: str,
    frame: int,
    image: "Image",
    found: "Detections",
    labels: tuple[str, ...],
    **more: float,
) -> str:
    detections = [
        {
            "xyxy": [round(side, 2) for side in box],
            "confidence": round(confidence, 5),
            "class_id": class_id,
            "label": labels[class_id],
        }
        for box, confidence, class_id in _rows(found)
    ]
    size = {"width": image.shape[1], "height": image.shape[0]}
    line = {"source": source, "frame": frame, **more, **size}
    flag = {"truncated": True} if found.truncated else {}
    return json.dumps({**line, **flag, "detections": detections})


def _table(title: str, found: "Detections", labels: tuple[str, ...]) -> str:
    count = {0: "no objects", 1: "1 object"}.get(len(found), f"{len(found)} objects")
    title = f"{title}: {count}{_AT_THE_LIMIT * found.truncated}"
    rows = [
        [f"  {labels[class_id]}", f"{confidence:.3f}", *(f"{side:.0f}" for side in box)]
        for box, confidence, class_id in _rows(found)
    ]
    header = ["  label", "confidence", "left", "top", "right", "bottom"]
    return f"{title}\n{table(header, rows, text_columns=1)}" if rows else title
