"""Write a benchmark's report: one self-contained HTML page, with PNG, JSON and CSV beside it."""

import base64
import csv
import hashlib
import io
import json
import platform
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from yolo_deploy.benchmarking import summary
from yolo_deploy.benchmarking.chart import draw_chart, names_without_font
from yolo_deploy.benchmarking.rows import BenchmarkRow
from yolo_deploy.benchmarking.selection import Requirement, pareto_front
from yolo_deploy.core import progress
from yolo_deploy.core.errors import YoloDeployError, list_some
from yolo_deploy.core.extras import require
from yolo_deploy.core.spec import TASKS
from yolo_deploy.io.files import checked_output_path, write_all_atomically
from yolo_deploy.io.fonts import INSTALL_A_FONT

_SIDECAR_SUFFIXES = (".png", ".json", ".csv")


def check_report_writable(page: Path, inputs: Sequence[Path]) -> None:
    """Raise an error if the report could not be written, before any time is spent measuring."""
    require("matplotlib", "bench")
    require("jinja2", "bench")
    if page.suffix.lower() not in (".html", ".htm"):
        raise YoloDeployError(f"the report is a web page, so {page} must end in .html.")
    for path in (page, *map(page.with_suffix, _SIDECAR_SUFFIXES)):
        checked_output_path(path, inputs)
    _refuse_to_overwrite_user_files(page)


def write_report(
    page: Path, rows: Sequence[BenchmarkRow], requirement: Requirement, chosen: int | None
) -> None:
    contents = (draw_chart(rows, chosen, "png"), as_json(rows).encode(), _as_csv(rows))
    sidecars = dict(zip(map(page.with_suffix, _SIDECAR_SUFFIXES), contents, strict=True))
    html = _as_html(rows, requirement, chosen, " ".join(map(_digest, contents)))
    _refuse_to_overwrite_user_files(
        page
    )  # A sweep can take hours, and a file may have appeared since.
    write_all_atomically({page: html.encode(errors="replace"), **sidecars})
    if names := names_without_font(rows):
        progress.note(f"The PNG may lack the letters of {list_some(names)}. {INSTALL_A_FONT}.")


def _refuse_to_overwrite_user_files(page: Path) -> None:
    """Raise an error if a file beside the page exists and is not an earlier report's, unchanged.

    The user named the page, but not those files. An earlier report's page lists their checksums.
    """
    earlier = page.read_bytes() if page.is_file() else b""
    for path in map(page.with_suffix, _SIDECAR_SUFFIXES):
        if path.exists() and _digest(path.read_bytes()).encode() not in earlier:
            raise YoloDeployError(
                f"the report would replace {path}, which is not an unchanged file of an earlier "
                "report. Move it, or give `report=` another name."
            )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def as_json(rows: Sequence[BenchmarkRow]) -> str:
    return json.dumps([row.to_dict() for row in rows], indent=2)


def _as_csv(rows: Sequence[BenchmarkRow]) -> bytes:
    def escape_formula(value: object) -> object:
        """Quote text that starts like a formula, which a spreadsheet would run."""
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    records = [
        {key: escape_formula(value) for key, value in row.to_dict().items() if key != "ap_by_class"}
        for row in rows
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for record in records for key in record)))
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode("utf-8-sig", "replace")  # Excel needs the BOM to read UTF-8.


def _as_html(
    rows: Sequence[BenchmarkRow], requirement: Requirement, chosen: int | None, digests: str
) -> str:
    environment = require("jinja2", "bench").Environment(autoescape=True)
    template = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    header, lines = summary.table_cells(rows)
    task = TASKS[rows[0].task]
    stage_names = ["resize and upload", "network"]
    if task.has_boxes:
        stage_names += ["decode and NMS", f"{task.result_noun} in source pixels"]
    all_times = ((r.prepare_ms, r.network_ms, r.decode_nms_ms, r.results_ms) for r in rows)
    stages = [[time or 0.0 for time in times[: len(stage_names)]] for times in all_times]
    page: str = template.render(
        rows=rows,
        digests=digests,
        names=[summary.describe(row) for row in rows],
        chart=base64.b64encode(draw_chart(rows, chosen, "svg")).decode(),
        header=header,
        lines=lines,
        text_columns=summary.TEXT_COLUMNS,
        front=pareto_front(rows),
        task=task,
        requirement=requirement.describe(task.metric),
        chosen=chosen,
        stages=stages,
        stage_names=stage_names,
        longest=max(sum(times) / row.batch for times, row in zip(stages, rows, strict=True)),
        classes=list(dict.fromkeys(name for row in rows for name in row.ap_by_class or ())),
        method=summary.describe_method(rows),
        system=f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        today=date.today(),
    )
    return page
