"""Draw a benchmark's chart: accuracy against FPS, or bars of FPS if no row was scored."""

import io
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, cast

from yolo_deploy.benchmarking.rows import BenchmarkRow
from yolo_deploy.benchmarking.selection import pareto_front
from yolo_deploy.benchmarking.summary import describe
from yolo_deploy.core.extras import require
from yolo_deploy.core.spec import TASKS
from yolo_deploy.io.fonts import Font, installed_font

REAL_TIME_FPS = 30
_MARKERS = {"fp32": "o", "fp16": "s", "int8": "D"}
# An SVG keeps its text as text, so that the browser's fonts draw it. A $ in a model's name must
# not start a formula.
_STYLE: Any = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 10}


def draw_chart(rows: Sequence[BenchmarkRow], chosen: int | None, file_type: str) -> bytes:
    """Return the chart as a "png" or "svg" file. Each point has its row's number in the table."""
    matplotlib = require("matplotlib", "bench")
    from matplotlib.figure import Figure

    fonts = {"font.family": ["sans-serif", *_register_fonts(rows)]}
    with matplotlib.rc_context(_STYLE | fonts), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(10, 5.6), layout="constrained")
        axes = figure.add_subplot()
        if any(row.accuracy is not None for row in rows):
            _plot_accuracy_against_fps(axes, rows, chosen)
        else:
            _plot_fps_bars(axes, rows)
        axes.axvline(REAL_TIME_FPS, color="#c0392b", linestyle=":", label=f"{REAL_TIME_FPS} FPS")
        axes.set_xlabel(f"FPS, from array to {TASKS[rows[0].task].result_noun}")
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside right upper", frameon=False)
        content = io.BytesIO()
        figure.savefig(content, format=file_type, dpi=140)
    return content.getvalue()


def names_without_font(rows: Sequence[BenchmarkRow]) -> list[str]:
    """Return the models' names whose characters no installed font has."""
    return [name for name, font in _fonts(rows).items() if not font]


def _fonts(rows: Sequence[BenchmarkRow]) -> dict[str, Font | None]:
    """Return an installed font for each name that is not ASCII, or None if none can draw it."""
    return {
        name: installed_font(name) for name in {row.model for row in rows} if not name.isascii()
    }


def _register_fonts(rows: Sequence[BenchmarkRow]) -> Iterator[str]:
    """Give Matplotlib the fonts that the models' names need, and yield their family names."""
    from matplotlib import font_manager

    for font in filter(None, _fonts(rows).values()):
        font_manager.fontManager.addfont(path := os.fsdecode(cast(bytes, font.path)))
        yield font_manager.FontProperties(fname=path).get_name()


def _plot_accuracy_against_fps(axes: Any, rows: Sequence[BenchmarkRow], chosen: int | None) -> None:
    from matplotlib import ticker

    front = [rows[index] for index in pareto_front(rows)]
    style = {"color": "#999", "linewidth": 5, "alpha": 0.35, "label": "Pareto front"}
    axes.plot([row.fps for row in front], [row.accuracy for row in front], **style)
    series = defaultdict[str, list[int]](list)
    for index, row in enumerate(rows):
        if row.accuracy is not None:
            series[f"{row.model}, {row.backend} ({row.device})"].append(index)
    for number, (title, indices) in enumerate(series.items()):
        colour = f"C{number % 10}"
        axes.plot([], [], color=colour, label=f" {title}")  # A leading _ would hide the label.
        curves = defaultdict[tuple[str, int], list[BenchmarkRow]](list)
        for index in indices:
            row = rows[index]
            curves[row.precision, row.batch].append(row)
            # The points for one model's precisions often overlap, so each precision's label has a
            # different offset.
            offset = {"fp32": (0, 11), "fp16": (0, -17), "int8": (15, -3)}[row.precision]
            text_style = {
                "textcoords": "offset points",
                "ha": "center",
                "color": colour,
                "fontsize": 8,
            }
            axes.annotate(str(index + 1), (row.fps, row.accuracy), offset, **text_style)
        for (precision, _), curve in curves.items():
            points = sorted((row.fps, row.accuracy) for row in curve)
            face = "white" if curve[0].emulated else colour
            line_style = {"marker": _MARKERS[precision], "markerfacecolor": face, "linewidth": 1}
            axes.plot(*zip(*points, strict=True), color=colour, **line_style)
    for precision, emulated in sorted({(row.precision, row.emulated) for row in rows}):
        label, face = (f"{precision} emulated", "white") if emulated else (precision, "#555")
        axes.plot([], [], _MARKERS[precision], color="#555", markerfacecolor=face, label=label)
    if chosen is not None:
        ring = {"markersize": 17, "fillstyle": "none", "color": "black", "label": "chosen"}
        axes.plot(rows[chosen].fps, rows[chosen].accuracy, "o", **ring)
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 3, 5)))
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    # The axis spans at least two points of accuracy, so that noise does not look like a difference.
    low, high = axes.get_ylim()
    margin = max((2 - (high - low)) / 2, 0.04 * (high - low))
    axes.set_ylim(low - margin, high + margin)
    axes.set_ylabel(rows[0].metric)
    axes.grid(color="#eee")


def _plot_fps_bars(axes: Any, rows: Sequence[BenchmarkRow]) -> None:
    names = [f"{number}. {describe(row)}" for number, row in enumerate(rows, 1)]
    axes.bar_label(axes.barh(names, [row.fps for row in rows]), fmt="%.1f", padding=3)
    axes.invert_yaxis()
