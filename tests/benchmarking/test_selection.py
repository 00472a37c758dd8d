"""Test the Pareto front, and the choice of a row."""

import pytest

import yolo_deploy as yd
from tests.support.benchmark_rows import made_up_row
from yolo_deploy.benchmarking.selection import Requirement, pareto_front


def test_the_front_and_the_choice():
    rows = [
        made_up_row(10, 40),
        made_up_row(35, 30),
        made_up_row(20, 25),
        made_up_row(90, 20),
        made_up_row(36, 30.1, emulated=True),
    ]
    assert pareto_front(rows) == [0, 4, 3]
    choices = [
        requirement.choose(rows, range(5))
        for requirement in (Requirement(30), Requirement(None, 15), Requirement(5, 22))
    ]
    assert choices == [1, 3, 0]
    assert Requirement(5).choose(rows, [2, 3]) == 2
    with pytest.raises(yd.YoloDeployError, match=r"50 FPS and 25 AP: the fastest gives 90\.0"):
        Requirement(50, 25).choose(rows, range(5))
