import os
import re
import sys
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import yolo_deploy as yd
from benchmarks.gpu_kit import KIT
from tests.support import simulation
from tests.support.datasets import write_scenes
from tests.support.families import FAMILIES, write_onnx
from tests.support.models import small_cfg, write_model
from yolo_deploy.backends.cuda import device
from yolo_deploy.backends.cuda.device import first_device, open_device
from yolo_deploy.backends.cuda.stream import Stream
from yolo_deploy.backends.tensorrt.library import installed_tensorrts
from yolo_deploy.cli import main
from yolo_deploy.core.errors import UnavailableError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import onnxruntime themselves.

ROOT = Path(__file__).parents[1]


def pytest_runtest_setup(item):
    if item.get_closest_marker("simulated") and not simulation.IS_ACTIVE:
        pytest.skip("needs the simulated GPU: run it with tests/simulated-gpu")
    if item.get_closest_marker("hardware") and simulation.IS_ACTIVE:
        pytest.skip("needs a real GPU")
    if item.get_closest_marker("gpu"):
        try:
            open_device(0)
        except UnavailableError as error:
            pytest.skip(f"needs a GPU, or tests/simulated-gpu: {error}")


def pytest_runtest_makereport(item, call):
    """CI has every package and the data, so there only the GPU may be missing."""
    skipped = call.excinfo and call.excinfo.errisinstance(pytest.skip.Exception)
    may_skip = item.get_closest_marker("hardware" if simulation.IS_ACTIVE else "gpu")
    if skipped and os.environ.get("YOLO_DEPLOY_NO_SKIPS") and not may_skip:
        report = pytest.TestReport.from_item_and_call(item, call)
        report.outcome, report.longrepr = "failed", f"must not skip: {call.excinfo.value}"
        return report
    return None


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    # No test may reach the makers' servers. requests refuses this address before it connects.
    monkeypatch.setenv("YOLO_DEPLOY_MIRROR", "nowhere://mirror")


@pytest.fixture(scope="session")
def data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the test data in ../shared")
    return folder


@pytest.fixture(scope="session")
def data_subset(request):
    """The part of the data that `make gpu-kit` copies, or else all of it."""
    return KIT / "data" if KIT.is_dir() else request.getfixturevalue("data")


@pytest.fixture(scope="session")
def tensorrt():
    try:
        libraries = installed_tensorrts()
    except UnavailableError as error:
        pytest.skip(str(error))
    if not (first_device() or libraries[-1].is_rtx):
        pytest.skip("classic TensorRT builds only on a GPU")
    return libraries[0] if first_device() else libraries[-1]


@pytest.fixture(scope="session")
def without_gpu():
    if first_device():
        pytest.skip("tests the messages of a machine with no GPU")


@pytest.fixture(scope="session")
def fp16_rounding():
    import onnxruntime

    if onnxruntime.__version__.split(".")[:2] < ["1", "32"]:
        pytest.skip("an older ONNX Runtime's CPU kernel truncates FP16 where it should round")


@pytest.fixture
def stream():
    stream = Stream(open_device(0))
    yield stream
    stream.close()


@pytest.fixture
def driver_calls(monkeypatch):
    """The names of the CUDA driver's functions, in the order in which they are called."""
    names, driver = [], device.driver()

    def note(name, function, *arguments):
        names.append(name)
        return function(*arguments)

    for name, function in [*vars(driver).items()]:
        if re.match("cu[A-Z]", name):
            monkeypatch.setattr(driver, name, partial(note, name, function))
    return names


@pytest.fixture(scope="session")
def small(tmp_path_factory, scenes):
    """small(kind, precision, ...) gives an exported artifact, with small.cfg beside it."""

    @cache
    def export(kind, precision, options):
        folder = tmp_path_factory.mktemp(kind)
        cfg = write_model(folder, small_cfg(kind, **dict(options)))
        int8 = {"calib": scenes, "max_ap_drop": 100} if precision == "int8" else {}
        return yd.export(cfg, precision=precision, output=folder / "small.onnx", **int8)

    return lambda kind="yolo", precision="fp32", **options: export(
        kind, precision, tuple(options.items())
    )


@pytest.fixture(scope="session")
def third_party(tmp_path_factory, scenes):
    """third_party(family, precision) gives the artifact of a small model of that family."""

    @cache
    def export(name, precision):
        folder, (options, family) = tmp_path_factory.mktemp(name), FAMILIES[name]
        write_onnx(source := folder / "theirs.onnx", **options)
        int8 = {"calib": scenes, "max_ap_drop": 100} if precision == "int8" else {}
        return yd.export(
            source, family=family, precision=precision, output=folder / "m.onnx", **int8
        )

    return export


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["yolo-deploy", *map(str, arguments)])
        with pytest.raises(SystemExit) as exited:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exited.value.code, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A folder to calibrate on."""
    return write_scenes(tmp_path_factory.mktemp("scenes"), 12)[0].parent
