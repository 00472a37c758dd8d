"""Describe a benchmark's rows as a table and in sentences, for the terminal and the report."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from yolo_deploy.benchmarking.rows import BenchmarkRow
from yolo_deploy.core.spec import TASKS
from yolo_deploy.core.terminal import table
from yolo_deploy.io.datasets.average_precision import METRICS, coco_max_det, max_det_note

TEXT_COLUMNS = 5
"""The table starts with this many columns of text, which are aligned to the left."""
_AP_DEFINITIONS = {
    "segm": "Mask AP is COCO's, by the IoU of masks",
    "keypoints": "Keypoint AP is COCO's, by OKS",
    "obb": "OBB AP is COCO's, by the IoU of rotated boxes",
}


def as_text(rows: Sequence[BenchmarkRow]) -> str:
    """Return the table, with its columns aligned, and then the sentences about the method."""
    return "\n".join([table(*table_cells(rows), TEXT_COLUMNS), "", *describe_method(rows)])


def table_cells(rows: Sequence[BenchmarkRow]) -> tuple[list[str], list[list[str]]]:
    """Return the cells of the table's header, and those of each of its lines."""
    score_columns = _score_columns(rows)
    header = ["model", "size", "backend", "device", "precision", "batch", "network", "p99"]
    header += [f"to {TASKS[rows[0].task].result_noun}", "p99", "FPS", *score_columns.values()]
    lines = []
    for row in rows:
        times = (row.network_ms, row.network_p99_ms, row.latency_ms, row.latency_p99_ms)
        scores = map(row.to_dict().get, score_columns)
        lines.append(
            [
                *(row.model, row.size, row.backend, row.device),
                row.precision + (" emulated" if row.emulated else ""),
                str(row.batch),
                *(f"{time:.2f}" for time in times),
                f"{row.fps:.1f}",
                *("-" if score is None else f"{score:.2f}" for score in scores),
            ]
        )
    return header, lines


def _score_columns(rows: Sequence[BenchmarkRow]) -> dict[str, str]:
    """Return the heading of each measure of accuracy that the rows have, by its key."""
    columns, task = {}, TASKS[rows[0].task]
    if any(row.accuracy is not None for row in rows):
        columns[task.metric_key] = task.metric
    if any(row.ap_images for row in rows):
        headings = (columns.get("ap", "AP"), "AP50", "AP75", "APs", "APm", "APl")
        columns.update(zip(METRICS, headings, strict=True))
    if any(row.ap_iou_type == "keypoints" for row in rows):
        del columns["ap_small"]  # COCO's keypoint AP has no such size.
    if any(row.box_ap is not None for row in rows):
        columns["box_ap"] = "box AP"
    if any(row.top_images for row in rows):
        columns.update(top1="top-1", top5="top-5")
    return columns


def describe_method(rows: Sequence[BenchmarkRow]) -> list[str]:
    """Return sentences that say how the rows were measured, and on what."""
    sentences = []
    for describe_row in (_describe_timing, _describe_scoring, _describe_max_det):
        sentences += _for_each_model(rows, describe_row)
    if any(row.emulated for row in rows):
        sentences.append("Emulated rows round as their precision does, but lack its speed.")
    sentences += [
        f"On {row.backend}, the network's time includes decode and NMS."
        for row in rows
        if TASKS[row.task].has_boxes and row.decode_nms_ms is None
    ]
    sentences += [f"{row.backend} on {row.device}: {row.version}, {row.hardware}." for row in rows]
    return list(dict.fromkeys(sentences))


def _describe_timing(row: BenchmarkRow) -> str:
    task = TASKS[row.task]
    thresholds = f", at confidence {row.confidence} and IoU {row.iou}" if task.has_boxes else ""
    return (
        f"Times are ms a batch, median and p99{thresholds}; "
        f"FPS is from array to {task.result_noun}."
    )


def _describe_scoring(row: BenchmarkRow) -> str:
    if row.ap_images:
        definition = _AP_DEFINITIONS.get(row.ap_iou_type or "", "AP is COCO's")
        classes = f"{row.ap_classes} {'class' if row.ap_classes == 1 else 'classes'}"
        return (
            f"{definition}, on {row.ap_images} images and {classes}, at confidence "
            f"{row.ap_confidence} and IoU {row.ap_iou}."
        )
    return f"Accuracy is on {row.top_images} images." if row.top_images else ""


def _describe_max_det(row: BenchmarkRow) -> str:
    max_det, usual = row.ap_max_det or 0, coco_max_det(row.ap_iou_type or "bbox")
    return max_det_note(max_det, usual) if max_det > usual else ""


def _for_each_model(
    rows: Sequence[BenchmarkRow], sentence: Callable[[BenchmarkRow], str]
) -> list[str]:
    """Return the distinct sentences. If there are several, each is prefixed with its models."""
    models = defaultdict[str, dict[str, None]](dict)
    for row in filter(sentence, rows):
        models[sentence(row)][row.model] = None
    return [
        f"{', '.join(names)}: {text}" if len(models) > 1 else text for text, names in models.items()
    ]


def describe(row: BenchmarkRow) -> str:
    """Return a row's name, such as "yolov4 608 fp16 on tensorrt (cuda:0), batch 8"."""
    width, _, height = row.size.partition("x")
    size = width if width == height else row.size
    batch = f", batch {row.batch}" if row.batch > 1 else ""
    return f"{row.model} {size} {row.precision} on {row.backend} ({row.device}){batch}"
