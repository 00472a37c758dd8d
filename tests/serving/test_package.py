"""What both kinds of package share: the folder, the refusals and the engine's source."""

import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import onnx
import pytest

from tests.support.disk import room_for
from yolo_deploy.backends.cuda.device import first_device
from yolo_deploy.backends.tensorrt.builder import BuildOptions, compile_network
from yolo_deploy.backends.tensorrt.description import EngineDescription
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.graph.artifact import load_artifact, read_onnx, serialize, stamp
from yolo_deploy.serving import contents

HOSTS = pytest.mark.parametrize("host", ["--triton", "--deepstream"])
AWKWARD = " -a \"b\" 'c';\n$(touch x) `touch y` #\\n 猫 @ENGINE@ "


def with_spec(artifact, path, **changes):
    model, spec = load_artifact(artifact)
    stamp(model, replace(spec, **changes))
    Path(path).write_bytes(serialize(model))
    return Path(path)


def shapes_of(values):
    dims = {value.name: value.type.tensor_type.shape.dim for value in values}
    return {name: [dim.dim_value for dim in shape[1:]] for name, shape in dims.items()}


@HOSTS
def test_names_and_paths_reach_no_script_or_config(run, small, host):
    artifact = with_spec(small(), f"{AWKWARD}.onnx", name=AWKWARD)
    result = run("package", artifact, host)
    folder = Path(f"{AWKWARD}-{host[2:]}")
    assert (result.status, result.out) == (0, f"{folder}\n")
    assert f"cd {shlex.quote(str(folder.absolute()))}\n" in result.err
    for path in (p for p in folder.rglob("*") if p.suffix in (".sh", ".pbtxt", ".txt", ".cpp")):
        assert not re.search(r"\$\(touch|猫|@[A-Z_]+@", path.read_text()), path
    for script in folder.glob("*.sh"):
        assert f"./{script.name}" in result.err
        subprocess.run(["bash", "-n", script], check=True)
    script = [folder / "serve.sh", "gpu"] if host == "--triton" else [folder / "run.sh", artifact]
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


@pytest.mark.parametrize("exists", [False, True])
def test_a_full_disk_leaves_nothing(tmp_path, exists):
    folder = tmp_path / "parent" / "package"
    (folder if exists else folder.parent).mkdir(parents=True)
    message = r"^cannot write .*: File too large\..*$"
    with pytest.raises(YoloDeployError, match=message), room_for(100):
        contents.write_folder(folder, {"first": "fits", "second": bytes(101)})
    assert list(folder.parent.rglob("*")) == ([folder] if exists else [])


@pytest.mark.parametrize("exists", [False, True])
def test_a_kill_leaves_no_package_and_no_obstacle(tmp_path, exists):
    folder = tmp_path if exists else tmp_path / "package"
    code = (
        "import os, pathlib, sys\n"
        "from yolo_deploy.serving.contents import write_folder\n"
        "sys.addaudithook(lambda event, _: event == 'os.rename' and os.kill(os.getpid(), 9))\n"
        "write_folder(pathlib.Path(sys.argv[1]), {'old': ''})"
    )
    assert subprocess.run([sys.executable, "-c", code, folder]).returncode == -9
    assert [path.suffix for path in tmp_path.iterdir()] == [".partial"]
    contents.write_folder(folder, {"new": ""})
    assert list(folder.iterdir()) == [folder / "new"]


def test_an_empty_folder_gets_its_scripts_last_and_ctrl_c_empties_it(tmp_path, monkeypatch):
    rename, seen = Path.rename, []

    def interrupted(path, target):
        if target == tmp_path / "build.sh":
            seen.extend(sorted(path.name for path in tmp_path.glob("[!.]*")))
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        contents.write_folder(tmp_path, {"a": "", "build.sh": "", "c/d": ""})
    assert seen == ["a", "c"] and not any(tmp_path.iterdir())


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    (tmp_path / "labels.txt").write_text("mine")
    with pytest.raises(YoloDeployError, match="never overwrites"):
        contents.write_folder(tmp_path, {"labels.txt": "ours"})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([], "either --triton or --deepstream"),
        (["--triton", "--deepstream"], "either --triton or --deepstream"),
        (["--triton", "--name", "a/b"], "cannot go in a URL"),
        (["--deepstream", "--name", "a"], "is for --triton"),
        (["--triton", "--batch", "0"], "batch must be"),
        (["--deepstream", "--conf", "2"], "between 0 and 1"),
    ],
)
def test_bad_options(run, small, arguments, message):
    result = run("package", small(), *arguments, "-o", "out")
    assert result.status == 1 and message in result.err and not Path("out").exists()


def test_only_a_detectors_onnx_file_is_packaged(run, small):
    assert "yd.Classifier" in run("package", small("classifier"), "--triton").err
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


@HOSTS
@pytest.mark.parametrize("plugins", [True, False])
def test_tensorrt_builds_the_packaged_network(run, small, tensorrt, host, plugins):
    run("package", small(), host, "--batch", 3, "-o", "out", *(() if plugins else ["--no-plugins"]))
    network = Path("out/tensorrt.onnx")
    inputs = shapes_of(onnx.load(network).graph.input)
    assert len(inputs) == (4 if host == "--triton" else 1)
    assert Path("out/plugins").exists() == plugins
    for flag, batch in (("min", 1), ("max", 3)):
        (given,) = re.findall(rf"--{flag}Shapes=(\S+)", Path("out/build.sh").read_text())
        shapes = dict(part.split(":") for part in given.split(","))
        assert shapes == {name: "x".join(map(str, [batch, *s])) for name, s in inputs.items()}
    description = EngineDescription(load_artifact(small())[1], plugins)
    options = BuildOptions(3, trt="rtx" if tensorrt.is_rtx else "classic")
    plan, _ = compile_network(read_onnx(network), description, options, first_device(), network)
    assert (b"YoloNms" in bytes(plan)) == plugins
