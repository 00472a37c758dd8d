"""Padding, dilation, a stride for each axis and h_swish follow Darknet's formulas."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

import yolo_deploy as yd
from tests.support.models import conv, write_model
from yolo_deploy.importers.darknet.cfg import parse_cfg
from yolo_deploy.importers.darknet.cfg_writer import cfg_text
from yolo_deploy.importers.darknet.shapes import layer_strides
from yolo_deploy.importers.darknet.torch_network import DarknetNetwork
from yolo_deploy.io.images.synthetic import generated_scene

NET = "[net]\nwidth={}\nheight={}\nchannels={}\n"
CFG = (
    NET.format(96, 64, 3)
    + "A comment that has lost its mark\n"
    + "[convolutional]\nfilters=8\nsize=3\nstride_x=3\nstride_y=2\npadding=1\nactivation=h_swish\n"
    + "[convolutional]\nfilters=8\nsize=3\npad=1\ndilation=2\nactivation=silu\n"
    + "[maxpool]\nsize=3\nstride_x=1\nstride_y=2\npadding=4\n"
    + "[convolutional]\nfilters=8\nsize=3\nstride=2\npadding=2\nactivation=leaky\n"
    + conv(6, 1, 1, "linear", 0)
    + "[yolo]\nclasses=1\nanchors=20,20\n"
)


def windows(x, size, strides, before, total, dilation, fill):
    """Return [row, column, size, size]: the values that Darknet reads for each output."""
    padded = np.pad(x, 20, constant_values=fill)
    rows, columns = (
        np.arange((side + total - size) // stride + 1)[:, None] * stride
        + (np.arange(size) - before) * dilation
        + 20
        for side, stride in zip(x.shape, strides, strict=True)
    )
    return padded[rows[:, None, :, None], columns[None, :, None, :]]


def run_layer(section, x):
    network = DarknetNetwork(parse_cfg(NET.format(*x.shape[::-1], 1) + section, Path("a.cfg")))
    with torch.no_grad():
        return network(torch.tensor(x)[None, None])[0][0, 0].numpy(), network.darknet_weights()[0]


@pytest.fixture
def pixels():
    return np.random.default_rng(0).normal(-1, 4, (10, 13)).astype(np.float32)


@pytest.mark.parametrize("size, padding, dilation", [(3, 0, 1), (3, 2, 1), (2, 1, 1), (5, 2, 3)])
def test_convolution(pixels, size, padding, dilation):
    keys = f"size={size}\npadding={padding}\ndilation={dilation}\nstride=3\nstride_y=2"
    found, weights = run_layer(f"[convolutional]\n{keys}\nactivation=h_swish", pixels)
    read = windows(pixels, size, (2, 3), padding, 2 * padding, dilation, 0)
    y = (read * weights["kernel"]).sum((2, 3)) + weights["bias"]
    np.testing.assert_allclose(found, y * np.clip(y + 3, 0, 6) / 6, atol=1e-5)


def test_max_pool(pixels):
    for size, down, across in product(range(1, 6), range(1, 4), range(1, 4)):
        for padding in range(2 * size - 1):
            keys = f"size={size}\npadding={padding}\nstride_x={across}\nstride_y={down}"
            read = windows(pixels, size, (down, across), padding // 2, padding, 1, -np.inf)
            found, _ = run_layer(f"[maxpool]\n{keys}", pixels)
            np.testing.assert_array_equal(found, read.max((2, 3)), keys)


def test_a_written_cfg_keeps_them():
    architecture = parse_cfg(CFG, Path("a.cfg"))
    assert parse_cfg(cfg_text(architecture), Path("b.cfg")) == architecture
    assert max(layer_strides(architecture)) == 24  # The axes have strides of 8 and 6.


def test_they_export_with_notes_on_what_darknet_does(run, tmp_path):
    result = run("export", write_model(tmp_path, CFG), "-o", "m.onnx")
    notes = " ".join(result.err.split())
    assert "line 5: 'A comment that has lost its mark' is ignored" in notes
    assert "activation=silu is computed as the PyTorch ports compute it" in notes
    detector = yd.Detector(tmp_path / "m.onnx", confidence=0.01)
    assert [(head.grid_width, head.grid_height) for head in detector.spec.heads] == [(18, 10)]
    assert len(detector(generated_scene())) > 0
