"""What `import yolo_deploy as yd` offers, to people and to type checkers."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

import yolo_deploy as yd
from yolo_deploy.cli import app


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
