"""What `import yolo_deploy as yd` offers, to people and to type checkers."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from typer.main import get_command

import yolo_deploy as yd
from yolo_deploy.cli import app
from yolo_deploy.sample import ARTIFACT, CHECKPOINT


def test_dir_and_type_checkers_see_every_name():
    tree = ast.parse(Path(yd.__file__).read_text("utf-8"))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    typed = {name.name: node.module for node in imports for name in node.names}
    assert dir(yd) == sorted([*yd.__all__, "__version__"])
    for name in yd.__all__:
        assert getattr(yd, name).__module__ == typed[name]


def test_help_shows_them_all_even_with_no_optional_package():
    missing = ("torch", "av", "hotcoco", "matplotlib", "jinja2", "openvino", "cuda", "filelock")
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({missing}))\n"
        "import pydoc, yolo_deploy; print(pydoc.plain(pydoc.render_doc(yolo_deploy)))"
    )
    text = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert not [name for name in yd.__all__ if f" {name}(" not in text]


def test_every_command_has_a_function():
    others = {"detect": "Detector", "classify": "Classifier", "bench": "benchmark"}
    commands = get_command(app).commands.keys() - {"demo"}
    assert {others.get(command, command) for command in commands} <= {*yd.__all__}


@pytest.mark.parametrize("name", [name for name in yd.__all__ if name.islower()])
def test_a_function_documents_its_arguments_and_has_an_example(name):
    function = getattr(yd, name)
    assert "Example:" in function.__doc__
    arguments = inspect.signature(function).parameters
    assert not [argument for argument in arguments if f" {argument}:" not in function.__doc__]


def test_the_version(run):
    assert run("--version").out == f"yolo-deploy {yd.__version__}\n"


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: yd.export(CHECKPOINT, names=["cat"]), "`names=` takes the path of a file"),
        (lambda: yd.export("yolov4-tiny", weights={}), "`weights=` takes the path of a file"),
        (lambda: yd.verify(ARTIFACT, ARTIFACT, [object()]), "verify takes paths"),
        (lambda: yd.Detector(ARTIFACT, batch="2"), "`batch=` must be a whole number"),
        (lambda: yd.benchmark(CHECKPOINT, calib="photos"), "Add `int8=True`"),
        (lambda: yd.train(CHECKPOINT, "data.yaml", "run", batch=0), "`batch=` must be"),
    ],
)
def test_a_likely_mistake_names_the_argument(mistake, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(yd.YoloDeployError, match=message):
        mistake()


def test_a_torch_device_names_the_cpu():
    assert yd.Detector(ARTIFACT, device=torch.device("cpu")).device == "cpu"


def test_a_failed_verification_is_false(small, scenes):
    assert yd.verify(small(), small(), scenes, confidence=0.05)
    assert not yd.verify(small(), small("region"), scenes, confidence=0.05)
