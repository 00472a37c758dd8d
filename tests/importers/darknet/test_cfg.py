"""A cfg is read as Darknet reads it, and a line that could change a box is never ignored."""

import contextlib
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.models import KINDS, conv, small_cfg
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.importers.darknet import layers as dn
from yolo_deploy.importers.darknet.architectures import BUILT_IN
from yolo_deploy.importers.darknet.cfg import parse_cfg, read_cfg
from yolo_deploy.importers.darknet.cfg_writer import cfg_text
from yolo_deploy.importers.darknet.model import describe
from yolo_deploy.importers.darknet.weights import array_shapes

CLEAN = small_cfg()


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "my-tiny.cfg"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        architecture = read_cfg(path)
        return architecture, describe(architecture)

    return read


SAVED_AS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "no blank lines or final newline": CLEAN.replace("\n\n", "\n").strip(),
    "trailing comments": CLEAN.replace("\n", " # was 3, then 4\n"),
    "tabs and spaces": CLEAN.replace("=", "\t= ").replace("\n", " \n  "),
    "comment in another encoding": b"# r\xe9seau\n; old\n" + CLEAN.encode(),
    "trailing comma": CLEAN.replace("37,48", "37,48,"),
    "duplicate key": CLEAN.replace("width=96", "width=96\nwidth=32"),
    "empty value": CLEAN.replace("width=96", "width=\nwidth=96"),
    "aliases": CLEAN.replace("[convolutional]", "[conv]").replace("[net]", "[network]"),
    "training keys": CLEAN.replace("num=3", "num=3\njitter=.3\niou_loss=ciou\nstopbackward=8"),
    "features switched off": CLEAN.replace("pad=1", "pad=1\ndilation=1\nantialiasing=0"),
    "more features switched off": CLEAN.replace("pad=1", "pad=1\ncbn=0\nsway=0\nscale=1.0"),
    "training keys in other sections": CLEAN.replace("num=3", "num=3\nflip=1\nmosaic=1").replace(
        "batch=64", "random=1\njitter=.3"
    ),
    "keys left from a [region]": CLEAN.replace("num=3", "num=3\ncoords=4\nsoftmax=1"),
    "padding for pad": CLEAN.replace("size=3\nstride=2\npad=1", "size=3\nstride=2\npadding=1"),
    "pad, which overrides padding": CLEAN.replace("pad=1", "pad=1\npadding=7"),
    "a stride for each axis": CLEAN.replace("stride=2\npad", "stride_x=2\nstride_y=2\npad"),
    "dilation of one pixel": CLEAN.replace("size=1\n", "size=1\ndilation=3\n"),
    "silu for swish": CLEAN.replace("swish", "silu"),
    "cbn for batch_normalize": CLEAN.replace("batch_normalize", "cbn"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_model(read, form):
    assert read(SAVED_AS[form]) == read(CLEAN)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("activation=mish", "activation=gelu", "activation=gelu is not supported"),
        ("activation=mish", "activation=Mish", "Supported: linear, leaky"),
        ("[upsample]", "[lstm]", r"\[lstm\] is not a supported layer"),
        ("pad=1", "dilation=2", "dilation=2 needs an odd size and pad=1"),
        ("pad=1", "antialiasing=1", "antialiasing=1 is not supported.* would give another model"),
        ("size=2", "padding=3\nsize=2", "whole windows of size 2 outside"),
        ("stride=2", "strde=2", "Did you mean stride.* Darknet ignores this line"),
        ("scale_x_y=1.1", "scale-x-y=1.1", "Did you mean scale_x_y"),
        ("scale_x_y=1.1", "letter_box=1", "Check its spelling and its section"),
        ("batch=64", "quantized=1", "quantized=1 is not supported"),
        ("from=-3", "weights_type=per_channel\nfrom=-3", "weights_type=per_channel"),
        ("batch=64", "letterbox=1", "Did you mean letter_box"),
        ("nms_kind=greedynms", "nms_kind=softnms", "nms_kind=softnms"),
        ("scale_x_y=1.1", "scale_x_y=1,1", "must be one number"),
        ("filters=8", "filters=eight", "not numeric"),
        ("filters=8", "filters=8.5", "must be whole"),
        ("stride=2", "stride=0", "1 or more"),
        ("channels=3", "channels=4", "Supported: 1, 3"),
        ("from=-3", "from=-30", "must name layers before this one"),
        ("group_id=1", "group_id=2", "below groups=2"),
        ("mask=1,2", "mask=2,3", "past the 3 pairs"),
        ("37,48", "37", "pairs of a width and a height"),
        *(
            ("pad=1", broken, "expected a .section. or key=value")
            for broken in ("pad 1", "pad", "strde: 2", "activation-relu", "[yolo", "yolo]", "4, 5")
        ),
    ],
)
def test_a_refusal_names_the_line(read, old, new, message):
    line = CLEAN[: CLEAN.index(old)].count("\n") + 1
    with pytest.raises(YoloDeployError, match=f"my-tiny.cfg, line {line}: .*{message}"):
        read(CLEAN.replace(old, new, 1))


@pytest.mark.parametrize(
    "line", ["Training", "=======", "// stride=2", "size of the input", "batch 64", "satuation=2"]
)
def test_a_line_that_cannot_change_a_box_gets_a_note(read, line):
    architecture, spec = read(CLEAN.replace("batch=64", line))
    assert (architecture, spec) == read(CLEAN)
    assert architecture.notes == (
        f"my-tiny.cfg, line 2: {line!r} is ignored, as it is in Darknet.",
    )


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "not a Darknet cfg"),
        ("<!DOCTYPE html>", r"line 1: expected \[net\]"),
        (CLEAN.encode("utf-16"), "in UTF-8 text"),
        (CLEAN.replace("width", "widht"), r"needs width=\. Is widht on line 3 meant"),
        (CLEAN[: CLEAN.index("[yolo]")], "Is the file complete"),
        (CLEAN.replace("classes=3", "classes=1"), "needs filters=12 .* has filters=16"),
        (small_cfg(width=100), "multiples of 16, such as 96x64"),
        (small_cfg(width=100_000), "1 to 8,192 pixels"),
        (small_cfg(classes=20_000), "20,000 classes; the limit is 10,000"),
        (CLEAN.replace("filters=8", "filters=1000000000", 1), "over 2,147,483,647 values"),
        (CLEAN + conv(8) * 2000, "the limit is 2,000"),
        (CLEAN + conv(6), "reads the output of a head"),
        (CLEAN + "[route]\nlayers=-1", "reads the output of a head"),
        (
            CLEAN + "[route]\nlayers=0\n" + conv(6) + "[yolo]\nclasses=1\nanchors=1,1",
            "heads of my-tiny.cfg disagree",
        ),
        (small_cfg("region").replace("softmax=1", ""), "softmax=0 is not supported"),
    ],
    ids=lambda value: re.sub(r"\W", "", str(value))[-20:],
)
def test_a_network_that_cannot_work(read, text, message):
    with pytest.raises(YoloDeployError, match=message):
        read(text)


def test_heads_come_from_the_cfg_alone(read):
    _, spec = read(CLEAN)
    assert [(h.grid_width, h.grid_height, h.anchors, h.scale_xy) for h in spec.heads] == [
        (6, 4, ((23, 17), (37, 48)), 1.1),
        (12, 8, ((10, 14), (23, 17)), 1.2),
    ]


def test_each_head_has_as_many_anchors_as_its_mask(tmp_path):
    masks, anchors = [(4, 5), (1, 2, 3), (0, 1, 2, 3)], [(n, 10 + n) for n in range(1, 7)]
    text = "[net]\nwidth=96\nheight=160\nchannels=3\n" + conv(8)
    for mask in masks:
        text += "[route]\nlayers=0\n" + conv(6 * len(mask)) + "[yolo]\nclasses=1\nnum=6\n"
        text += re.sub(r"[][()]", "", f"mask={mask}\nanchors={anchors}\n")
    (cfg := tmp_path / "yolov4-tiny.cfg").write_text(text)
    assert [head.anchors for head in describe(read_cfg(cfg)).heads] == [
        tuple(anchors[n] for n in mask) for mask in masks
    ]


@pytest.mark.parametrize(
    "keys, exponent",
    [("", None), ("nms_kind=greedynms\nbeta_nms=2", 0.6), ("nms_kind=diounms\nbeta_nms=2", 2)],
)
def test_the_last_head_chooses_the_nms(read, keys, exponent):
    text = CLEAN.replace("nms_kind=greedynms", keys)
    text = text.replace("mask=1,2", "mask=1,2\nnms_kind=diounms\nbeta_nms=9")
    assert read(text)[1].distance_exponent == exponent


@pytest.mark.parametrize("name", sorted(set(BUILT_IN) - {"darknet53-se", "yolov4-micro"}))
def test_a_built_in_is_the_official_cfg(data, name):
    official = read_cfg(data / f"cfg/{name.replace('csdarknet53', 'csdarknet53-omega')}.cfg")
    if name == "yolov3-tiny":
        *body, head = official.layers
        trained_with = replace(head, anchors=((23, 27), (37, 58), (81, 82)))
        official = replace(official, layers=(*body, trained_with))
    assert BUILT_IN[name]() == official


def test_squeeze_and_excitation_gates_every_residual_block():
    architecture = BUILT_IN["darknet53-se"](classes=10)
    assert sum(isinstance(layer, dn.Scale) for layer in architecture.layers) == 23
    assert len(describe(architecture).labels) == 10


VALUES = st.sampled_from(["0", "-1", "1", "2", "3", "7", "-99", "1e9", "1e308", "nan", "1,2", "x"])


@settings(
    max_examples=300,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.sampled_from(KINDS),
    st.lists(st.tuples(st.integers(0, 200), st.none() | VALUES), min_size=1, max_size=3),
)
def test_any_edit_gives_a_model_or_a_message(read, kind, edits):
    lines = small_cfg(kind).split()
    for position, value in edits:
        key = lines[position % len(lines)].partition("=")[0]
        lines[position % len(lines)] = "" if value is None else f"{key}={value}"
    with contextlib.suppress(YoloDeployError):
        architecture, spec = read("\n".join(lines))
        assert len(array_shapes(architecture)) == len(architecture.layers)
        assert spec.predictions > 0


def test_every_network_is_written_as_a_cfg_that_reads_back_the_same(data):
    networks = [make() for make in BUILT_IN.values()] + [*map(read_cfg, data.glob("*/*.cfg"))]
    assert len(networks) > 30
    for network in networks:
        assert parse_cfg(cfg_text(network), Path("written.cfg")) == network
