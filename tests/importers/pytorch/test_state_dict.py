"""A module's weights are found in checkpoints as people save them."""

import argparse
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import yolo_deploy as yd
from tests.support.modules import Yolo, trained
from yolo_deploy.core import progress
from yolo_deploy.importers.pytorch.state_dict import load_weights

GOOD, STALE = trained(Yolo), trained(Yolo, seed=1)


def prefixed(prefix, module=GOOD):
    return {prefix + name: tensor for name, tensor in module.state_dict().items()}


class EasyDict(dict):
    pass


class Averager:
    def __init__(self):
        self.ema, self.decay = GOOD, 0.999


CLUTTER = {
    "args": argparse.Namespace(data=Path("data"), device=torch.device("cpu")),
    "best": np.float64(0.5),
    "history": np.arange(3),
    "config": EasyDict(lr=0.1),
    "counts": defaultdict(list, a=[1]),
    "optimizer": torch.optim.SGD(GOOD.parameters()).state_dict(),
}
SAVED = {
    "bare": (prefixed(""), ""),
    "model": ({"model": prefixed(""), "ema": None, **CLUTTER}, "model"),
    "state_dict": ({"state_dict": prefixed("module.")}, "state_dict"),
    "ema first": ({"model": prefixed("", STALE), "ema": prefixed("")}, "ema"),
    "nested ema": ({"ema": {"module": prefixed(""), "updates": 9}}, "ema.module"),
    "any key": ({"G_weights": prefixed(""), "schema": {"a": torch.ones(1)}}, "G_weights"),
    "any ema key": ({"model": prefixed("", STALE), "ema_net": prefixed("")}, "ema_net"),
    "tuple": ((prefixed(""), CLUTTER["optimizer"]), "0"),
    "compiled": (prefixed("module._orig_mod."), ""),
    "part compiled": (
        {k.replace("trunk.", "trunk._orig_mod."): v for k, v in prefixed("").items()},
        "",
    ),
    "trainer": (
        {"state_dict": prefixed("net.") | {"loss.weight": torch.ones(1)}},
        "state_dict.net",
    ),
    "trainer's ema": (prefixed("model.", STALE) | prefixed("ema."), "ema"),
    "no counters": ({k: v for k, v in prefixed("").items() if "num_batches" not in k}, ""),
    "whole module": (GOOD, ""),
    "whole modules": ({"model": STALE, "ema": Averager()}, "ema.ema"),
    "data parallel": ({"model": nn.DataParallel(GOOD)}, "model"),
}


def load(module, path):
    """Load the weights, and return the notes that were given."""
    with progress.reporting_to(SimpleNamespace(note=(notes := []).append)):
        load_weights(module, path)
    return notes


def assert_loaded(path, key=""):
    module = Yolo()
    assert load(module, path) == [f"Using the weights under {key} in {path}."] * bool(key)
    pixels = torch.rand(1, 3, 32, 32)
    torch.testing.assert_close(module.eval()(pixels), GOOD(pixels), rtol=0, atol=0)


@pytest.mark.parametrize("name", SAVED)
def test_where_the_weights_are(tmp_path, name):
    content, key = SAVED[name]
    torch.save(content, tmp_path / "c.pt")
    assert_loaded(tmp_path / "c.pt", key)


def test_a_choice_of_weights_is_never_silent(tmp_path):
    torch.save({"teacher": prefixed(""), "student": prefixed("", STALE)}, path := tmp_path / "c.pt")
    with pytest.raises(yd.YoloDeployError, match="under teacher and student, and both fit"):
        load(Yolo(), path)
    torch.save({"model": prefixed(""), "ema": dict(GOOD.named_parameters())}, path)
    assert "The averaged weights, under ema, do not fit" in load(Yolo(), path)[1]


def test_file_formats(tmp_path):
    save_file(prefixed("module."), tmp_path / "c.safetensors")
    assert_loaded(tmp_path / "c.safetensors")
    torch.save(prefixed(""), tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    assert_loaded(tmp_path / "old.pth")


def test_tensors_that_do_not_fit_are_listed(tmp_path):
    tensors = Yolo(classes=80).state_dict() | {"neck.weight": torch.ones(1)}
    del tensors["trunk.down.1.running_var"]
    torch.save(tensors, tmp_path / "c.pt")
    with pytest.raises(yd.YoloDeployError) as raised:
        load(Yolo(), tmp_path / "c.pt")
    assert "1 missing: trunk.down.1.running_var" in str(raised.value)
    assert "1 with no place in the model: neck.weight" in str(raised.value)
    assert "4 of another shape: heads.0.weight ([170, 8, 1, 1] for [16, 8, 1, 1])" in str(
        raised.value
    )


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda saved: saved[: len(saved) // 2], "is cut short"),
        (lambda _: b"", "is cut short"),
        (lambda _: bytes(range(256)), "is neither a torch.save checkpoint"),
        (lambda _: b"<!DOCTYPE html>", "an HTML page"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
    ],
)
def test_files_that_are_not_checkpoints(tmp_path, spoil, message):
    torch.save(prefixed(""), path := tmp_path / "c.pt")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(yd.YoloDeployError, match=message):
        load(Yolo(), path)


def test_a_checkpoint_with_no_weights(tmp_path):
    torch.save({"epoch": 3}, tmp_path / "c.pt")
    with pytest.raises(yd.YoloDeployError, match="holds no named tensors"):
        load(Yolo(), tmp_path / "c.pt")
