"""The rows as a table and a statement of method, for the terminal and the report alike."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from yolo_deploy.benchmarking.rows import Row
from yolo_deploy.io.datasets.average_precision import COCO_MAX_DET, METRICS, max_det_note

TEXT_COLUMNS = 5


def cells(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """The header and the lines."""
    metrics = {}
    if any(row.ap_images for row in rows):
        metrics = dict(zip(METRICS, ("AP", "AP50", "AP75", "APs", "APm", "APl"), strict=True))
    elif any(row.top_images for row in rows):
        metrics = {"top1": "top-1", "top5": "top-5"}
    header = ["model", "size", "backend", "device", "precision", "batch"]
    header += ["network", "p99", f"to {rows[0].result}", "p99", "FPS", *metrics.values()]
    lines = []
    for row in rows:
        times = (row.network_ms, row.network_p99_ms, row.latency_ms, row.latency_p99_ms)
        scores = (getattr(row, metric) for metric in metrics)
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


def method(rows: Sequence[Row]) -> list[str]:
    sentences = _by_model(rows, _timing) + _by_model(rows, _scoring) + _by_model(rows, _crowds)
    if any(row.emulated for row in rows):
        sentences.append("Emulated rows round as their precision does, but lack its speed.")
    if any(row.backend == "tensorrt" and row.result == "boxes" for row in rows):
        sentences.append("An engine's network time includes its decode and NMS.")
    sentences += [f"{row.backend} on {row.device}: {row.version}, {row.hardware}." for row in rows]
    return list(dict.fromkeys(sentences))


def _timing(row: Row) -> str:
    at = "" if row.confidence is None else f", at confidence {row.confidence} and IoU {row.iou}"
    return f"Times are ms a batch, median and p99{at}; FPS is from array to {row.result}."


def _scoring(row: Row) -> str:
    if row.ap_images:
        return (
            f"AP is COCO's, on {row.ap_images} images and {row.ap_classes} classes, at confidence "
            f"{row.ap_confidence} and IoU {row.ap_iou}."
        )
    return f"Accuracy is on {row.top_images} images." if row.top_images else ""


def _crowds(row: Row) -> str:
    max_det = row.ap_max_det or COCO_MAX_DET
    return max_det_note(max_det) if max_det > COCO_MAX_DET else ""


def _by_model(rows: Sequence[Row], sentence: Callable[[Row], str]) -> list[str]:
    """Families have thresholds of their own, so where sentences differ they name their models."""
    models = defaultdict[str, dict[str, None]](dict)
    for row in filter(sentence, rows):
        models[sentence(row)][row.model] = None
    return [
        f"{', '.join(names)}: {text}" if len(models) > 1 else text for text, names in models.items()
    ]


def describe(row: Row) -> str:
    size = row.size.partition("x")[0] if len(set(row.size.split("x"))) == 1 else row.size
    batch = f", batch {row.batch}" if row.batch > 1 else ""
    return f"{row.model} {size} {row.precision} on {row.backend} ({row.device}){batch}"
