import json

import cv2
import numpy as np
import pytest
import torch
from torch import nn

import yolo_deploy as yd
from tests.support.heads import make_spec
from yolo_deploy.io.datasets import load_classification_dataset
from yolo_deploy.io.images.preprocessing import preprocess
from yolo_deploy.io.images.synthetic import generated_scene

COLOURS = {"red": (0, 0, 255), "green": (0, 255, 0), "blue": (255, 0, 0)}
LABELS = [*COLOURS, "d", "e", "f", "g"]


def plain(colour, size=(40, 60)):
    return np.full((*size, 3), COLOURS[colour], np.uint8)


@pytest.fixture(scope="module")
def by_colour(tmp_path_factory):
    """It ranks an image's own colour first, then d to g, then the other colours."""
    linear = nn.Linear(3, 7)
    with torch.no_grad():
        linear.weight.copy_(9 * torch.eye(7, 3))
        linear.bias.copy_(torch.tensor([0, 0, 0, 4, 3, 2, 1]))
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), linear)
    spec = {"task": "classify", "size": 16, "names": LABELS}
    return yd.export(module, spec, output=tmp_path_factory.mktemp("colour") / "colour.onnx")


def test_classifier(by_colour):
    with yd.Classifier(by_colour, batch=2) as classifier:
        results = classifier([plain(colour) for colour in COLOURS])
        alone = classifier(plain("blue"))
    assert [result.class_id for result in results] == [0, 1, 2]
    assert alone.top(3).tolist() == [2, 3, 4]
    assert alone.confidence == pytest.approx(np.exp(9) / np.exp([0, 0, 9, 4, 3, 2, 1]).sum())


@pytest.mark.parametrize("height, width", [(30, 90), (91, 30), (1, 5000)])
def test_the_crop_takes_the_centre(height, width):
    image, side = plain("red", (height, width)), min(height, width)
    image[(height - side) // 2 :, (width - side) // 2 :][:side, :side] = COLOURS["green"]
    (pixels,) = preprocess([image], make_spec(size=(16, 16), fit="crop"))
    assert pixels.mean((1, 2)).tolist() == [0, 1, 0]


def test_the_command(run, by_colour, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), plain("green"))
    (tmp_path / "b.png").write_text("not an image")
    result = run("classify", by_colour, ".", "--json", "--top", 2)
    line = json.loads(result.out)
    assert (result.status, line["source"], line["width"]) == (1, "a.png", 60)
    assert [(c["class_id"], c["label"]) for c in line["classes"]] == [(1, "green"), (3, "d")]
    assert "1 of 2 images failed" in result.err
    assert run("classify", by_colour, "a.png").out.splitlines()[2].split() == ["green", "0.989"]
    assert "Use `yolo-deploy classify`" in run("detect", by_colour, "a.png").err


def test_a_darknet_classifier_on_both_back_ends(run, small, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), generated_scene(200, 90))
    path = small("classifier")
    lines = [
        json.loads(run("classify", *model, "a.png", "--json").out)["classes"]
        for model in ([path], [path.with_suffix(".cfg"), "--backend", "torch"])
    ]
    np.testing.assert_allclose(*([c["confidence"] for c in line] for line in lines), atol=2e-5)
    assert "Use `yolo-deploy detect`" in run("classify", small(), "a.png").err


@pytest.fixture
def folders(tmp_path):
    """Of five known images, two are right at top-1, and two more at top-5."""
    content = {"Red": ["red", "blue"], "green": ["green"], "g": ["red"], "d": ["red"], "x": ["red"]}
    for name, colours in content.items():
        (folder := tmp_path / "data/val" / name).mkdir(parents=True)
        for index, colour in enumerate(colours):
            cv2.imwrite(str(folder / f"{index}.png"), plain(colour))
    (tmp_path / "data/train/red").mkdir(parents=True)


def test_bench_gives_top_1_and_top_5(run, by_colour, folders, tmp_path):
    options = [
        "--data",
        "data",
        "--seconds",
        0,
        "--batch",
        2,
        "--device",
        "cpu",
        "--backend",
        "onnxruntime",
    ]
    result = run("bench", by_colour, *options, "--report", "r.html", "--min-fps", 1)
    (row,) = json.loads((tmp_path / "r.json").read_text())
    assert (row["top1"], row["top5"], row["top_images"], row["ap"]) == (40, 80, 5, None)
    assert "1 folders are not classes of Sequential: x" in result.err
    assert result.out.splitlines()[0].split()[-2:] == ["top-1", "top-5"]
    assert "with 40.00 top-1" in result.out
    assert " AP" not in (tmp_path / "r.html").read_text()


def test_a_classifier_with_no_names_is_not_matched_by_order(run, small, folders):
    assert (
        "Give the model --names"
        in run("bench", small("classifier", classes=5), "--data", "data").err
    )


def test_bench_keeps_the_tasks_apart(run, by_colour, small, scenes):
    assert "different measures, top-1 and AP" in run("bench", by_colour, small()).err
    assert "needs a folder for each class" in run("bench", by_colour, "--data", scenes).err


@pytest.mark.parametrize(
    "text",
    [
        "a.png,big cat\nsub/b.PNG,dog\n",
        "\ufeffimage,label\r\n\r\na.png, big cat\r\nsub\\b.PNG ,dog,,\r\na.png,big cat",
        'Class;File\n"big cat";"a.png"\ndog;sub/b.PNG\n',
        ",file,label,score\n0,a.png,big cat,1\n1,sub/b.PNG,dog,1\n2,a.png,big cat,1\n",
        "My photos\n\nfile;label\na.png;big cat\nsub/b.PNG;dog\n",
        'note,file,label\n"a;b",a.png,big cat\n,sub/b.PNG,dog\n',
        "a.png\tbig cat\nsub/b.PNG\tdog\n",
    ],
)
def test_a_table_of_classes_as_people_save_it(text, tmp_path):
    (tmp_path / "sub").mkdir()
    images = [tmp_path / "a.png", tmp_path / "sub/b.PNG"]
    for image in images:
        image.touch()
    (table := tmp_path / "labels.CSV").write_bytes(text.encode())
    dataset = load_classification_dataset(table)
    found = [(s.path, dataset.classes[s.objects[0].class_id]) for s in dataset.samples]
    assert found == list(zip(images, ["big cat", "dog"], strict=True))


@pytest.mark.parametrize(
    "text, message",
    [
        ("a.png,cat\n\na.png,dog\n", "line 3: a.png already has another class"),
        ("a.png,cat\nb.png\n", "line 2: expected an image's path and its class"),
        ("a.png,cat,0.9\n", "line 1: expected"),
        ("image,label\n", "lists no images"),
        ("b.png,cat\n", "cannot find b.png"),
    ],
)
def test_a_bad_table_of_classes_names_the_cause(text, message, tmp_path):
    (tmp_path / "a.png").touch()
    (table := tmp_path / "labels.csv").write_text(text)
    with pytest.raises(yd.YoloDeployError, match=message):
        load_classification_dataset(table)
