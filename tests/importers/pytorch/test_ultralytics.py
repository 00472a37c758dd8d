"""A .pt file that cannot be imported is refused with the way to export it."""

import argparse
import sys

import pytest
import torch
from torch import nn


def test_a_yolov5_checkpoint_names_its_own_exporter(run, data):
    assert "python export.py --weights" in run("export", data / "models/yolov5n.pt").err


@pytest.mark.parametrize(
    "kind, message",
    [
        ("Detection", "Run `pip install ultralytics`"),
        ("Segmentation", "is a segmentation model"),
        ("Pose", "is a pose model"),
        ("OBB", "is an oriented-box model"),
    ],
)
def test_an_ultralytics_checkpoint_without_that_package(run, tmp_path, monkeypatch, kind, message):
    saved = type(f"{kind}Model", (nn.Module,), {"__module__": "ultralytics.nn.tasks"})
    with monkeypatch.context() as patch:
        for name in ("ultralytics", "ultralytics.nn", "ultralytics.nn.tasks"):
            patch.setitem(sys.modules, name, argparse.Namespace(**{saved.__name__: saved}))
        torch.save({"model": saved()}, tmp_path / "best.pt")
    monkeypatch.setitem(sys.modules, "ultralytics", None)
    assert message in run("export", "best.pt").err
