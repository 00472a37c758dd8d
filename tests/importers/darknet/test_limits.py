"""A cfg past a stated limit is refused before anything large is allocated."""

import pytest

import yolo_deploy as yd
from tests.support.limits import assert_refused_at_once
from tests.support.models import conv, small_cfg

NET = "[net]\nwidth=32\nheight=32\nchannels=3\n"

HEAD = conv(6, 1, 1, "linear", 0) + "[yolo]\nclasses=1\nnum=1\nanchors=9,9\n"

PAST_A_LIMIT = {
    "filters": (NET + conv(10**9) + HEAD, "is over 2,147,483,647 values"),
    "parameters": (NET + conv(10**5) * 2 + HEAD, "parameters; the limit is 500,000,000"),
    "layers": (NET + "[dropout]\n" * 2000 + HEAD, "2,002 layers; the limit is 2,000"),
    "side": (NET.replace("32", "8224") + HEAD, "must be 1 to 8,192 pixels"),
    "window": (NET + "[maxpool]\nsize=1000000000\n" + HEAD, "a size or a stride is 8,192"),
    "classes": (small_cfg(classes=10_001), "10,001 classes; the limit is 10,000"),
    "heads": (NET + conv(6) + (HEAD + "[route]\nlayers=0\n") * 9, "9 heads; the limit is 8"),
    "anchors": (NET + HEAD.replace("num=1", "num=17").replace("9,9", "9," * 34), "limit is 16"),
    "bytes": (NET + "#" * (4 << 20), "larger than 4 MiB"),
}


@pytest.mark.parametrize("what", PAST_A_LIMIT)
def test_a_cfg_past_a_limit(what, tmp_path):
    (text, message), export = PAST_A_LIMIT[what], yd.export
    (cfg := tmp_path / "big.cfg").write_text(text)
    cfg.with_suffix(".weights").write_bytes(bytes(100))
    assert_refused_at_once(lambda: export(cfg, output=tmp_path / "a.onnx"), message)
