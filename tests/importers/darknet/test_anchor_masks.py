"""A [yolo] section's mask chooses its anchors."""

import re

from tests.support.models import conv
from yolo_deploy.importers.darknet.cfg import read_cfg
from yolo_deploy.importers.darknet.model import describe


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
