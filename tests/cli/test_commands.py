import json
import shutil
import subprocess
import sys

import cv2
import pytest
from PIL import Image

import yolo_deploy as yd
from tests.support.datasets import write_scenes
from yolo_deploy.cli import output
from yolo_deploy.io.finding import WRITABLE_IMAGE_SUFFIXES
from yolo_deploy.io.images.synthetic import generated_scene


@pytest.fixture
def photos(tmp_path):
    names = ["a/1.jpg", "a/2 [b].PNG", "b/1.jpg", "b/deep/3.png"]
    for seed, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        cv2.imwrite(str(tmp_path / name), generated_scene(120, 80, seed))
    for clutter in ("a/notes.txt", "a/._1.jpg"):
        (tmp_path / clutter).write_text("not an image")
    return names


def test_detect_takes_folders_globs_and_files_in_order(run, small, photos, tmp_path):
    result = run(
        "detect", small(), "b/**", "a", photos[1], "--json", "--conf", 0.08, "--save", "out"
    )
    lines = [json.loads(line) for line in result.out.splitlines()]
    assert [line["source"] for line in lines] == [photos[i] for i in (2, 3, 0, 1, 1)]
    expected = yd.Detector(small(), confidence=0.08)(photos[2])
    assert lines[0] | {"detections": lines[0]["detections"][:1]} == {
        "source": "b/1.jpg",
        "frame": 0,
        "width": 120,
        "height": 80,
        "detections": [
            {
                "xyxy": pytest.approx(expected.xyxy[0].tolist(), abs=0.01),
                "confidence": pytest.approx(expected.confidence[0], abs=1e-5),
                "class_id": expected.class_id[0],
                "label": str(expected.class_id[0]),
            }
        ],
    }
    assert sorted(tmp_path.glob("out/**/*.*")) == [tmp_path / "out" / name for name in photos]
    assert (cv2.imread(f"out/{photos[3]}") != cv2.imread(photos[3])).any()


def test_the_torch_backend_prints_the_same_table(run, small, photos):
    options = (photos[0], "--conf", 0.1, "--iou", 0.3, "--agnostic")
    table = run("detect", small(), *options).out
    assert "label  confidence  left  top  right  bottom" in table
    assert run("detect", small().with_suffix(".cfg"), *options, "--backend", "torch").out == table


def test_a_broken_image_is_reported_and_the_rest_are_done(run, small, photos, tmp_path):
    (tmp_path / "a/1\x1b[31m.jpg").write_text("broken")
    result = run("detect", small(), "a", "--json")
    assert (result.status, len(result.out.splitlines())) == (1, 2)
    assert r"a/1\x1b[31m.jpg is damaged" in result.err


@pytest.mark.parametrize("suffix", WRITABLE_IMAGE_SUFFIXES)
def test_a_saved_image_opens_in_every_format(run, small, suffix):
    cv2.imwrite(f"photo{suffix}", generated_scene(120, 80))
    run("detect", small(), f"photo{suffix}", "--save", "out")
    assert cv2.imread(f"out/photo{suffix}").shape == (80, 120, 3)


def test_export_then_build_print_their_files(run, small, tensorrt, tmp_path):
    shutil.copytree(small().parent, tmp_path / "my models")
    exported = run("export", "my models/small.cfg", "--fp16", "--size", 64)
    assert exported.out == "small-64-fp16.onnx\n"
    built = run("build", exported.out.strip(), "--batch", 2)
    assert built.out == "small-64-fp16.engine\n"
    assert f"It loads in {tensorrt.name} on " in built.err


@pytest.mark.parametrize(
    "command, message",
    [
        ("export nothing.cfg", "does not exist"),
        ("export CFG -o model.engine", "must end in .onnx"),
        ("export CFG -o a/1.jpg/model.onnx", "a/1.jpg"),
        ("build ONNX -o my.weights", "must end in .engine"),
        ("detect ONNX a --names my.names", "for a back end that runs the source"),
        ("build CFG", "not an ONNX file"),
        ("detect ONNX nothing/*.jpg", "matches no image"),
        ("detect ONNX a --conf 25", "between 0 and 1"),
        ("detect ONNX a --device tpu", "cpu, cuda or cuda:N"),
        ("detect ONNX a --backend torch", "Name its source model"),
        ("detect ONNX a --backend tensorrt --device cpu", "tensorrt runs on a GPU"),
        ("detect ONNX a --save a/1.jpg", "Give --save a folder"),
        ("detect ONNX a --overwrite", "Add --save"),
        ("bench ONNX --fp16", "is finished"),
        ("bench CFG --backend coreml", "not a back end"),
        ("bench CFG --batch 0", "between 1 and"),
        ("bench CFG --data a", "is not a dataset"),
        ("bench CFG --min-fps 30", "need --data"),
        ("bench CFG --report speed.pdf", "must end in .html"),
        ("bench CFG --int8", "needs --calib"),
        ("export CFG --calib a", "Add --int8"),
        ("export CFG --int8 --fp16", "choose --fp16 or --int8"),
        ("export CFG --int8 --calib a --max-ap-drop 0", "above 0"),
    ],
)
def test_a_mistake_gives_a_message_and_no_traceback(run, small, photos, command, message):
    files = {"ONNX": small(), "CFG": small().with_suffix(".cfg")}
    result = run(*(files.get(word, word) for word in command.split()))
    assert (result.status, result.out) == (1, "")
    assert message in result.err.partition("error: ")[2]


def test_what_a_folder_holds_is_run_or_counted(run, small, photos, tmp_path):
    shutil.copy("a/1.jpg", "b/2.jpe")
    Image.open("a/1.jpg").save("b/3.gif")
    for command, model in (("detect", small()), ("classify", small("classifier"))):
        result = run(command, model, "a", "b", "--json")
        sources = [json.loads(line)["source"] for line in result.out.splitlines()]
        assert (result.status, sources[2:]) == (0, ["b/1.jpg", "b/2.jpe", "b/3.gif"])
        assert "a: Passed over 2 files" in result.err and "notes.txt" in result.err
        assert "b: Passed over 1 subfolder: deep. To search subfolders, give 'b/**'." in result.err
    assert "Passed over" not in run("detect", small(), "b/**").err


def test_a_suggested_command_has_the_platforms_quotes(monkeypatch, capsys):
    words = (r"C:\m\a.onnx", r"C:\my models\it's.onnx", "a&b", "my folder\\")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        output.suggest(*words)
    output.suggest("my model.onnx")
    assert capsys.readouterr().err.splitlines() == [
        r"""  yolo-deploy C:\m\a.onnx "C:\my models\it's.onnx" "a&b" "my folder\\" """.rstrip(),
        "  yolo-deploy 'my model.onnx'",
    ]


def test_a_file_address_names_a_path(run, small, photos, tmp_path):
    assert (
        "error: C:/my clips/a.mp4 does" in run("detect", small(), "file:///C:/my%20clips/a.mp4").err
    )
    result = run("detect", small(), f"file://localhost{tmp_path}/a/2%20[b].PNG", "--json")
    assert json.loads(result.out)["source"] == str(tmp_path / photos[1])


def test_help_imports_nothing_heavy():
    script = "import sys, yolo_deploy.cli; print({'msgspec', 'numpy', 'torch'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_verify_and_classify_report_a_damaged_image_and_do_the_rest(run, small):
    write_scenes("photos", 3)[1].write_bytes(b"\x89PNG")
    cfg = small().with_suffix(".cfg")
    verified = run("verify", cfg, small(), "photos", "--conf", 0.08, "--json")
    classified = run("classify", small("classifier"), "photos", "--json")
    assert (json.loads(verified.out)["images"], json.loads(verified.out)["agree"]) == (2, True)
    assert len(classified.out.splitlines()) == 2
    for result in (verified, classified):
        assert result.status == 1
        assert "scene 1.png is damaged" in result.err
