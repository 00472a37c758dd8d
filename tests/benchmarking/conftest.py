import pytest

import yolo_deploy as yd
from tests.support.datasets import label_with


@pytest.fixture
def labelled(small, tmp_path):
    return label_with(yd.Detector(small(), confidence=0.09), tmp_path / "set")


@pytest.fixture
def cfg(small):
    return small().with_suffix(".cfg")
