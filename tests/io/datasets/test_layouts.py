"""Where a dataset's images and labels are: tools' layouts, wrong paths and misnamed files."""

import json
import shutil
from pathlib import Path

import pytest

import yolo_deploy as yd
from tests.support.datasets import write_cells, write_every_format, write_exact_model, write_scenes
from yolo_deploy.io import datasets
from yolo_deploy.io.datasets import load_dataset

NAMES = "names: [cat, dog]\n"
OBJECTS = [["cat"], ["dog", "cat"], []]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_cells(tmp_path / "set", [[0], [1, 0], []], ["cat", "dog"])


@pytest.fixture
def lay_out(files):
    """Copy parts of that dataset to other folders, and write some text files."""

    def lay_out(folders, texts=None):
        for target, parts in folders.items():
            for part in parts.split():
                shutil.copytree(files["voc"] / part, target, dirs_exist_ok=True)
        for name, text in (texts or {}).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)

    return lay_out


def objects_of(dataset):
    return [[dataset.classes[item.class_id] for item in s.objects] for s in dataset.samples]


def folder_of(dataset):
    (folder,) = {sample.path.parent.resolve() for sample in dataset.samples}
    return folder.relative_to(Path.cwd()).as_posix()


LAYOUTS = {
    "Label Studio": ({"d/images": "images", "d/labels": "labels"}, "d/classes.txt"),
    "LabelImg": ({"d/images": "images", "d/labels": "labels"}, "d/labels/classes.txt"),
    "LabelImg in one folder": ({"d": "images labels"}, "d/classes.txt"),
    "Roboflow's Darknet": ({"d/valid": "images labels"}, "d/valid/_darknet.labels"),
    "FiftyOne's VOC": ({"d/data": "images", "d/labels": "Annotations"}, None),
    "Roboflow's VOC": ({"d/valid": "images Annotations"}, None),
}


@pytest.mark.parametrize("tool", LAYOUTS)
def test_a_tools_export_is_read(lay_out, tool):
    folders, names = LAYOUTS[tool]
    lay_out(folders, {names: "cat\r\ndog\r\n"} if names else {})
    for path in filter(None, ["d", names]):
        assert objects_of(load_dataset(path)) == OBJECTS


def test_the_folder_that_holds_a_data_yaml(lay_out):
    text = f"train: t\nval: v\n{NAMES}"
    lay_out({"d/t": "images labels", "d/v": "images labels"}, {"d/data.yaml": text})
    assert [folder_of(load_dataset("d", split)) for split in ("train", "val")] == ["d/t", "d/v"]
    assert datasets.has_both_splits(Path("d"))
    assert folder_of(datasets.calibration_set("d")) == "d/t"
    assert folder_of(datasets.calibration_set("d", "val")) == "d/v"
    Path("d/dataset.yaml").write_text(text)
    with pytest.raises(yd.YoloDeployError, match=r"both data\.yaml and dataset\.yaml"):
        load_dataset("d")


def test_an_export_with_a_folder_for_each_split(lay_out):
    splits = ("d/train", "d/valid", "d/test")
    names = {f"{split}/_darknet.labels": "cat\ndog" for split in splits}
    lay_out(dict.fromkeys(splits, "images labels"), names)
    assert [folder_of(load_dataset("d", split)) for split in ("train", "val")] == [*splits[:2]]
    assert datasets.has_both_splits(Path("d"))


def test_a_voc_folder_is_scored_without_its_training_images(lay_out):
    lay_out({}, {"set/ImageSets/Main/train.txt": "0\n2", "set/ImageSets/Main/val.txt": "1\n1"})
    assert objects_of(load_dataset("set")) == [["dog", "cat"]]


def test_a_coco_file_takes_the_folder_with_its_whole_split_name(files, lay_out):
    coco = {"d/annotations/instances_my_val.json": files["coco"].read_text()}
    lay_out({"d/images/my_val": "images", "d/images/val": "images"}, coco)
    assert folder_of(load_dataset(*coco)) == "d/images/my_val"
    lay_out({"d/my_val": "images"})
    with pytest.raises(yd.YoloDeployError, match="is ambiguous"):
        load_dataset(*coco)


@pytest.mark.parametrize(
    "word, is_difficult", [("Unspecified", False), ("None", False), ("True", True), ("1", True)]
)
def test_difficult_as_tools_write_it(files, word, is_difficult):
    xml = Path("set/Annotations/0.xml")
    xml.write_text(xml.read_text().replace("</name>", f"</name><difficult>{word}</difficult>"))
    assert load_dataset("set").samples[0].objects[0].is_crowd == is_difficult


@pytest.fixture
def day_and_night(lay_out):
    """A dataset in d/, with a second set of images under d/night/."""
    parts = ("images", "labels")
    lay_out({f"{top}/{part}/val": part for top in ("d", "d/night") for part in parts})


@pytest.mark.parametrize(
    "text",
    [
        "val: nihgt/images/val",
        "val: evening/images/val",
        "val: HERE/nihgt/images/val",
        "val: /content/d/nihgt/images/val",
        "val: ../d/nihgt/images/val",
        "path: nihgt\nval: images/val",
        "path: /content/nihgt\nval: images/val",
        "path: night/labels\nval: images/val",
        "val: [night/images/val, nihgt/images/val]",
        "train: images/train\nval: /mnt/absent/images/val",
        "train: /mnt/day/images/train\nval: /mnt/absent/images/val",
        "train: images/val\nval: ../absent/images/val",
    ],
)
def test_a_mistyped_path_is_refused(day_and_night, text):
    Path("d/data.yaml").write_text(f"{text.replace('HERE', str(Path('d').absolute()))}\n{NAMES}")
    with pytest.raises(yd.YoloDeployError, match="cannot find"):
        load_dataset("d/data.yaml")


def test_a_mistyped_list_is_refused_with_the_likely_path(day_and_night, lay_out):
    texts = {"d/valid.txt": "images/val/0.png", "d/night/valid.txt": "./images/val/0.png"}
    lay_out(
        {}, texts | {"d/a.names": "cat\ndog", "d/a.data": "names=a.names\nvalid=nihgt/valid.txt"}
    )
    with pytest.raises(yd.YoloDeployError, match=r"Did you mean .*night.valid\.txt"):
        load_dataset("d/a.data")


def test_the_paths_of_a_yaml_in_a_repositorys_data_folder(day_and_night, lay_out, monkeypatch):
    lay_out({}, {"repository/data/d.yaml": f"val: ../d/images/val\n{NAMES}"})
    yaml, images = (Path(name).absolute() for name in ("repository/data/d.yaml", "d/images/val"))
    monkeypatch.chdir("d/night")
    assert load_dataset(yaml).samples[0].path.resolve().parent == images


def test_a_list_whose_lines_fit_two_folders_is_refused(day_and_night, lay_out):
    lay_out({}, {"d/night/v.txt": "images/val/0.png", "d/data.yaml": f"val: night/v.txt\n{NAMES}"})
    with pytest.raises(yd.YoloDeployError, match="is ambiguous"):
        load_dataset("d/data.yaml")
    Path("d/night/v.txt").write_text("./images/val/0.png")
    assert folder_of(load_dataset("d/data.yaml")) == "d/night/images/val"


@pytest.mark.parametrize(
    "text",
    [
        "val: /content/old/images/val",
        "val: C:\\Users\\me\\old\\images\\val",
        "val: ../datasets/old/images/val",
        "val: d/images/val",
        "train: /content/old/images/train\nval: /content/old/images/val",
        "path: ../datasets/old\nval: images/val",
        "path: d\nval: images/val",
        "path: sets/d\nval: images/val",
    ],
)
def test_a_dataset_that_has_moved_is_found(day_and_night, text):
    Path("d/data.yaml").write_text(f"{text}\n{NAMES}")
    assert folder_of(load_dataset("d/data.yaml")) == "d/images/val"


@pytest.mark.parametrize(
    "dots, own_split, message",
    [("../", "valid", "ambiguous"), ("../", "train", "ambiguous"), ("", "train", "cannot find")],
)
def test_an_export_inside_an_older_one_never_reads_the_older(lay_out, dots, own_split, message):
    tops = ("old/train", "old/valid", f"old/new/{own_split}")
    text = f"train: {dots}train/images\nval: {dots}valid/images\n{NAMES}"
    folders = {f"{top}/{part}": part for top in tops for part in ("images", "labels")}
    lay_out(folders, {"old/data.yaml": text, "old/new/data.yaml": text})
    assert folder_of(load_dataset("old/data.yaml")) == "old/valid/images"
    with pytest.raises(yd.YoloDeployError, match=message):
        load_dataset("old/new/data.yaml")


@pytest.mark.parametrize("prefix, message", [("", "cannot find"), ("data/", "ambiguous")])
def test_a_darknet_dataset_inside_an_older_one_never_reads_the_older(lay_out, prefix, message):
    texts = {"valid.txt": "images/0.png", "obj.names": "cat\ndog"}
    old = "data" if prefix else "."
    lay_out({f"{old}/images": "images labels"}, {f"{old}/{n}": t for n, t in texts.items()})
    data = f"names={prefix}obj.names\nvalid={prefix}valid.txt"
    lay_out({}, {"new/obj.names": "cat\ndog", "new/obj.data": data})
    with pytest.raises(yd.YoloDeployError, match=message):
        load_dataset("new/obj.data")


@pytest.mark.parametrize("name", ["yaml", "darknet"])
@pytest.mark.parametrize("wrong", ["labels/1.png.txt", "labels/01.txt", "images/1_jpg.txt"])
def test_a_label_file_that_matches_no_image_is_refused(files, name, wrong):
    Path("set/labels/1.txt").rename(f"set/{wrong}")
    with pytest.raises(yd.YoloDeployError, match=f"match no image, such as .*{Path(wrong).name}"):
        load_dataset(files[name])


def test_labels_in_a_subfolder_that_has_no_images_are_refused(files):
    Path("set/labels/night").mkdir()
    Path("set/labels/1.txt").rename("set/labels/night/1.txt")
    with pytest.raises(yd.YoloDeployError, match="match no image"):
        load_dataset(files["yaml"])


def test_other_text_files_and_the_labels_of_unlisted_images_are_no_fault(files, lay_out):
    texts = {"classes.txt": "0\n1\n2\n3\n4\n", "README.txt": "3 images, 2021", "gone.txt": ""}
    lay_out({}, {f"set/labels/{name}": text for name, text in texts.items()})
    Path("set/valid.txt").write_text("images/0.png")
    assert objects_of(load_dataset(files["yaml"])) == OBJECTS
    assert objects_of(load_dataset(files["darknet"])) == OBJECTS[:1]


@pytest.mark.parametrize(
    "part, message",
    [("images", "no image of .*more has labels"), ("labels", "more, which .* holds no images")],
)
def test_a_listed_folder_with_no_labels_or_no_images_is_refused(files, lay_out, part, message):
    lay_out({"set/more": part}, {"set/data.yaml": f"val: [images, more]\n{NAMES}"})
    with pytest.raises(yd.YoloDeployError, match=message):
        load_dataset(files["yaml"])


def test_two_label_files_for_one_image_must_agree(files, lay_out):
    lay_out({"set/images": "labels"})
    assert objects_of(load_dataset(files["yaml"])) == OBJECTS
    Path("set/images/0.txt").write_text("1 .5 .5 .1 .1")
    with pytest.raises(yd.YoloDeployError, match="label one image differently"):
        load_dataset(files["yaml"])


@pytest.mark.parametrize("name", ["coco", "yaml", "darknet", "voc"])
def test_a_repeated_box_counts_once(tmp_path, name):
    boxes = [[(0, 1, 2, 30, 40), (1, 1, 2, 30, 40), (0, 1, 2, 30, 40)]]
    files = write_every_format(tmp_path, write_scenes(tmp_path / "images", 1), boxes, ["a", "b"])
    assert objects_of(load_dataset(files[name])) == [["a", "b"]]


def test_an_image_that_is_listed_twice_counts_once(files):
    Path("set/valid.txt").write_text("images/0.png\nimages/1.png\nimages/0.png\nimages/2.png")
    assert objects_of(load_dataset(files["darknet"])) == OBJECTS


def test_voc_takes_an_image_with_no_label_file_for_a_background(files, lay_out):
    Path("set/Annotations/2.xml").unlink()
    lay_out({"set/SegmentationClass": "images"}, {"set/ImageSets/Main/all.txt": "0\n1\n2"})
    for path in ("set", "set/ImageSets/Main/all.txt", files["yaml"]):
        assert objects_of(load_dataset(path)) == OBJECTS
    Path("set/Annotations/1.xml").rename("set/Annotations/1.png.xml")
    for path in ("set", "set/ImageSets/Main/all.txt"):
        with pytest.raises(yd.YoloDeployError, match=r"1\.png\.xml"):
            load_dataset(path)


def test_bench_prints_what_it_read(run, files, tmp_path):
    pytest.importorskip("hotcoco")
    label = Path("set/labels/0.txt")
    label.write_text(f"{label.read_text()}\n{label.read_text()}")
    options = ("--backend", "torch", "--device", "cpu", "--seconds", 0, "--json")
    result = run("bench", write_exact_model(tmp_path, 2), "--data", files["yaml"], *options)
    images = tmp_path.resolve() / "set/images"
    assert f"Data: 3 images, 3 boxes and 1 background in {images}\n" in result.err
    assert "Images with no label file are backgrounds: 1, such as" in result.err
    assert "Repeated boxes count once: 1 are left out, as in 0.png" in result.err
    assert json.loads(result.out)[0]["ap_images"] == 3


def test_calibration_prints_what_it_read(run, small, tmp_path):
    data = write_cells(tmp_path, [[0, 0]] * 7 + [[]], ["cell"])["yaml"]
    options = ("--int8", "--calib", data, "--max-ap-drop", 100)
    counts = f"8 images, 14 boxes and 1 background in {tmp_path.resolve() / 'images'}"
    assert f"Calibration data: {counts}" in run("export", small().with_suffix(".cfg"), *options).err
