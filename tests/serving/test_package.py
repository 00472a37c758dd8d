"""What both kinds of package share: the folder, the refusals and the engine's source."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from tests.support.packages import AWKWARD, shapes_of, with_spec
from yolo_deploy.backends.cuda.device import first_device
from yolo_deploy.backends.tensorrt.builder import BuildOptions, compile_network
from yolo_deploy.backends.tensorrt.description import EngineDescription
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.graph.artifact import load_artifact, read_onnx
from yolo_deploy.serving.packager import package

TARGETS = pytest.mark.parametrize("target", ["--triton", "--deepstream"])


@TARGETS
def test_names_and_paths_reach_no_script_or_config(run, small, target):
    artifact = with_spec(small(), f"{AWKWARD}.onnx", name=AWKWARD)
    result = run("package", artifact, target)
    folder = Path(f"{AWKWARD}-{target[2:]}")
    assert (result.status, result.out) == (0, f"{folder}\n")
    assert f"cd {shlex.quote(str(folder.absolute()))}\n" in result.err
    for path in (p for p in folder.rglob("*") if p.suffix in (".sh", ".pbtxt", ".txt", ".cpp")):
        assert not re.search(r"\$\(touch|猫|@[A-Z_]+@", path.read_text()), path
    for script in folder.glob("*.sh"):
        assert f"./{script.name}" in result.err
        subprocess.run(["bash", "-n", script], check=True)
    script = [folder / "serve.sh", "gpu"] if target == "--triton" else [folder / "run.sh", artifact]
    started = subprocess.run(script, capture_output=True, text=True)
    assert started.stderr == "error: there is no engine yet. Run ./build.sh.\n"


@pytest.mark.parametrize(
    "name, served", [("yolov4-tiny", "yolov4-tiny"), ("../my net", "my_net"), ("猫", "detector")]
)
def test_the_served_name(run, small, name, served):
    run("package", with_spec(small(), "m.onnx", name=name), "--triton")
    assert {path.name for path in Path("m-triton/gpu").iterdir()} == {served, f"{served}_engine"}


def test_nothing_is_overwritten(run, small, monkeypatch):
    Path("mine").mkdir()
    Path("mine/labels.txt").write_text("mine")
    Path("link").symlink_to("nowhere")
    for taken in ("mine", "mine/labels.txt", "link"):
        result = run("package", small(), "--deepstream", "-o", taken)
        assert result.status == 1 and "never overwrites" in result.err
    assert [path.read_text() for path in Path("mine").iterdir()] == ["mine"]

    Path("empty").mkdir()
    monkeypatch.chdir("empty")
    assert run("package", small(), "--deepstream", "-o", ".").status == 0
    assert Path("labels.txt").exists() and not list(Path().glob(".*"))


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([], "either --triton or --deepstream"),
        (["--triton", "--deepstream"], "either --triton or --deepstream"),
        (["--triton", "--name", "a/b"], "cannot go in a URL"),
        (["--deepstream", "--name", "a"], "is for --triton"),
        (["--triton", "--batch", "0"], "--batch must be"),
        (["--deepstream", "--conf", "2"], "between 0 and 1"),
    ],
)
def test_bad_options(run, small, arguments, message):
    result = run("package", small(), *arguments, "-o", "out")
    assert result.status == 1 and message in result.err and not Path("out").exists()


def test_the_function_takes_strings_and_returns_what_to_do_next(small, tmp_path, capsys):
    written = package(str(small()), "deepstream", output=str(tmp_path / "out"))
    assert (Path(written), written.target) == (tmp_path / "out", "deepstream")
    assert written.next_steps[1:] == ("./build.sh", "./run.sh video.mp4")
    assert written.warnings[0].startswith("DeepStream resizes")
    assert repr(written) == f"<Package: {written.folder}, for deepstream, 1 warning>"
    assert capsys.readouterr() == ("", "")
    with pytest.raises(YoloDeployError, match="`target=` must be 'triton' or 'deepstream'"):
        package(small(), "tensorrt")
    with pytest.raises(YoloDeployError, match="folder with `output=`"):
        package(small(), "triton", output=written.folder)


@TARGETS
def test_a_model_without_nms_refuses_its_thresholds(run, small, target):
    result = run("package", with_spec(small(), "m.onnx", nms=False), target, "--iou", 0.5)
    assert result.status == 1 and "has no NMS, so --iou does not apply" in result.err


def test_a_classifier_takes_no_thresholds_and_needs_no_plugins(run, small):
    assert run("package", small("classifier"), "--triton", "--conf", 0.5).status == 1
    assert run("package", small("classifier"), "--triton", "-o", "out").status == 0
    assert not Path("out/plugins").exists()


def test_only_an_exported_onnx_file_is_packaged(run, small):
    assert "Give the .onnx file" in run("package", "model.engine", "--triton").err
    onnx.save(onnx.load(small()), "m.onnx", save_as_external_data=True, size_threshold=256)
    assert "weights in another file" in run("package", "m.onnx", "--triton").err


def test_packaging_imports_no_torch_or_tensorrt(small, tmp_path):
    code = (
        "import sys; sys.modules.update(torch=None, tensorrt=None, tensorrt_rtx=None, cuda=None)\n"
        "from yolo_deploy.cli import main; main()"
    )
    command = [sys.executable, "-c", code, "package", small(), "--triton", "-o", tmp_path / "out"]
    subprocess.run(command, check=True)
    assert (tmp_path / "out" / "plugins" / "CMakeLists.txt").exists()


@TARGETS
@pytest.mark.parametrize("plugins", [True, False])
@pytest.mark.parametrize("nms", [True, False])
def test_tensorrt_builds_the_packaged_network(run, small, tensorrt, target, plugins, nms):
    artifact = with_spec(small(), "m.onnx", nms=nms)
    run(
        "package",
        artifact,
        target,
        "--batch",
        3,
        "-o",
        "out",
        *(() if plugins else ["--no-plugins"]),
    )
    network = Path("out/tensorrt.onnx")
    inputs = shapes_of(onnx.load(network).graph.input)
    thresholds = ["confidence", "iou", "agnostic"] if nms else ["confidence"]
    assert [*inputs] == ["images", *(thresholds if target == "--triton" else ())]
    assert Path("out/plugins").exists() == plugins
    for flag, batch in (("min", 1), ("max", 3)):
        (given,) = re.findall(rf"--{flag}Shapes=(\S+)", Path("out/build.sh").read_text())
        shapes = dict(part.split(":") for part in given.split(","))
        assert shapes == {name: "x".join(map(str, [batch, *s])) for name, s in inputs.items()}
    description = EngineDescription(load_artifact(artifact)[1], plugins)
    options = BuildOptions(3, trt="rtx" if tensorrt.is_rtx else "classic")
    plan, _ = compile_network(read_onnx(network), description, options, first_device(), network)
    assert (b"YoloNms" in bytes(plan)) == plugins
