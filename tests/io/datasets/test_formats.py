"""Every dataset format gives the same objects, and a mistake in any of them is named."""

import re
import shutil
import unicodedata

import numpy as np
import pytest

import yolo_deploy as yd
from tests.support.datasets import spec_with, write_every_format, write_scenes
from yolo_deploy.io.datasets import calibration_set, load_dataset
from yolo_deploy.io.datasets.classes import match_classes

NAMES = ["no", "007", "R&D 犬"]
BOXES = [[(2, 12, 8, 72, 48), (0, 0, 0, 120, 80)], [], [(1, 30, 20, 45, 60)]]
FORMATS = ["coco", "yaml", "darknet", "voc"]


@pytest.fixture
def root(tmp_path):
    return tmp_path / "мои данные"


@pytest.fixture
def files(root):
    return write_every_format(root, write_scenes(root / "images", 3), BOXES, NAMES)


def calibration_images(path):
    return [sample.path for sample in calibration_set(path).samples]


def assert_reads_as_written(path):
    dataset = load_dataset(path)
    for sample, rows in zip(dataset.samples, BOXES, strict=True):
        found = [
            (dataset.classes[t.class_id], *t.xywh) for t in sample.objects_in_pixels(sample.read())
        ]
        assert found == [pytest.approx((NAMES[c], x, y, r - x, b - y)) for c, x, y, r, b in rows]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("from_windows", [False, True])
def test_every_format_gives_the_same_objects(files, root, name, from_windows):
    for path in root.rglob("*.*") if from_windows else ():
        if path.suffix != ".png":
            text = path.read_text("utf-8").replace("images/", "images\\") + "\n\n"
            path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert_reads_as_written(files[name])
    assert calibration_images(files[name]) == sorted((root / "images").iterdir())


def test_every_format_gives_the_same_ap(data, tmp_path):
    """On real images and a real model. Another test holds COCO JSON's AP to pycocotools."""
    coco = load_dataset(data / "coco-val/annotations.json")
    samples = coco.samples[:40]
    (tmp_path / "images").mkdir()
    images = [tmp_path / "images" / sample.path.name for sample in samples]
    for sample, image in zip(samples, images, strict=True):
        shutil.copyfile(sample.path, image)
    boxes = [
        [(t.class_id, *t.xywh[:2], *np.add(t.xywh[:2], t.xywh[2:]).tolist()) for t in s.objects]
        for s in samples
    ]
    files = write_every_format(tmp_path, images, boxes, list(coco.classes))
    models = data / "models"
    onnx = yd.export(
        models / "yolo-fastest-1.1-xl.cfg", names=models / "coco.names", output=tmp_path / "a.onnx"
    )
    with yd.Detector(onnx) as detector:
        expected, *others = (
            {k: v for k, v in detector.evaluate(load_dataset(path)).items() if k != "ap_by_class"}
            for path in files.values()
        )
    assert expected["ap"] > 10
    assert others == [pytest.approx(expected, abs=1e-6)] * 3


@pytest.mark.parametrize(
    "text",
    [
        "val: images\nnames:\n  0: no\n  2: R&D 犬\n  1: 007\ndownload: exit()",
        "path: /content/gone\nval: [images]\nnc: 3\nnames: [no, 007, R&D 犬]",
        "train: ../train/images\nval: ../images\nnames: [no, 007, R&D 犬]",
        "path: ../мои данные\nval: valid.txt\nnames: [no, 007, R&D 犬]",
        "val:\timages\t\nnames:\n\t- no\n\t- 007\n\t- R&D 犬",
        "val:\xa0images\nnames:\n\xa0\xa0- no\n\xa0\xa0- 007\n\xa0\xa0- R&D 犬",
        "path: '..\\мои данные'\nval: .\\images\nnames: [no, 007, R&D 犬]",
    ],
)
def test_yaml_as_people_write_it(files, text):
    files["yaml"].write_text(text, "utf-8")
    assert_reads_as_written(files["yaml"])


@pytest.mark.parametrize(
    "prefix", ["data/obj/", "/content/darknet/data/", "C:\\darknet\\", "./", "Batch #2/"]
)
def test_a_darknet_dataset_that_has_moved(files, root, prefix):
    files["darknet"].write_text(f"valid={prefix}valid.txt # held out\nnames={prefix}obj.names")
    (root / "valid.txt").write_text("".join(f"{prefix}images/scene {i}.png\n" for i in range(3)))
    for label in (root / "labels").iterdir():
        label.rename(root / "images" / label.name)
    assert_reads_as_written(files["darknet"])


@pytest.mark.parametrize("name", FORMATS)
def test_upper_case_extensions(files, root, name):
    for path in [*root.rglob("*.*")]:
        if path.suffix != ".png":
            text = re.sub(r"\.(png|txt|names)", lambda m: m[0].upper(), path.read_text("utf-8"))
            path.write_text(text, "utf-8")
        path.rename(path.with_suffix(path.suffix.upper()))
    (root / "labels").rename(root / "Labels")
    assert_reads_as_written(files[name].with_suffix(files[name].suffix.upper()))


@pytest.mark.parametrize("name", FORMATS)
def test_names_that_windows_and_macos_take_for_the_same(root, name):
    scenes = write_scenes(root / "images", 3)
    images = [path.rename(path.with_stem(f"café {n}")) for n, path in enumerate(scenes)]
    files = write_every_format(root, images, BOXES, NAMES)
    for image in images:
        image.rename(image.with_name(unicodedata.normalize("NFD", image.name).upper()))
    assert_reads_as_written(files[name])


def test_a_label_is_not_lent_to_an_image_of_another_case(files, root):
    shutil.copyfile(root / "images/scene 0.png", root / "images/Scene 0.png")
    assert [len(sample.objects) for sample in load_dataset(files["yaml"]).samples] == [0, 2, 0, 1]


def test_linked_folders_and_nested_annotations_count(files, root):
    for folder, suffix in (("images", "png"), ("Annotations", "xml"), ("labels", "txt")):
        (elsewhere := root.parent / folder).mkdir()
        (root / f"{folder}/scene 2.{suffix}").rename(elsewhere / f"scene 2.{suffix}")
        (root / folder / "shot").symlink_to(elsewhere)
        (root / folder / "again").symlink_to(".")
        (elsewhere / "loop").symlink_to(root / folder)
    assert_reads_as_written(files["yaml"])
    assert_reads_as_written(files["voc"])


def test_coco_with_the_folders_of_a_labelling_server(files):
    files["coco"].write_text(files["coco"].read_text().replace('"scene', '"/data/upload/1/scene'))
    assert_reads_as_written(files["coco"])


def test_a_voc_list_of_names_with_spaces(files, root):
    xml = (root / "Annotations/scene 0.xml").rename(root / "Annotations/scene 0.XML")
    xml.write_text(f'\n<?xml version="1.0"?>{xml.read_text("utf-8")}', "utf-8")
    (listing := root / "ImageSets/Main/val.txt").parent.mkdir(parents=True)
    listing.write_text("scene 0\nscene 1\t-1\nimages\\scene 2.png\n")
    assert_reads_as_written(listing)


def test_a_voc_list_never_takes_a_namesake(files, root):
    xml = root / "Annotations/scene 0.xml"
    for name in ("old/scene 0.xml", "z/scene 0.xml", "z/Scene 0.xml", "Scene 0.xml"):
        (namesake := xml.parent / name).parent.mkdir(exist_ok=True)
        namesake.write_text("<annotation/>")
    (listing := root / "ImageSets/Main/val.txt").parent.mkdir(parents=True)
    listing.write_text("scene 0\nscene 1\nscene 2\n")
    assert_reads_as_written(listing)
    listing.write_text("SCENE 0\n")
    with pytest.raises(yd.YoloDeployError, match="lists SCENE 0, which could be"):
        load_dataset(listing)


def test_two_xml_files_for_one_image_are_refused(files, root):
    (copy := root / "Annotations/old/scene 0.xml").parent.mkdir()
    copy.write_bytes((root / "Annotations/scene 0.xml").read_bytes())
    with pytest.raises(yd.YoloDeployError, match="both label"):
        load_dataset(files["voc"])


def test_calibration_takes_the_training_split(files, root):
    training = write_scenes(root / "train", 2)
    files["yaml"].write_text("train: train\nval: images\nnc: 3")
    assert calibration_images(files["yaml"]) == training


def test_a_polygon_counts_as_its_box(files, root):
    (root / "labels/scene 2.txt").write_text("1.0\t0.25 0.25  0.375 0.5 0.3 0.75\n")
    assert_reads_as_written(files["yaml"])


@pytest.mark.parametrize(
    "name, file, text, message",
    [
        ("yaml", "labels/scene 0.txt", "\n3 .5 .5 .1 .1", "scene 0.txt, line 2: class 3 is not"),
        ("yaml", "labels/scene 0.txt", "0 60 40 20 20", "not pixels"),
        ("yaml", "labels/scene 0.txt", "0 0,5 0,5 0,1 0,1", "expected numbers"),
        ("yaml", "labels/scene 0.txt", "0 .5 .5 .1 .1 .9", "found 6 values"),
        ("yaml", "labels/scene 0.txt", "0 .5 .5 .1 .1 .5 .5 2 .6 .6 2", "not pixels"),
        ("yaml", "data.yaml", "val: images\nnc: 2\nnames: [a, b, c]", "nc: 2 but has 3 names"),
        ("yaml", "data.yaml", "val: images\nnames: {0: a, 2: b}", "no gaps"),
        ("yaml", "data.yaml", "val: pictures\nnames: [a]", "cannot find pictures"),
        ("yaml", "data.yaml", "val: elsewhere/val/images\nnames: [a]", "cannot find elsewhere"),
        ("yaml", "data.yaml", "train: images\nnames: [a]", "no val: key"),
        ("yaml", "data.yaml", "val: [images", "not valid YAML"),
        ("yaml", "data.yaml", 'val: "data\\train"', "line 1. In double quotes a backslash"),
        ("yaml", "data.yaml", '\nval: "C:\\data"', "line 2. In double quotes a backslash"),
        ("yaml", "data.yaml", "names:\n 0: a\n 0: b", "0 is set twice, on line 3"),
        ("yaml", "data.yaml", "names:\n  - a\n\t- b", "both tabs and spaces"),
        ("yaml", "data.yaml", f"a: &a b\nnames: [{'*a, ' * 17}]", "limit is 16 aliases"),
        ("darknet", "obj.names", "a\0\n\0b\0\n\0c\0", "is not UTF-8"),
        ("yaml", "data.yaml", "val: images\nkpt_shape: [12, 2]", "a pose dataset"),
        ("voc", "images/scene 0.jpg", "", "could label"),
        ("darknet", "obj.names", "a\nb", "classes=3 but obj.names has 2"),
        ("darknet", "obj.data", "names=obj.names", "no valid= line"),
        ("darknet", "valid.txt", "images/scene 0.png\nimages/gone.png", "1 images .* missing"),
        ("darknet", "valid.txt", "images/scene 1.png", "no image .* has labels"),
        ("voc", "Annotations/scene 0.xml", "<annotation>", "scene 0.xml is not valid XML"),
        ("voc", "Annotations/gone.xml", "<annotation/>", "cannot find the image"),
        ("voc", "Annotations/scene 0.xml", "<annotation><object/></annotation>", "xmin must be"),
    ],
)
def test_a_mistake_is_named(files, root, name, file, text, message):
    (root / file).write_text(text)
    with pytest.raises(yd.YoloDeployError, match=message):
        load_dataset(files[name])


def test_voc_lists_difficult_objects_and_parts(data, tmp_path):
    whole = load_dataset(data / "voc")
    assert len(whole.samples) == 30
    assert not {"head", "hand", "foot"} & set(whole.classes)
    assert any(item.is_crowd for sample in whole.samples for item in sample.objects)
    for folder in (data / "voc").iterdir():
        (tmp_path / folder.name).symlink_to(folder)
    (listing := tmp_path / "ImageSets/Main/val.txt").parent.mkdir(parents=True)
    listing.write_text("2007_000032\n2007_000027 1\n")
    assert [len(sample.objects) for sample in load_dataset(listing).samples] == [4, 1]


def test_voc_has_no_order_for_a_model_without_names(files):
    with pytest.raises(yd.YoloDeployError, match="Give the model `names=`"):
        match_classes(spec_with(3), load_dataset(files["voc"]))


def test_a_missing_split_is_not_taken_from_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "other/val/images").mkdir(parents=True)
    write_scenes(tmp_path / "other/val/images", 1)
    (tmp_path / "sets/mine").mkdir(parents=True)
    (tmp_path / "sets/mine/data.yaml").write_text("val: val/images\nnames: [a]\n")
    monkeypatch.chdir(tmp_path / "other")
    with pytest.raises(yd.YoloDeployError, match="cannot find val/images"):
        load_dataset(tmp_path / "sets/mine/data.yaml")


def test_a_bad_label_does_not_stop_calibration(tmp_path):
    (image,) = write_scenes(tmp_path, 1)
    image.with_suffix(".txt").write_text("not a label")
    (tmp_path / "data.yaml").write_text("train: .\nnames: [a]\n")
    assert calibration_images(tmp_path / "data.yaml") == [image]
