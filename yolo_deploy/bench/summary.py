"""The rows as a table and a statement of method, for the terminal and the report alike."""

from collections.abc import Sequence

from yolo_deploy.bench.rows import Row
from yolo_deploy.datasets.scoring import METRICS

TEXT_COLUMNS = 5


def cells(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """The header and the lines."""
    metrics = METRICS if any(row.ap_images for row in rows) else ()
    header = ["model", "size", "backend", "device", "precision", "batch"]
    header += ["network", "p99", "to boxes", "p99", "FPS"]
    header += ["AP", "AP50", "AP75", "APs", "APm", "APl"][: len(metrics)]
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
    sentences = [
        f"Times are ms a batch, median and p99, at confidence {row.confidence} and IoU {row.iou}; "
        "FPS is from array to boxes."
        for row in rows
    ]
    sentences += [
        f"AP is COCO's, on {row.ap_images} images and {row.ap_classes} classes, at confidence "
        f"{row.ap_confidence} and IoU {row.ap_iou}."
        for row in rows
        if row.ap_images
    ]
    if any(row.emulated for row in rows):
        sentences.append("Emulated rows round as their precision does, but lack its speed.")
    if any(row.backend == "tensorrt" for row in rows):
        sentences.append("An engine's network time includes its decode and NMS.")
    sentences += [f"{row.backend} on {row.device}: {row.version}, {row.hardware}." for row in rows]
    return list(dict.fromkeys(sentences))


def describe(row: Row) -> str:
    size = row.size.partition("x")[0] if len(set(row.size.split("x"))) == 1 else row.size
    batch = f", batch {row.batch}" if row.batch > 1 else ""
    return f"{row.model} {size} {row.precision} on {row.backend} ({row.device}){batch}"
