"""The report: one self-contained HTML page, with the chart as PNG and the rows as JSON and CSV."""

import base64
import csv
import hashlib
import io
import json
import platform
from collections.abc import Sequence
from dataclasses import asdict
from datetime import date
from pathlib import Path

from yolo_deploy.benchmarking import summary
from yolo_deploy.benchmarking.chart import chart
from yolo_deploy.benchmarking.choice import Need, pareto_front
from yolo_deploy.benchmarking.rows import Row
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.extras import require
from yolo_deploy.io.files import output_file, write_together

_SUFFIXES = (".png", ".json", ".csv")


def check_report(page: Path, inputs: Sequence[Path]) -> None:
    require("matplotlib", "bench")
    require("jinja2", "bench")
    if page.suffix.lower() not in (".html", ".htm"):
        raise YoloDeployError(f"the report is a web page, so {page} must end in .html.")
    for path in (page, *map(page.with_suffix, _SUFFIXES)):
        output_file(path, inputs)
    _refuse_to_replace_others(page)


def write_report(page: Path, rows: Sequence[Row], need: Need, chosen: int | None) -> None:
    contents = (chart(rows, chosen, "png"), as_json(rows).encode(), _as_csv(rows))
    beside = dict(zip(map(page.with_suffix, _SUFFIXES), contents, strict=True))
    html = _as_html(rows, need, chosen, " ".join(map(_digest, contents)))
    _refuse_to_replace_others(page)  # A sweep can take hours, and a file may have appeared since.
    write_together({page: html.encode(errors="replace"), **beside})


def _refuse_to_replace_others(page: Path) -> None:
    """Allow only those files beside the page that are exactly as an earlier report wrote them.

    The user named the page but not them. An earlier report's page lists their checksums.
    """
    earlier = page.read_bytes() if page.is_file() else b""
    for path in map(page.with_suffix, _SUFFIXES):
        if path.exists() and _digest(path.read_bytes()).encode() not in earlier:
            raise YoloDeployError(
                f"the report would replace {path}, which is not an unchanged file of an earlier "
                "report. Move it, or give --report another name."
            )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def as_json(rows: Sequence[Row]) -> str:
    return json.dumps([*map(asdict, rows)], indent=2)


def _as_csv(rows: Sequence[Row]) -> bytes:
    def inert(value: object) -> object:
        """A spreadsheet runs text that starts like a formula."""
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    records = [
        {key: inert(value) for key, value in asdict(row).items() if key != "ap_by_class"}
        for row in rows
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]))
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode("utf-8-sig", "replace")  # Excel needs the mark to read UTF-8.


def _as_html(rows: Sequence[Row], need: Need, chosen: int | None, digests: str) -> str:
    environment = require("jinja2", "bench").Environment(autoescape=True)
    template = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    header, lines = summary.cells(rows)
    shown = 3 if rows[0].result == "boxes" else 2
    stages = [[row.prepare_ms, row.network_ms, row.decode_nms_ms or 0.0][:shown] for row in rows]
    page: str = template.render(
        rows=rows,
        digests=digests,
        names=[summary.describe(row) for row in rows],
        chart=base64.b64encode(chart(rows, chosen, "svg")).decode(),
        header=header,
        lines=lines,
        text_columns=summary.TEXT_COLUMNS,
        front=pareto_front(rows),
        need=need,
        chosen=chosen,
        stages=stages,
        longest=max(sum(times) / row.batch for times, row in zip(stages, rows, strict=True)),
        classes=list(dict.fromkeys(name for row in rows for name in row.ap_by_class or ())),
        method=summary.method(rows),
        system=f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        today=date.today(),
    )
    return page
