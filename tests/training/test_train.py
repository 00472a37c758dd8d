"""The `train` command, run as users run it."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import yolo_deploy as yd
from tests.support.models import small_cfg, write_model
from tests.support.training import COLOURS, PLAIN, settings, write_class_folders
from yolo_deploy.importers.darknet.model import load_darknet
from yolo_deploy.importers.loading import load_source
from yolo_deploy.io.datasets import load_dataset
from yolo_deploy.io.datasets.classes import match_classes
from yolo_deploy.training import trainer

BY_HEART = settings(*PLAIN, "batch=8", "learning_rate=0.02", "precision=fp32", "weight_decay=0")
EVERYTHING = ["--recipe", "yolov4", *settings("batch=4", "accumulate=2", "adversarial=0.5")]


@pytest.fixture
def train(run, blocks):
    """With small.cfg, on the blocks, unless the arguments say otherwise."""
    Path("small.cfg").write_text(small_cfg())

    def train(*arguments, model="small.cfg", status=0):
        data = ["--data", blocks["coco"], "--val", blocks["coco"]]
        result = run("train", model, *data, "--epochs", 1, "-o", "run", *arguments)
        assert result.status == status, result.err
        return result

    return train


def repeated(coco, times):
    """The same images many times over, so that few epochs hold many steps."""
    content = json.loads(coco.read_text())
    images, objects, folder = content["images"], content["annotations"], coco.parent / "images"
    content["images"] = [
        {"id": 100 * n + image["id"], "file_name": str(folder / image["file_name"])}
        for n in range(times)
        for image in images
    ]
    content["annotations"] = [
        entry | {"image_id": 100 * n + entry["image_id"]} for n in range(times) for entry in objects
    ]
    Path("repeated.json").write_text(json.dumps(content))
    return "repeated.json"


def history(folder="run"):
    return list(csv.DictReader(Path(folder, "history.csv").read_text().splitlines()))


def weights(path):
    return torch.load(path, weights_only=True)["weights"]


@pytest.mark.parametrize("kind", ["yolo", "new_coords", "gaussian", "region", "detection"])
def test_each_kind_of_head_learns_a_few_images_and_keeps_them_in_export(kind, train, run, blocks):
    # YOLOv1's own last layer is linear.
    text = small_cfg(kind, classes=20).replace("logistic\n\n[detection]", "linear\n\n[detection]")
    Path("small.cfg").write_text(text.replace("[reorg]\nstride=2", "[reorg]\nstride=1"))
    result = train("--data", repeated(blocks["coco"], 80), "--epochs", 2, *BY_HEART)
    assert result.out == f"{Path('run/best.pt')}\n"
    exported = run("export", "run/best.pt").out.strip()
    assert exported == "run-best-96x64-fp32.onnx"
    scores = (detector := yd.Detector(exported)).evaluate(load_dataset(blocks["coco"]))
    assert detector.labels == tuple(COLOURS)
    assert scores["ap50"] > 95
    assert scores["ap"] == pytest.approx(max(float(row["AP"]) for row in history()), abs=0.01)


@pytest.mark.parametrize("form", ["folders", "csv"])
def test_a_classifier_learns_a_few_images(form, train, run):
    Path("small.cfg").write_text(small_cfg("classifier", classes=1000))
    images = sorted((data := write_class_folders(Path("photos"), 40)).glob("*/*"))
    if form == "csv":
        lines = ["label;file", *(f"{image.parent.name};{image}" for image in images)]
        (data := Path("labels.csv")).write_text("\r\n".join(lines), "utf-8-sig")
    train("--data", data, "--val", data, "--epochs", 4, *BY_HEART)
    classifier = yd.Classifier(yd.export("run/best.pt"))
    assert [classifier.labels[found.class_id] for found in classifier(images)] == [
        image.parent.name for image in images
    ]


def test_a_run_leaves_its_plots_and_files_for_darknet(train):
    train(*EVERYTHING)
    for plot in ("progress.png", "batch.jpg"):
        assert cv2.imread(f"run/{plot}").std() > 10
    darknet, ours = load_darknet("run/best.cfg"), load_source("run/best.pt")
    arrays = [array.ravel() for layer in darknet.weights for array in layer.values()]
    np.testing.assert_array_equal(np.concatenate(arrays), weights("run/best.pt"))
    assert (darknet.spec.heads, darknet.spec.labels) == (ours.spec.heads, ours.spec.labels)
    assert str(Path.cwd()).encode() not in Path("run/best.pt").read_bytes()


def test_fine_tuning_keeps_the_classes_that_match_and_the_layers_that_are_frozen(train, tmp_path):
    before = load_darknet(write_model(tmp_path, small_cfg(classes=4))).weights
    Path("small.names").write_text("cat\nBlue\ndog\nred\n")
    result = train("--classes", "blue, green", *settings("freeze=4", "learning_rate=1e-4"))
    assert "1 of the 2 classes start from trained weights" in result.err
    after = load_darknet("run/best.cfg")
    assert after.spec.labels == ("blue", "green")
    for name, array in before[3].items():
        np.testing.assert_array_equal(after.weights[3][name], array)
    assert 0 < abs(after.weights[6]["kernel"] - before[6]["kernel"]).max() < 1e-3
    blue = after.weights[9]["kernel"][[5, 12]]
    np.testing.assert_allclose(blue, before[9]["kernel"][[6, 15]], atol=1e-3)


def test_a_killed_run_resumes_to_the_same_result(train, run, blocks):
    options = ["--epochs", "7", *EVERYTHING, "--set", "precision=fp16"]
    data = ["--data", blocks["coco"], "--val", blocks["coco"]]
    command = [sys.executable, "-m", "yolo_deploy", "train", "small.cfg", *data, *options]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen(
        [*command, "-o", "killed"], stderr=subprocess.PIPE, text=True, env=os.environ | threads
    ) as process:
        assert any(line.startswith("Epoch 2/7") for line in process.stderr)
        time.sleep(0.05)
        process.kill()
    assert len(history("killed")) < 8
    changed = train(*options, "--seed", 1, "--resume", "-o", "killed", status=1)
    assert "a change in seed" in changed.err
    assert "Resuming after epoch" in run("train", "--resume", "-o", "killed").err
    train(*options)
    assert history("killed") == history()
    for name in ("best.pt", "last.pt"):
        assert weights(f"killed/{name}").equal(weights(f"run/{name}"))
    train(*options[2:], "--seed", 1, "-o", "other")
    assert history("other")[1] != history()[1]


def test_two_processes_and_accumulation_train_the_model_that_one_step_would(
    train, blocks, tmp_path
):
    start = load_darknet(write_model(tmp_path, small_cfg())).weights
    options = ["--epochs", "2", "--device", "cpu"]
    options += settings("batch=4", "batch_norm=frozen", "optimizer=sgd", "precision=fp32")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}", "-m", "yolo_deploy"]
    data = ["--data", blocks["coco"], "--val", blocks["coco"]]
    two = subprocess.run(
        [*launcher, "train", "small.cfg", *data, *options, "--set", "accumulate=2", "-o", "two"],
        capture_output=True,
        text=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert (two.returncode, two.stdout.split()) == (0, ["two/best.pt"]), two.stderr
    assert two.stderr.count("Epoch 2/2") == 1
    train(*options)
    before = np.concatenate([array.ravel() for layer in start for array in layer.values()])
    learnt = abs(weights("run/last.pt").numpy() - before).max()
    assert (weights("two/last.pt") - weights("run/last.pt")).abs().max() < learnt / 100


def test_it_stops_early_and_keeps_the_best_epoch(train, monkeypatch):
    curve = iter([1.0, 2.0, 5.0, 4.0, 3.0])
    monkeypatch.setattr(
        "yolo_deploy.training.loop.Supervised.scores", lambda *_: {"AP": next(curve)}
    )
    result = train("--epochs", 9, "--set", "patience=2")
    assert "The best was epoch 2: AP 5.00" in result.err
    assert len(history()) == 5
    assert not weights("run/best.pt").equal(weights("run/last.pt"))


def test_the_saved_weights_are_the_average(train):
    train("--batch", 2)
    train("--batch", 2, "--set", "ema=0", "-o", "plain")
    for folder, is_averaged in (("run", True), ("plain", False)):
        state = torch.load(f"{folder}/last.pt")["training"]["state"]
        latest = state["model"]["layers.0.conv.weight"].numpy()
        saved = load_darknet(f"{folder}/best.cfg").weights[0]["kernel"]
        assert np.array_equal(saved, latest) != is_averaged


def test_divergence_is_an_error_that_spoils_no_file(train, monkeypatch):
    monkeypatch.setattr(trainer, "learning_rate_factor", lambda step, *_: 1.0 if step < 2 else 1e38)
    assert "training diverged" in train("--epochs", 9, "--batch", 4, status=1).err
    assert weights("run/last.pt").isfinite().all() and weights("run/best.pt").isfinite().all()


def test_with_no_validation_set_a_fifth_is_held_out(run, blocks):
    Path("small.cfg").write_text(small_cfg())
    result = run("train", "small.cfg", "--data", blocks["voc"], "--epochs", 1, "-o", "run")
    assert "1 of the 8 images are held out" in result.err
    assert "on 7 images" in result.err


def test_a_datasets_own_split_is_used(run, blocks):
    Path("small.cfg").write_text(small_cfg())
    shutil.copytree(blocks["voc"], "voc")
    Path("voc/ImageSets/Main").mkdir(parents=True)
    Path("voc/ImageSets/Main/train.txt").write_text("0\n1\n2\n")
    Path("voc/ImageSets/Main/val.txt").write_text("3\n4\n")
    Path("voc/train.txt").write_text("images/0.png\nimages/1.png\n")
    with Path("voc/obj.data").open("a") as data:
        data.write("train = train.txt\n")
    for data, count in (("voc", 3), ("voc/obj.data", 2)):
        result = run("train", "small.cfg", "--data", data, "--epochs", 1, "-o", f"run{count}")
        assert f"on {count} images" in result.err and "held out" not in result.err
        counts = f"{count} images, {2 * count} boxes and 0 backgrounds"
        assert f"Training data: {counts} in {Path('voc/images').resolve()}" in result.err
        assert "Validation data: " in result.err


def test_classes_that_are_numbers_can_be_chosen_and_reordered(train, blocks):
    data = ["--data", "n.yaml", "--val", "n.yaml"]
    Path("n.yaml").write_text(f"val: {blocks['voc'] / 'images'}\nnc: 3\n")
    train(*data, "--classes", "0", "-o", "one")
    train(*data, "--classes", "2,0,1", "--epochs", 6, *BY_HEART, "--batch", 2)
    scores = (detector := yd.Detector(yd.export("run/best.pt"))).evaluate(load_dataset("n.yaml"))
    assert scores["ap"] == pytest.approx(max(float(row["AP"]) for row in history()[1:]), abs=0.01)
    assert match_classes(detector.spec, load_dataset("n.yaml")) == {0: 2, 1: 0, 2: 1}


def test_a_parent_category_is_no_class(train, blocks):
    content = json.loads(Path(repeated(blocks["coco"], 1)).read_text())
    kinds = [category | {"supercategory": "project"} for category in content["categories"]]
    content["categories"] = [{"id": 0, "name": "project", "supercategory": "none"}, *kinds]
    Path("exported.json").write_text(json.dumps(content))
    train("--data", "exported.json")
    assert Path("run/best.names").read_text().split() == list(COLOURS)


def test_only_finished_weights_that_name_every_class_learn_slowly(train):
    train()
    assert "learn slowly" in train("-o", "a", model="run/best.pt").err
    assert "learn slowly" not in train("-o", "b", model="run/last.pt").err
    Path("run/best.names").unlink()
    assert "learn slowly" not in train("-o", "c", model="run/best.cfg").err


def test_a_run_resumes_in_another_precision_but_not_on_other_data(train, blocks, monkeypatch):
    shutil.copytree(blocks["voc"], "mine")
    options = ["--val", "mine/data.yaml", "--epochs", 2, "--batch", 4]
    step = trainer.Trainer.step

    def interrupted(self, number, batches):
        if number == 2:
            raise KeyboardInterrupt
        return step(self, number, batches)

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "training_precision", lambda *_: "bf16")
        patch.setattr(trainer.Trainer, "step", interrupted)
        assert "train --resume --output run" in train(*options, status=130).err
    for precision in ("fp32", "fp16"):
        shutil.copytree("run", precision)
        monkeypatch.setattr(trainer, "training_precision", lambda *_, now=precision: now)
        train(*options, "--resume", "-o", precision)
    moments = torch.load("fp32/last.pt")["training"]["state"]["optimizer"]["state"].values()
    assert all(moment["exp_avg"].is_contiguous() for moment in moments)
    Path("mine/labels/0.txt").write_text("1 .5 .5 .2 .2")
    assert "a change in the validation data" in train(*options, "--resume", status=1).err


def test_bad_labels_and_images_are_all_reported_before_training(train, blocks):
    shutil.copytree(blocks["voc"], "mine")
    Path("mine/labels/1.txt").write_text("0 .5 .5 .2 .2\n\n3 .5 .5 .2 .2\n")
    Path("mine/labels/6.txt").write_text("0 48 32 10 10\n")
    error = train("--data", "mine/data.yaml", status=1).err
    assert "1.txt, line 3: class 3 is not among" in error
    assert "6.txt, line 1: coordinates must be fractions" in error
    Path("mine/images/2.png").write_bytes(b"not a picture")
    xml = Path("mine/Annotations/4.xml")
    xml.write_text(xml.read_text().replace("<xmin>", "<xmin>90").replace("<xmax>", "<xmax>900"))
    error = train("--data", "mine", status=1).err
    assert "2.png is damaged" in error and "4.png is 96x64, and its box at" in error
    assert not Path("run").exists()


def test_no_earlier_result_is_replaced(train):
    train()
    before = Path("run/best.pt").read_bytes()
    assert "add --resume" in train("--seed", 1, status=1).err
    assert "best.pt exists" in train(model="run/best.pt", status=1).err
    train("--resume")
    assert Path("run/best.pt").read_bytes() == before
    Path("theirs").mkdir()
    torch.save({"model": torch.ones(1)}, "theirs/last.pt")
    assert "not from a run of `train`" in train("-o", "theirs", status=1).err


def test_a_second_run_is_refused_while_the_first_is_under_way_or_interrupted(train, monkeypatch):
    refusals = []

    def start_others_and_stop(*_):
        patch.undo()
        refusals.extend(train(*extra, status=1).err for extra in (["--seed", 1], ["--resume"]))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(trainer.Trainer, "step", start_others_and_stop)
        train(status=130)
    assert "last.pt exists" in refusals[0]
    assert "another run of `train` is using run" in refusals[1]
    before = Path("run/last.pt").read_bytes()
    assert "add --resume" in train("--seed", 1, status=1).err
    assert Path("run/last.pt").read_bytes() == before
    assert "Resuming after epoch 0" in train("--resume").err


def test_of_two_runs_that_start_together_one_is_refused(train, monkeypatch):
    """The second starts before the first has written any file."""
    refusals = []

    def start_another(*_):
        patch.undo()
        refusals.append(train("--seed", 1, status=1).err)
        return {"AP": 0.0, "AP50": 0.0}

    with monkeypatch.context() as patch:
        patch.setattr("yolo_deploy.training.loop.Supervised.scores", start_another)
        train()
    assert "another run of `train` is using run" in refusals[0]


def test_a_run_does_not_resume_on_an_image_that_changed_and_kept_its_length(train, blocks):
    shutil.copytree(blocks["voc"], "mine")
    (png := Path("mine/images/0.png")).unlink()
    cv2.imwrite(bitmap := str(png.with_suffix(".bmp")), np.zeros((64, 96, 3), np.uint8))
    train("--data", "mine/data.yaml")
    cv2.imwrite(bitmap, np.ones((64, 96, 3), np.uint8))
    assert "a change in the images" in train("--data", "mine/data.yaml", "--resume", status=1).err


@pytest.mark.parametrize(
    "model, arguments, message",
    [
        ("yolov4-tny", [], "Did you mean yolov4-tiny"),
        ("model.onnx", [], "cannot be trained here"),
        ("small.cfg", ["--classes", "gren"], "Did you mean green"),
        ("small.cfg", ["--recipe", "yolov9"], "shipped recipe"),
        ("small.cfg", ["--set", "accumulate=3"], "does not divide"),
        ("small.cfg", ["--set", "freeze=2"], "have not been trained"),
        ("small.cfg", ["--size", "100"], "multiples of 16"),
        ("small.cfg", ["--weights", "best.pt"], "Name best.pt as the model"),
        ("small.cfg", ["--size", 16, "--batch", 1], "larger --batch"),
        ("small.cfg", ["--qat"], "needs a trained model"),
        ("small.cfg", ["--pretrained"], "no small.weights beside"),
        ("small.cfg", ["--device", "cuda:99"], "cannot use cuda:99"),
        ("small.cfg", ["-o", "small.cfg"], "needs a folder"),
    ],
)
def test_a_mistake_is_named(model, arguments, message, train):
    assert message in train(*arguments, model=model, status=1).err
    assert not Path("run").exists()


def test_a_checkpoint_from_a_later_version_or_a_damaged_one_is_refused(train, run):
    train()
    content = torch.load("run/best.pt")
    for change, message in (
        ({"yolo_deploy": 99}, "Upgrade yolo-deploy"),
        ({"weights": content["weights"][:-1]}, "is damaged"),
    ):
        torch.save(content | change, "changed.pt")
        assert message in run("export", "changed.pt").err


@pytest.mark.gpu
@pytest.mark.hardware
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_it_learns_on_a_gpu(precision, train, blocks):
    data = repeated(blocks["coco"], 80)
    result = train("--data", data, "--epochs", 2, *BY_HEART, "--set", f"precision={precision}")
    assert "on cuda:0" in result.err
    assert float(history()[-1]["AP50"]) > 90
    train(*EVERYTHING, "-o", "everything")
