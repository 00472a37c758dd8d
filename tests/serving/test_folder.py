"""A package's folder is written whole or not at all."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.disk import room_for
from yolo_deploy.core.errors import YoloDeployError
from yolo_deploy.serving.folder import write_folder


@pytest.mark.parametrize("exists", [False, True])
def test_a_full_disk_leaves_nothing(tmp_path, exists):
    folder = tmp_path / "parent" / "package"
    (folder if exists else folder.parent).mkdir(parents=True)
    message = r"^cannot write .*: File too large\..*$"
    with pytest.raises(YoloDeployError, match=message), room_for(100):
        write_folder(folder, {"first": "fits", "second": bytes(101)})
    assert list(folder.parent.rglob("*")) == ([folder] if exists else [])


@pytest.mark.parametrize("exists", [False, True])
def test_a_kill_leaves_no_package_and_no_obstacle(tmp_path, exists):
    folder = tmp_path if exists else tmp_path / "package"
    code = (
        "import os, pathlib, sys\n"
        "from yolo_deploy.serving.folder import write_folder\n"
        "sys.addaudithook(lambda event, _: event == 'os.rename' and os.kill(os.getpid(), 9))\n"
        "write_folder(pathlib.Path(sys.argv[1]), {'old': ''})"
    )
    assert subprocess.run([sys.executable, "-c", code, folder]).returncode == -9
    assert [path.suffix for path in tmp_path.iterdir()] == [".partial"]
    write_folder(folder, {"new": ""})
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
        write_folder(tmp_path, {"a": "", "build.sh": "", "c/d": ""})
    assert seen == ["a", "c"] and not any(tmp_path.iterdir())


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    (tmp_path / "labels.txt").write_text("mine")
    with pytest.raises(YoloDeployError, match="never overwrites"):
        write_folder(tmp_path, {"labels.txt": "ours"})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
