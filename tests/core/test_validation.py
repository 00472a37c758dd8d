"""Settings are read as people type them, and a mistake is explained by its key."""

import re
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pytest
from msgspec import Meta, Struct

from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.core.validation import validate


class Stage(Struct):
    stride: Annotated[int, Meta(ge=1, le=64)]


class Schema(Struct):
    rate: float = 0.1
    seed: int = 0
    flip: bool = False
    scoring: Literal["multi-label", "best-class"] | None = None
    white: Literal[1, 255] = 1
    anchors: Annotated[tuple[float, ...], Meta(min_length=1, description="numbers")] | None = None
    stages: tuple[Stage, ...] = ()
    folder: str = ""


@pytest.mark.parametrize(
    "key, typed, expected",
    [
        *(("rate", typed, 0.5) for typed in (".5", " 5e-1 ", np.float32(0.5), [0.5])),
        *(("seed", typed, 16) for typed in ("16", "16.0", 16.0, np.int64(16))),
        ("seed", 2**60 + 1, 2**60 + 1),
        ("flip", "Yes", True),
        ("flip", "off", False),
        ("scoring", " Best_Class", "best-class"),
        ("scoring", None, None),
        *(("white", typed, 255) for typed in ("255", "255.0", 255.0)),
        ("anchors", "10,13,  16,30", (10, 13, 16, 30)),
        ("anchors", ["(10", "13)", "(16", "30)"], (10, 13, 16, 30)),
        ("anchors", np.array([[10, 13], [16, 30]]), (10, 13, 16, 30)),
        ("anchors", [np.array([10, 13]), (16, "30")], (10, 13, 16, 30)),
        ("anchors", 10, (10,)),
        ("anchors", None, None),
        ("stages", {"stride": "8"}, (Stage(8),)),
        ("stages", [{"stride": "8"}, {"stride": 16}], (Stage(8), Stage(16))),
        ("folder", Path("runs"), "runs"),
    ],
)
def test_values_as_people_type_them(key, typed, expected):
    assert validate({key: typed}, Schema, "a.yaml") == Schema(**{key: expected})


@pytest.mark.parametrize(
    "settings, message",
    [
        *(
            ({"rate": typed}, "rate in a.yaml must be a number, not")
            for typed in ("fast", "", "0,5", "nan", "1e999", float("inf"), True, None, 10**400)
        ),
        ({"seed": "1.5"}, "seed in a.yaml must be a whole number, not '1.5'."),
        ({"flip": "maybe"}, "must be true or false"),
        ({"scoring": "argmax"}, "must be best-class or multi-label, not 'argmax'."),
        ({"scoring": "\ud800"}, "must be best-class or multi-label"),
        ({"white": "100"}, "must be 1 or 255"),
        *(({"anchors": typed}, "must be numbers") for typed in ("ten", "", [1, "inf"], {"a": 1})),
        ({"stages": [{"stride": 8}, {}]}, "item 2 of stages in a.yaml has no stride."),
        ({"stages": {"stride": 0}}, "stages in a.yaml must be a whole number from 1 to 64"),
        ({"stages": "three"}, "must be a list in which each item is keys with values"),
        ({"stages": [{"strides": 8}]}, "unknown key strides. Did you mean stride?"),
        ({"colour": 1}, "It can set rate, seed,"),
    ],
)
def test_a_mistake_is_explained(settings, message):
    with pytest.raises(YoloDeployError, match=re.escape(message)):
        validate(settings, Schema, "a.yaml")
