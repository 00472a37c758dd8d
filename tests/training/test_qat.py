import json
import re

import numpy as np
import pytest
import torch

import yolo_deploy as yd
from tests.support.models import small_cfg, write_model
from tests.support.training import settings
from yolo_deploy.compression import ranges
from yolo_deploy.compression.calibration import calibrate, quantizable_layers
from yolo_deploy.compression.error_estimator import ErrorEstimator
from yolo_deploy.compression.inputs import CalibrationInputs
from yolo_deploy.compression.report import REPORT_KEY
from yolo_deploy.graph.artifact import load_artifact
from yolo_deploy.graph.passes.cpu import tune_for_cpu
from yolo_deploy.graph.passes.qdq import insert_qdq
from yolo_deploy.graph.passes.standardize import standardize
from yolo_deploy.graph.sessions import open_session
from yolo_deploy.importers.loading import load_source
from yolo_deploy.io.images.synthetic import probe_input
from yolo_deploy.sample import CHECKPOINT
from yolo_deploy.sample.scenes import unseen_seeds, write_dataset
from yolo_deploy.training.fake_quantization import FakeQuantizedModel
from yolo_deploy.training.train import train


@pytest.mark.parametrize("kind", ["yolo", "region", "detection", "classifier", "dilated"])
def test_training_rounds_where_both_exported_forms_do(kind, scenes, tmp_path):
    dilated = small_cfg().replace("activation=relu6", "activation=h_swish\ndilation=2")
    source = load_source(write_model(tmp_path, dilated if kind == "dilated" else small_cfg(kind)))
    standardize(network := source.network(), source.spec)
    layers, inputs = (
        quantizable_layers(network),
        CalibrationInputs([*scenes.iterdir()], source.spec, tmp_path),
    )
    student = FakeQuantizedModel(network, calibrate(network, layers, inputs))
    # So coarse that one missed rounding would show.
    with torch.no_grad():
        student.log_widening += np.log(4)
    pixels = probe_input(source.spec, 2)
    exact = source.heads(pixels)[0]
    insert_qdq(network, layers, student.calibration())
    # The CPU's kernels also round the bias, which tips a few other roundings.
    for runtime, share in (("TensorRT", 0.05), ("CPU", 0.5)):
        if runtime == "CPU":
            tune_for_cpu(network)
        exported = open_session(network).run(None, {"images": pixels})[0]
        simulated = student.run(torch.from_numpy(pixels), runtime)[0].detach().numpy()
        assert abs(simulated - exported).mean() < abs(exact - exported).mean() * share, runtime


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.hardware])]
)
def test_it_needs_no_labels_and_export_takes_what_it_learnt(device, run, tmp_path, monkeypatch):
    # Calibration that clips too much leaves a loss large enough for a few steps to mend.
    monkeypatch.setattr(ranges, "_SHARES", np.array([0.6]))
    write_dataset(tmp_path, unseen_seeds(0, 24), [])
    for labels in tmp_path.glob("train/*.txt"):
        labels.unlink()
    options = [
        "--size",
        128,
        "--data",
        "train",
        "--val",
        "train",
        "--epochs",
        4,
        "--device",
        device,
    ]
    result = run(
        "train",
        CHECKPOINT,
        "--qat",
        *options,
        *settings("learning_rate=0.03", "int8_budget=100"),
        "-o",
        "qat",
    )
    assert "export qat/best.pt --int8 --calib train" in result.err

    def drops(model, **options):
        int8 = {"precision": "int8", "calib": "train", "max_ap_drop": 100}
        path = yd.export(model, output="a.onnx", **int8, **options)
        return json.loads(load_artifact(path)[0].metadata_props[REPORT_KEY])["ap_drop"]

    calibrated, tuned = drops(CHECKPOINT, size=128), drops("qat/best.pt")
    assert all(tuned[runtime] < 0.8 * calibrated[runtime] for runtime in tuned), result.err
    assert f"TensorRT {tuned['TensorRT']:.2f}, CPU {tuned['CPU']:.2f}." in result.err
    assert str(tmp_path).encode() not in (tmp_path / "qat/best.pt").read_bytes()
    other_size = run("export", "qat/best.pt", "--int8", "--calib", "train", "--size", 160)
    assert "trained for INT8 at 128x128" in other_size.err


def test_layers_that_are_left_out_of_training_stay_in_float(run, tmp_path):
    write_dataset(tmp_path, unseen_seeds(0, 10), [])
    options = ["--size", 96, "--data", "train", "--epochs", 1, "--set", "int8_budget=0.1"]
    result = run("train", CHECKPOINT, "--qat", *options, "--val", "train", "-o", "qat")
    trained = int(re.search(r"(\d+) of the 26 layers", result.err)[1])
    assert 0 < trained < 26
    exported = run("export", "qat/best.pt", "--int8", "--calib", "train", "--max-ap-drop", 100)
    assert f"INT8: {trained} of 28 convolutions" in exported.err


def test_the_fp32_results_are_computed_once_and_deleted_afterwards(tmp_path, monkeypatch):
    write_dataset(tmp_path, unseen_seeds(0, 10), [])
    folders, make = [], ErrorEstimator.__init__

    def record(self, network, spec, calibration, inputs):
        folders.append(inputs.folder)
        make(self, network, spec, calibration, inputs)

    monkeypatch.setattr(ErrorEstimator, "__init__", record)
    images, changes = tmp_path / "train", {"int8_budget": 100, "learning_rate": 0.03}
    result = train(
        CHECKPOINT,
        images,
        tmp_path / "qat",
        val=images,
        qat=True,
        size=96,
        epochs=2,
        settings=changes,
    )
    assert len(folders) == 2  # One holds the training images, and one the validation images.
    assert not any(folder.exists() for folder in folders)
    assert len({epoch.scores["CPU"] for epoch in result.history}) == 3
    # Runs of every earlier version store their parameters under these names.
    stored = torch.load(tmp_path / "qat/last.pt")["training"]["state"]["model"]
    names = ["log_widening", "kernels.0.levels", "kernels.0.log_scale", "kernels.0.bias"]
    assert [*stored][:4] == names
