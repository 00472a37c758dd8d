"""Rules of docs/architecture.md that the import contracts cannot hold."""

import ast
import re
from pathlib import Path

import pytest

from yolo_deploy.backends.registry import BACKENDS
from yolo_deploy.cli.wording import _known_flags, to_cli_syntax
from yolo_deploy.core.spec import DECODERS, TASKS

PACKAGE = Path(__file__).parents[2] / "yolo_deploy"
TREES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text("utf-8"))
    for path in PACKAGE.rglob("*.py")
}
# Three kinds of head are named after the cfg sections that declare them.
PARSES_DARKNET_SECTIONS = "importers/darknet/cfg.py"
# These have a key of format-1 checkpoints, and a flag of another project's script.
OTHER_FLAGS = ("training/fingerprint.py", "importers/pytorch/ultralytics.py")
PYTHON_ONLY = ("io/drawing/__init__.py", "io/video/recording.py")


def branches_on(tree, name):
    """Yield the lines that compare a value with the name, or with a list that has it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare | ast.MatchValue):
            for side in ast.iter_child_nodes(node):
                items = getattr(side, "elts", [side])
                if any(isinstance(item, ast.Constant) and item.value == name for item in items):
                    yield node.lineno


def truth_tests(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.IfExp | ast.While | ast.Assert):
            yield node.test
        elif isinstance(node, ast.BoolOp):
            yield from node.values
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            yield node.operand
        elif isinstance(node, ast.comprehension):
            yield from node.ifs


@pytest.mark.parametrize(
    "registry, folder", [(TASKS, "tasks"), (DECODERS, "graph/heads"), (BACKENDS, "backends")]
)
def test_only_its_own_file_branches_on_a_name(registry, folder):
    found = [
        f"{path}:{line} ({name})"
        for name in registry.names()
        for path, tree in TREES.items()
        if not path.startswith(f"{folder}/{name}") and path != PARSES_DARKNET_SECTIONS
        for line in branches_on(tree, name)
    ]
    assert not found


def test_nothing_takes_having_heads_to_mean_being_a_detector():
    found = [
        f"{path}:{test.lineno}"
        for path, tree in TREES.items()
        for test in truth_tests(tree)
        if re.fullmatch(r".*spec\.heads", ast.unparse(test))
    ]
    assert not found


def messages(tree):
    """Yield the strings that are not docstrings."""
    docstrings = {id(n.value) for n in ast.walk(tree) if isinstance(n, ast.Expr)}
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.Constant)
            and type(node.value) is str
            and id(node) not in docstrings
        ):
            yield node


def test_the_library_names_no_flag():
    flags = re.compile(rf"(?<![\w-])--(no-)?({'|'.join(_known_flags())})(?![\w-])")
    found = [
        f"{path}:{node.lineno} {node.value!r}"
        for path, tree in TREES.items()
        if not path.startswith(("cli/", *OTHER_FLAGS))
        for node in messages(tree)
        if flags.search(node.value)
    ]
    assert not found


def test_every_argument_that_the_library_names_has_a_flag():
    found = [
        f"{path}:{node.lineno} {argument}"
        for path, tree in TREES.items()
        if path not in PYTHON_ONLY
        for node in messages(tree)
        for argument in re.findall(r"`[a-z_0-9]+=`", node.value)
        if to_cli_syntax(argument) == argument
    ]
    assert not found
