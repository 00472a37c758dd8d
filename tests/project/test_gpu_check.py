"""The GPU check's runner: time on a GPU is scarce, so a bad step must not cost the others."""

import subprocess
import sys
import time

import pytest

from benchmarks.gpu_check import ROOT, Run, Step

HAS_GPU = Step("has-gpu", "A GPU", ["true"], is_probe=True)


def start(tmp_path, seconds=60, step_seconds=30):
    run = Run(tmp_path / "report.md", time.monotonic() + seconds, step_seconds)
    run.side_by_side([HAS_GPU])
    return run


def shell(name, script, **options):
    return Step(name, name, ["sh", "-c", script], **options)


def test_each_result_is_written_as_it_comes_and_a_failure_is_printed(tmp_path, capsys):
    run = start(tmp_path)
    run.side_by_side([shell("bad", "seq 100; exit 3"), shell("has-x", "exit 1", is_probe=True)])
    run.side_by_side([shell("reads", f"grep 'bad | FAILED with status 3' {run.report}")])
    run.side_by_side([shell("x", "true", needs=["has-x"]), shell("idle", "echo 2 skipped in 1.0s")])
    assert run.passed("reads") and run.outcomes["has-x"].startswith("no")
    assert run.outcomes["x"] == "skipped: it needs has-x" and not run.passed("idle")
    printed = capsys.readouterr().out
    assert "    100\n" in printed and "    1\n" not in printed


@pytest.mark.parametrize(
    "limits, outcome", [((60, 0.5), "FAILED: out of time"), ((0.5, 60), "unfinished")]
)
def test_a_step_that_hangs_is_stopped_and_its_output_kept(tmp_path, limits, outcome):
    run = start(tmp_path, *limits)
    run.side_by_side([shell("slow", "echo so far; sleep 600")])
    assert run.outcomes["slow"].startswith(outcome) and "so far" in run.report.read_text()


def test_a_check_that_is_killed_leaves_no_step_running(tmp_path):
    """The step's own child holds a pipe open, whose reader sees the end only once it has gone."""
    subprocess.run(["mkfifo", pipe := tmp_path / "pipe"], check=True)
    script = """
import sys, pathlib
from benchmarks.gpu_check import Run, Step
step = Step("slow", "", ["sh", "-c", 'sleep 600 > "$0" & wait', sys.argv[1]], is_probe=True)
Run(pathlib.Path(sys.argv[1] + ".md"), float("inf"), 600).side_by_side([step])
"""
    check = subprocess.Popen([sys.executable, "-c", script, pipe], cwd=ROOT)
    with pipe.open() as reader:
        check.kill()
        assert subprocess.run(["cat"], stdin=reader, timeout=20).returncode == 0
