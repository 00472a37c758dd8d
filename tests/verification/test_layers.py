"""The comparison of two runs of a network, layer by layer."""

import numpy as np
import pytest
from polygraphy import config
from polygraphy.comparator import SnrCompareFunc

from yolo_deploy.verification.layers import first_divergence

VALUES = np.random.default_rng(0).normal(size=(1, 4, 3, 3)).astype(np.float32)
EXPECTED = {"a": VALUES, "only here": VALUES, "b": VALUES, "c": VALUES}


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(
    "wrong, how",
    [
        (-VALUES, "is off by 200.00% of its size"),
        (VALUES[:, :2], "has another shape or is not finite"),
        (VALUES * np.float32("inf"), "has another shape or is not finite"),
        (VALUES * np.float32("nan"), "has another shape or is not finite"),
    ],
    ids=["negated", "another shape", "infinite", "not a number"],
)
def test_the_first_wrong_layer_is_named(precision, wrong, how, capsys):
    found = {"c": -VALUES, "b": wrong, "a": VALUES}
    divergence = first_divergence(EXPECTED, found, precision)
    assert str(divergence) == f"b (convolution 2), whose result {how}"
    assert capsys.readouterr() == ("", "")


def test_networks_with_no_layer_in_common_do_not_diverge():
    assert first_divergence(EXPECTED, {"other": -VALUES}, "fp32") is None


def test_only_int8_may_rescale_a_channel():
    found = {"a": VALUES * np.float32([1, 2, 3, 4]).reshape(4, 1, 1)}
    assert first_divergence(EXPECTED, found, "int8") is None
    assert first_divergence(EXPECTED, found, "fp16").layer == "a"


def test_polygraphy_may_not_install_packages(monkeypatch):
    def compare(*arguments, real=SnrCompareFunc.__call__):
        settings.append(config.AUTOINSTALL_DEPS)
        return real(*arguments)

    settings = []
    monkeypatch.setattr(config, "AUTOINSTALL_DEPS", True)
    monkeypatch.setattr(SnrCompareFunc, "__call__", compare)
    assert first_divergence(EXPECTED, EXPECTED, "fp32") is None
    assert (settings, config.AUTOINSTALL_DEPS) == ([False], True)
