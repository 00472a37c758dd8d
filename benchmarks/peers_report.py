"""Define the cases that peers.py times, and write its results as a table and a chart."""

from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import ticker
from matplotlib.figure import Figure

RESULTS = Path(__file__).with_name("peers.md")
PEERS = {
    "onnxruntime": ("ONNX Runtime", "s"),
    "openvino": ("OpenVINO", "^"),
    "opencv": ("OpenCV DNN", "X"),
    "ultralytics": ("Ultralytics", "P"),
}
Result = dict[str, Any]


class Case(NamedTuple):
    title: str
    frame: tuple[int, int] = (640, 480)
    batch: int = 1
    confidence: float = 0.25


CASES = (
    Case("640x480"),
    Case("at 0.005", confidence=0.005),
    Case("320x240", frame=(320, 240)),
    Case("4K", frame=(3840, 2160)),
    Case("batch 8", batch=8),
    Case("batch 32", batch=32),
)


def write_report(rows: list[Result], machine: str) -> None:
    header = ["Model", "Pipeline", "AP", *(case.title for case in CASES)]
    lines = [
        "# Beside the peers, on a CPU",
        "",
        f"Milliseconds an image, from array to boxes, on {machine}. `make bench-peers`",
        "writes this page; [Speed](../docs/speed.md) gives the method.",
        "",
        "![FPS against AP](peers.png)",
        "",
        f"| {' | '.join(header)} |",
        "|---" * len(header) + "|",
    ]
    for row in rows:
        times = (f"{ms:.{1 + (ms < 10)}f}" for ms in row["ms"].values())
        ap = "" if row["ap"] is None else f"{row['ap']:.2f}"
        lines.append(f"| {' | '.join([row['model'], _title(row), ap, *times])} |")
    RESULTS.write_text("\n".join(lines) + "\n")
    if scored := [row for row in rows if row["ap"] is not None]:
        _chart(scored, machine).savefig(RESULTS.with_suffix(".png"), dpi=90)


def _title(row: Result) -> str:
    kind, *details = row["pipeline"].split(", ")
    if kind == "ours":
        return f"**Ours, {details[1].upper()}**, on {row['version']}"
    return f"Ours with leaky ReLU for Mish, on {row['version']}" if details else str(row["version"])


def _chart(rows: list[Result], machine: str) -> Figure:
    figure = Figure(figsize=(10, 4.8), layout="constrained")
    axes, colours = figure.add_subplot(), {"fp32": "#1f77b4", "fp16": "#2ca02c", "int8": "#d62728"}
    style: dict[str, Any]
    handles, leftmost = {}, dict[str, tuple[float, float]]()
    for row in rows:
        kind, *details = row["pipeline"].split(", ")
        point = (1000 / row["ms"][CASES[0].title], row["ap"])
        leftmost[row["model"]] = min(point, leftmost.get(row["model"], point))
        if details:
            label, colour = (
                f"Ours, {details[1].upper()}, on {PEERS[details[0]][0]}",
                colours[details[1]],
            )
            style = {
                "marker": "o",
                "color": colour,
                "mfc": colour if details[0] == "openvino" else "none",
            }
        else:
            label, style = PEERS[kind][0], {"marker": PEERS[kind][1], "color": "#888"}
        (handles[label],) = axes.plot(
            *point, linestyle="", markersize=8, zorder=2 + len(details), **style
        )
    for model, point in leftmost.items():
        axes.annotate(model, point, (-4, 11), textcoords="offset points")
    axes.set(xscale="log", xlabel=f"FPS from array to boxes, batch 1 ({machine})", ylabel="AP")
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 3, 5)))
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.margins(y=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eee")
    figure.legend(handles.values(), handles, loc="outside right upper", frameon=False)
    return figure
