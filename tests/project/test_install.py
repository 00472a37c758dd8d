"""The wheel, installed outside the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

from tests.support.stored import SCENE, STORED

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs Python on that copy, with the packages of the `cpu` extra alone."""
    pytest.importorskip("hatchling")
    folder = tmp_path_factory.mktemp("installed")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, ROOT], cwd=folder, check=True)
    (wheel,) = folder.glob("*.whl")
    subprocess.run([*pip, "install", *offline, "--target", folder / "site", wheel], check=True)
    absent = "torch av matplotlib jinja2 hotcoco openvino pooch safetensors cuda tensorrt_rtx"
    (folder / "site/sitecustomize.py").write_text(
        f"import sys\nsys.modules.update(dict.fromkeys({absent.split()}))"
    )

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(folder / "site")}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    return folder, python


def test_it_holds_the_kernels_the_sample_and_the_configs(installed):
    folder, python = installed
    shipped = python("-c", "from yolo_deploy.io.files import *; print(shipped_folder('plugins'))")
    assert Path(shipped.stdout.strip()) == (package := folder / "site/yolo_deploy") / "plugins"
    for source, copy in (("yolo_deploy", ""), ("plugins", "plugins"), ("configs", "configs")):
        for file in (ROOT / source).rglob("*.*"):
            if "__pycache__" not in file.parts:
                assert (package / copy / file.relative_to(ROOT / source)).is_file(), file


def test_it_detects_and_draws_with_no_torch(installed):
    folder, python = installed
    cv2.imwrite(str(folder / "a.png"), SCENE)
    found = python(
        "-m", "yolo_deploy", "detect", STORED / "int8-1.onnx", "a.png", "--json", "--save", "out"
    )
    assert [box["label"] for box in json.loads(found.stdout)["detections"]] == ["green", "青"]
    assert (folder / "out/a.png").is_file()


def test_a_missing_extra_is_added_with_no_checkout(installed):
    _, python = installed
    result = python("-m", "yolo_deploy", "demo")
    assert result.returncode == 1
    assert '-m pip install "yolo-deploy[cpu,export,bench]"' in result.stderr
