"""Reading a checkpoint never runs code from it."""

import os
import pickle
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import yolo_deploy as yd
from tests.support.modules import Yolo, trained
from yolo_deploy.importers.pytorch.state_dict import load_weights
from yolo_deploy.importers.pytorch.unpickling import read_checkpoint, rebuild_module

MODULE = trained(Yolo)


def has_the_saved_weights(module):
    return all(map(torch.equal, module.parameters(), MODULE.parameters()))


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


class Eager(nn.Module):
    """A layer whose constructor acts on its argument, as some evaluate theirs."""

    def __init__(self, marker):
        super().__init__()
        Path(marker).touch()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_never_runs_code(tmp_path, zipped):
    marker, path = str(tmp_path / "ran"), tmp_path / "c.pt"
    outcomes = []
    for call in (Call(os.mkdir, marker), Call(exec, f"open({marker!r}, 'w')"), Call(Eager, marker)):
        torch.save(
            {"model": MODULE.state_dict(), "x": call}, path, _use_new_zipfile_serialization=zipped
        )
        try:
            load_weights(module := Yolo(), path)
            outcomes.append(has_the_saved_weights(module))
        except yd.YoloDeployError as error:
            assert "without running code" in str(error)
            outcomes.append("refused")
        assert not Path(marker).exists()
    assert outcomes == (["refused", True, True] if zipped else ["refused"] * 3)
    path.write_bytes(pickle.dumps(Call(os.mkdir, marker)))
    with pytest.raises(yd.YoloDeployError):
        load_weights(Yolo(), path)
    assert not Path(marker).exists()


def test_what_the_process_has_allowed_is_not_called_either(tmp_path):
    torch.save(
        {"model": MODULE.state_dict(), "x": Call(Eager, str(tmp_path / "ran"))}, tmp_path / "c.pt"
    )
    with torch.serialization.safe_globals([Eager]):
        load_weights(module := Yolo(), tmp_path / "c.pt")
        assert has_the_saved_weights(module)
        assert Eager in torch.serialization.get_safe_globals()
    assert not (tmp_path / "ran").exists()


def any_class(name):
    package, _, own = name.rpartition(".")
    return getattr(sys.modules.get(package), own, None)


def test_rebuilt_layers_work_with_no_constructor_run(tmp_path):
    marker, path = tmp_path / "ran", tmp_path / "c.pt"
    torch.save(MODULE.trunk, path)
    pixels = torch.rand(1, 3, 32, 32)
    torch.testing.assert_close(
        rebuild_module(read_checkpoint(path), any_class, path)(pixels), MODULE.trunk(pixels)
    )
    layers = nn.Sequential()
    layers._modules["0"] = Call(Eager, str(marker))
    torch.save(layers, path)
    assert type(rebuild_module(read_checkpoint(path), any_class, path)[0]) is Eager
    layers._modules["0"] = Call(Path, str(marker))
    torch.save(layers, path)
    with pytest.raises(yd.YoloDeployError, match=r"not allowed or not installed: pathlib\S*Path"):
        rebuild_module(read_checkpoint(path), any_class, path)
    assert not marker.exists()
