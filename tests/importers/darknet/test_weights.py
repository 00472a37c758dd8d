"""A .weights file is read in each of its formats, and one that does not fit is explained."""

import struct

import numpy as np
import pytest

from tests.support.models import small_cfg, write_model
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.importers.darknet.architectures import BUILT_IN
from yolo_deploy.importers.darknet.model import load_darknet
from yolo_deploy.importers.darknet.random_weights import random_weights
from yolo_deploy.importers.darknet.weights import write_weights
from yolo_deploy.importers.loading import SourceOptions, load_source


@pytest.fixture
def cfg(tmp_path):
    return write_model(tmp_path, small_cfg())


FIRST_LAYER_BYTES = 4 * 8 * (4 + 27)


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda good: b"", "is empty"),
        (lambda good: good[:11], "only 11 bytes long"),
        (lambda good: good[:-4], "cut short"),
        (lambda good: good[:-1], "and 3 bytes"),
        (lambda good: good + bytes(4), "too long"),
        (lambda good: good[: 20 + FIRST_LAYER_BYTES], "after layer 0, so it is a backbone"),
        (lambda good: b"\n<!DOCTYPE html><html>Not found</html>", "an HTML page"),
        (lambda good: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda good: b"PK\x03\x04" + good, "PyTorch checkpoint"),
        (lambda good: good[:20] + struct.pack("<f", np.nan) + good[24:], "bias of layer 0"),
    ],
)
def test_bad_weights_are_named_for_what_they_are(cfg, spoil, message):
    weights = cfg.with_suffix(".weights")
    weights.write_bytes(spoil(weights.read_bytes()))
    with pytest.raises(YoloDeployError, match=message):
        load_darknet(cfg)


@pytest.mark.parametrize("kind, hint", [("yolo", "filters=12"), ("detection", "output=99")])
def test_weights_for_another_class_count_give_the_count(tmp_path, kind, hint):
    other = write_model(tmp_path, small_cfg(kind, classes=1), "other").with_suffix(".weights")
    with pytest.raises(YoloDeployError, match=rf"fit classes=1 \({hint}\); the cfg says classes=3"):
        load_darknet(write_model(tmp_path, small_cfg(kind)), other)


def test_a_variance_just_below_zero_is_a_dead_channel(cfg):
    def heads_with(variance):
        weights[0]["variance"][0] = variance
        write_weights(cfg.with_suffix(".weights"), weights)
        return load_source(cfg).heads(np.ones((1, 3, 64, 96), np.float32))

    weights = load_darknet(cfg).weights
    np.testing.assert_equal(heads_with(-7e-44), heads_with(0))
    with pytest.raises(YoloDeployError, match="impossible values in the variance of layer 0"):
        heads_with(-1e-5)


def test_too_many_parameters_are_refused_before_reading(cfg):
    cfg.write_text(small_cfg().replace("filters=16", "filters=50000", 2))
    with pytest.raises(YoloDeployError, match="parameters; the limit is 500,000,000"):
        load_darknet(cfg)


def test_the_old_short_header(cfg):
    weights, expected = cfg.with_suffix(".weights"), load_darknet(cfg).weights
    weights.write_bytes(struct.pack("<4i", 0, 1, 0, 7) + weights.read_bytes()[20:])
    np.testing.assert_equal(load_darknet(cfg).weights, expected)


def test_the_oldest_files_store_their_matrix_transposed(tmp_path):
    cfg = write_model(tmp_path, small_cfg("detection"))
    weights, expected = cfg.with_suffix(".weights"), load_darknet(cfg).weights
    connected = expected[-2] | {"kernel": expected[-2]["kernel"].T}
    write_weights(weights, [*expected[:-2], connected])
    weights.write_bytes(struct.pack("<i", 1001) + weights.read_bytes()[4:])
    np.testing.assert_equal(load_darknet(cfg).weights, expected)


@pytest.mark.parametrize(
    "text",
    [
        "traffic light\n犬\nc\n",
        "\ufefftraffic light\r\n犬\r\nc",
        "\ntraffic light \n\n犬\t\nc\n\n\n",
    ],
)
def test_names_are_found_beside_the_cfg(cfg, text):
    cfg.with_suffix(".names").write_bytes(text.encode())
    assert load_darknet(cfg).spec.labels == ("traffic light", "犬", "c")


@pytest.mark.parametrize(
    "content, message",
    [(b"a\nb\n", "2 names but small.cfg has 3"), (b"\n", "is empty"), (b"a\nb\n\xe9", "as UTF-8")],
)
def test_bad_names(cfg, content, message):
    cfg.with_suffix(".names").write_bytes(content)
    with pytest.raises(YoloDeployError, match=message):
        load_darknet(cfg)


def test_a_built_in_takes_its_class_count_from_the_names(tmp_path):
    weights, names = tmp_path / "custom.weights", tmp_path / "custom.names"
    write_weights(weights, random_weights(BUILT_IN["yolov3-tiny"](classes=2)))
    with pytest.raises(YoloDeployError, match="Give `names=` a file of 2 names"):
        load_darknet("yolov3-tiny", weights)
    names.write_text("cat\ndog\n")
    assert load_source("yolov3-tiny", SourceOptions(weights, names)).spec.labels == ("cat", "dog")
