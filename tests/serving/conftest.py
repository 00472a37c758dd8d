from functools import cache

import pytest

import yolo_deploy as yd
from tests.support.modules import TASK_SPECS, task_module


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """exported(name) gives the artifact of the tiny module that `TASK_SPECS[name]` describes."""

    @cache
    def export(name):
        output = tmp_path_factory.mktemp(name) / "m.onnx"
        return yd.export(task_module(name), spec=TASK_SPECS[name], output=output)

    return export
