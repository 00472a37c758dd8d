"""Test what a benchmark's report holds, and which files it may replace."""

import csv
import json
from pathlib import Path

import pytest

import yolo_deploy as yd
from tests.support.benchmark_rows import made_up_row
from yolo_deploy.benchmarking.report import write_report
from yolo_deploy.benchmarking.selection import Requirement
from yolo_deploy.core.spec import TASKS

pytest.importorskip("hotcoco")
pytest.importorskip("matplotlib")

QUICK = ("--seconds", 0, "--device", "cpu")


def test_the_report_never_replaces_the_dataset(run, cfg, labelled):
    result = run("bench", cfg, "--data", labelled["coco"], "--report", "set/labels.html")
    assert "labels.json is an input" in result.err


def test_the_report_replaces_no_other_file_beside_it(run, cfg, tmp_path):
    (tmp_path / "train.json").write_text("{}")
    assert "would replace train.json" in run("bench", cfg, "--report", "train.html").err


def test_the_report_replaces_only_its_page_and_its_own_unchanged_files(run, small):
    command = ("bench", small(), "--backend", "onnxruntime", *QUICK, "--report", "results.html")
    (page := Path("results.html")).write_text("the user's page")
    (table := Path("results.csv")).write_text("the user's table")
    assert "would replace results.csv" in run(*command).err
    assert (page.read_text(), table.read_text()) == ("the user's page", "the user's table")
    table.unlink()
    assert [run(*command).status for _ in range(2)] == [0, 0]
    table.write_bytes(edited := table.read_bytes() + b"the user's remark")
    assert "would replace results.csv" in run(*command).err
    with pytest.raises(yd.YoloDeployError, match=r"would replace results\.csv"):
        write_report(page, [made_up_row(50, 30)], Requirement(), None)
    assert table.read_bytes() == edited


@pytest.mark.parametrize("ap", [30.0, None])
def test_users_text_stays_text(tmp_path, ap):
    name = "=1+1 <script>$\\x{$ 犬"
    write_report(
        tmp_path / "r.html",
        [made_up_row(50, ap, model=name, ap_by_class={name: 3})],
        Requirement(),
        None,
    )
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    with (tmp_path / "r.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["model"] == f"'{name}"


def test_another_task_is_reported_in_its_own_measure(tmp_path, monkeypatch):
    class Count(type(TASKS["classify"])):
        name, result_noun, metric, metric_key = "count", "counts", "exactness", "exact"

    monkeypatch.setitem(TASKS._items, "count", Count())
    row = made_up_row(50, None, task="count", ap_images=None, other_scores={"exact": 81.5})
    write_report(tmp_path / "r.html", [row], Requirement(30, 80), 0)
    page = " ".join((tmp_path / "r.html").read_text().split())
    assert "30 FPS and 80 exactness" in page and "with 81.50 exactness" in page
    assert "<th>to counts</th>" in page and "<td>81.50</td>" in page
    assert json.loads((tmp_path / "r.json").read_text())[0]["exact"] == 81.5
