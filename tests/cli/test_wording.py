"""The library names Python's arguments, and the command line names its flags."""

from pathlib import Path

import pytest

import yolo_deploy as yd
from yolo_deploy.cli.wording import to_cli_syntax
from yolo_deploy.core.errors import example


@pytest.mark.parametrize(
    "python, command_line",
    [
        ("raise `max_det=`.", "raise --max-det."),
        ("`confidence=` or `iou=0.5`", "--conf or --iou 0.5"),
        ("`trust_engine=True`, `plugins=False`", "--trust-engine, --no-plugins"),
        ("`precision='int8'`", "--int8"),
        ("`size='416x416'`", "--size 416x416"),
        ("`yd.Classifier()`", "`yolo-deploy classify`"),
        ("`yd.build(check=False)`", "`yolo-deploy build --no-check`"),
        (
            example("export", Path("my (1).cfg"), weights=Path("it's.weights")),
            """`yolo-deploy export 'my (1).cfg' --weights 'it'"'"'s.weights'`""",
        ),
    ],
)
def test_arguments_become_flags(python, command_line):
    assert to_cli_syntax(python) == command_line


@pytest.mark.parametrize(
    "text",
    [
        "`filters=255`",
        "`size=a b`",
        "size=3",
        "b`size=3`.jpg",
        "`yd.export(print('x'))`",
        "`yd.x() + y()`",
    ],
)
def test_other_text_is_left_alone(text):
    assert to_cli_syntax(text) == text


def test_one_mistake_is_told_in_each_callers_words(run, small):
    with pytest.raises(yd.YoloDeployError, match="`confidence=` must be between 0 and 1"):
        yd.build(small(), confidence=2)
    assert "--conf must be between 0 and 1" in run("build", small(), "--conf", 2).err
