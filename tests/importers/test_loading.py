"""The steps that every importer shares: options, class names and resizing."""

import shutil

import numpy as np
import pytest
import torch
import yaml

from tests.support import modules
from tests.support.families import AnchorFree, write_onnx
from tests.support.models import small_cfg, write_model
from tests.support.modules import SPEC, Yolo, trained
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.importers.loading import SourceOptions, load_for_frames, load_source
from yolo_deploy.io.images.synthetic import probe_input
from yolo_deploy.sample import CHECKPOINT


@pytest.fixture(params=["cfg", "onnx", "checkpoint", "python file", "module"])
def model(request, tmp_path):
    """A model and its options. Its files are in the folder `model`."""
    (folder := tmp_path / "model").mkdir()
    match request.param:
        case "cfg":
            return write_model(folder, small_cfg()), SourceOptions()
        case "onnx":
            write_onnx(folder / "m.onnx", AnchorFree)
            return folder / "m.onnx", SourceOptions()
        case "checkpoint":
            return shutil.copy(CHECKPOINT, folder / "m.pt"), SourceOptions()
    # Anchors that are fractions of the input must grow with it.
    heads = [{"stride": s, "anchors": [s / 64] * 4} for s in (8, 16)]
    description = SPEC | {"heads": heads, "anchor_unit": "fractions"}
    (folder / "m.yaml").write_text(yaml.safe_dump(description))
    torch.save(trained(Yolo).state_dict(), folder / "m.pt")
    shutil.copy(modules.__file__, folder / "m.py")
    options = SourceOptions(folder / "m.pt", spec=folder / "m.yaml")
    return Yolo() if request.param == "module" else f"{folder / 'm.py'}:build", options


def test_resizing_reads_no_file_and_equals_loading_at_that_size(model, tmp_path):
    model, options = model
    source, expected = (load_source(model, options._replace(size=s)) for s in (None, "128x32"))
    original_spec = source.spec
    shutil.rmtree(tmp_path / "model")
    resized = source.resized(128, 32)
    assert (resized.spec, resized.files) == (expected.spec, expected.files)
    assert source.spec == original_spec
    pixels = probe_input(expected.spec, 1)
    np.testing.assert_equal(resized.heads(pixels), expected.heads(pixels))


def test_class_names_from_a_file(model, tmp_path):
    model, options = model
    labels = tuple(f"name {n}" for n in range(len(load_source(model, options).spec.labels)))
    (names := tmp_path / "my.names").write_text("\n".join(labels))
    source = load_for_frames(model, options._replace(names=names), "1920x540")
    assert source.spec.labels == labels
    assert source.spec.width > source.spec.height
    assert names in source.files
    names.write_text("one\n")
    with pytest.raises(YoloDeployError, match=r"has 1 names but .* classes|With 1 classes"):
        load_source(model, options._replace(names=names))


def test_an_option_that_does_not_apply_is_refused(model):
    model, options = model
    key = "spec" if str(model).endswith(".onnx") else "family"
    with pytest.raises(YoloDeployError, match=f"`{key}=` does not apply"):
        load_source(model, options._replace(**{key: "yolox"}))


def test_a_state_dict_with_a_description_is_told_that_it_needs_its_code(tmp_path):
    torch.save(Yolo().state_dict(), tmp_path / "last.pt")
    with pytest.raises(YoloDeployError, match="name the function that builds it"):
        load_source(tmp_path / "last.pt", SourceOptions(spec=SPEC))


@pytest.mark.parametrize(
    "model, size, message",
    [
        ("yolo4", None, "Did you mean yolov4"),
        ("my.weights", None, "add `weights='my.weights'`"),
        ("missing.cfg", None, "does not exist"),
        ("yolov4", 400, "multiples of 32, such as 384x384"),
        ("yolov4", "big", "neither N nor WIDTHxHEIGHT"),
        ("yolov4", 0, "1 to 8,192"),
        ("yolov1", 320, "ties its weights to 448x448"),
    ],
)
def test_a_model_that_cannot_be_loaded(model, size, message):
    with pytest.raises(YoloDeployError, match=message):
        load_source(model, SourceOptions(size=size))
