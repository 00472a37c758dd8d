"""What last.pt stores about a run must mean the same to every later version."""

import json
import shutil
import zlib
from pathlib import Path

import pytest
import torch

import yolo_deploy as yd
from tests.support.stored import STORED, write_data
from yolo_deploy.training.options import TrainingOptions
from yolo_deploy.training.train import train


@pytest.fixture
def stored_run(tmp_path, monkeypatch):
    """Put the interrupted run of format 1 in the folder `run`, and return its last.pt."""
    monkeypatch.chdir(tmp_path)
    write_data(tmp_path)
    shutil.copyfile(STORED / "best-1.pt", "best.pt")
    Path("run").mkdir()
    return shutil.copyfile(STORED / "last-1.pt", "run/last.pt")


def test_a_run_of_format_1_notices_a_changed_label(stored_run):
    Path("images/3.txt").write_text("0 .5 .5 .2 .2")
    with pytest.raises(yd.YoloDeployError, match="in the training data, the validation data"):
        train(output="run", resume=True)


def test_a_run_of_format_1_with_a_checksum_resumes_only_on_the_same_images(stored_run):
    images, content = sorted(Path("images").glob("*.bmp")), torch.load(stored_run)
    checksum = zlib.crc32(b"".join(image.read_bytes() for image in 2 * images))
    content["training"]["settings"]["the images"] = checksum + 1
    torch.save(content, stored_run)
    with pytest.raises(yd.YoloDeployError, match=r"a change in the images\."):
        train(output="run", resume=True)
    content["training"]["settings"]["the images"] = checksum
    torch.save(content, stored_run)
    assert len(train(output="run", resume=True).history) == 3


def test_the_present_fingerprint_and_options_never_change(stored_run):
    before = torch.load(stored_run)["training"]
    train(output="run", resume=True)
    after = torch.load(stored_run)["training"]
    assert json.loads(after["job"]).keys() == json.loads(before["job"]).keys()
    assert after["settings"]["the training data"][:16] == "63c75a7498869320"
    assert after["settings"]["the images"][:16] == "305f54527f7679df"
    assert len(train(output="run", resume=True).history) == 3


def test_format_1_stored_its_classes_as_one_text(stored_run):
    stored = json.loads(torch.load(stored_run)["training"]["job"]) | {"classes": "red, green"}
    options = TrainingOptions.from_json(json.dumps(stored))
    assert (options.classes, options.settings) == (("red", "green"), {"batch": "4"})
