"""`yd.train`, called from Python."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import yolo_deploy as yd
from tests.support.models import small_cfg
from yolo_deploy.training.train import train


@pytest.fixture(autouse=True)
def cfg(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("small.cfg").write_text(small_cfg())


def test_it_returns_its_result_and_leaves_the_random_state_alone(blocks, capsys):
    state = torch.get_rng_state()
    options = {"classes": ["blue", "red"], "size": (64, 32), "settings": {"label-smoothing": 0.1}}
    with torch.no_grad():
        result = train("small.cfg", str(blocks["coco"]), "run", epochs=2, batch=4, **options)
    assert torch.get_rng_state().equal(state)
    assert capsys.readouterr().out == ""
    assert result.checkpoint == Path("run/best.pt")
    assert Path("run/best.names").read_text().split() == ["blue", "red"]
    assert len(result.history) == 3
    assert result.scores["AP"] == max(epoch.scores["AP"] for epoch in result.history[1:])
    assert f"best.pt: epoch {result.best_epoch} of 2, AP " in repr(result)
    assert train(output="run", resume=True) == result


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"output": None}, "needs `output=`"),
        ({"data": None, "resume": True}, "needs a model and `data=`"),
        ({"epochs": 0}, "`epochs=` must be a whole number from 1"),
        ({"workers": 1.5}, "`workers=` must be a whole number"),
        ({"classes": []}, "`classes=` is empty"),
        ({"settings": ["mosaic=0"]}, "must be a mapping"),
        ({"settings": {"mosaic": 2}}, "mosaic in `settings=` must be a number from 0 to 1"),
        ({"qat": True}, "`qat=True` needs a trained model"),
    ],
)
def test_a_mistake_names_the_python_argument(arguments, message, blocks):
    with pytest.raises(yd.YoloDeployError, match=message):
        train("small.cfg", **{"data": blocks["coco"], "output": "run"} | arguments)
    assert not Path("run").exists()


def test_under_torchrun_every_process_gets_the_result_and_carries_on(blocks):
    Path("script.py").write_text(
        "import os, pathlib, sys\n"
        "from yolo_deploy.training.train import train\n"
        "result = train('small.cfg', sys.argv[1], 'run', epochs=1, batch=4, device='cpu')\n"
        "pathlib.Path('rank' + os.environ['RANK']).write_text(repr(result))\n"
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", "script.py", blocks["coco"]]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    finished = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert finished.returncode == 0, finished.stderr
    assert Path("rank0").read_text() == Path("rank1").read_text()
    assert "epoch 1 of 1" in Path("rank1").read_text()
