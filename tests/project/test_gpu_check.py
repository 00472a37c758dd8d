"""Test the GPU check. Time on a GPU is scarce, so a bad step must not cost the others."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.gpu_check import ROOT, GpuCheck, Step, step_groups

HAS_GPU = Step("has-gpu", "A GPU", ["true"], is_probe=True)


def start(tmp_path, seconds=60, step_seconds=30):
    check = GpuCheck(tmp_path / "report.md", time.monotonic() + seconds, step_seconds)
    check.run_in_parallel([HAS_GPU])
    return check


def shell(name, script, **options):
    return Step(name, name, ["sh", "-c", script], **options)


def test_every_test_file_that_a_step_names_exists():
    groups = step_groups(Path("data"), "tensorrt", ["tensorrt"])
    words = {str(word) for group in groups for step in group for word in step.command}
    files = {word for word in words if word.startswith("tests/")}
    assert len(files) > 10 and not {file for file in files if not (ROOT / file).exists()}


def test_each_result_is_written_as_it_comes_and_a_failure_is_printed(tmp_path, capsys):
    check = start(tmp_path)
    check.run_in_parallel(
        [shell("bad", "seq 100; exit 3"), shell("has-x", "exit 1", is_probe=True)]
    )
    check.run_in_parallel([shell("reads", f"grep 'bad | FAILED with status 3' {check.report}")])
    check.run_in_parallel(
        [shell("x", "true", needs=["has-x"]), shell("idle", "echo 2 skipped in 1.0s")]
    )
    assert check.passed("reads") and check.outcomes["has-x"].startswith("no")
    assert check.outcomes["x"] == "skipped: it needs has-x" and not check.passed("idle")
    printed = capsys.readouterr().out
    assert "    100\n" in printed and "    1\n" not in printed


@pytest.mark.parametrize(
    "limits, outcome", [((60, 0.5), "FAILED: out of time"), ((0.5, 60), "unfinished")]
)
def test_a_step_that_hangs_is_stopped_and_its_output_kept(tmp_path, limits, outcome):
    check = start(tmp_path, *limits)
    check.run_in_parallel([shell("slow", "echo so far; sleep 600")])
    assert check.outcomes["slow"].startswith(outcome) and "so far" in check.report.read_text()


def test_a_check_that_is_killed_leaves_no_step_running(tmp_path):
    """The step's own child holds a pipe open, whose reader sees the end only once it has gone."""
    subprocess.run(["mkfifo", pipe := tmp_path / "pipe"], check=True)
    script = """
import sys, pathlib
from benchmarks.gpu_check import GpuCheck, Step
step = Step("slow", "", ["sh", "-c", 'sleep 600 > "$0" & wait', sys.argv[1]], is_probe=True)
GpuCheck(pathlib.Path(sys.argv[1] + ".md"), float("inf"), 600).run_in_parallel([step])
"""
    check = subprocess.Popen([sys.executable, "-c", script, pipe], cwd=ROOT)
    with pipe.open() as reader:
        check.kill()
        assert subprocess.run(["cat"], stdin=reader, timeout=20).returncode == 0
