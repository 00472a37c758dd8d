"""The copy of yolo-deploy that a Triton package carries."""

import io
import zipfile
from pathlib import Path

import pytest

from yolo_deploy.serving.wheel import build_wheel

ROOT = Path(__file__).parents[2]


def test_it_has_the_files_and_the_dependencies_of_a_release(tmp_path, monkeypatch):
    hatchling = pytest.importorskip("hatchling.build")
    monkeypatch.chdir(ROOT)
    released_name = hatchling.build_wheel(str(tmp_path))
    with zipfile.ZipFile(tmp_path / released_name) as released:
        names = released.namelist()
        released.extractall(tmp_path / "site", [name for name in names if ".dist-info/" in name])
    monkeypatch.syspath_prepend(tmp_path / "site")  # This is what pip records for that release.

    wheel_name, content = build_wheel()
    with zipfile.ZipFile(io.BytesIO(content)) as bundled:
        assert (wheel_name, {*bundled.namelist()}) == (released_name, {*names})
        (metadata,) = (name for name in names if name.endswith("/METADATA"))
        assert b"Requires-Dist: msgspec" in bundled.read(metadata)
    assert "yolo_deploy/serving/triton_model.py" in names
