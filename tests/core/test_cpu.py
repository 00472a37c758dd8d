"""A container's CPU quota limits the threads, in Python and in C++."""

import subprocess

import pytest

import yolo_deploy as yd
from tests.support.simulation import compile_cpp
from yolo_deploy.core import cpu as cores
from yolo_deploy.graph import sessions

V1 = "5:memory:/other\n4:cpu,cpuacct:/docker/1f\n0::/\n"
MACHINES = {
    "a container": ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
    "no quota": ("0::/\n", {"cpu.max": "max 100000\n"}, None),
    "less than a core": ("0::/\n", {"cpu.max": "5000 100000\n"}, 1),
    "a service in a limited slice": (
        "0::/a.slice/b.service\n",
        {"a.slice/cpu.max": "300000 100000\n", "a.slice/b.service/cpu.max": "800000 100000\n"},
        3,
    ),
    "version 1": (V1, {"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "50000\n"}, 4),
    "version 1 with none": (
        V1,
        {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"},
        None,
    ),
    "no control groups": (None, {}, None),
}


@pytest.fixture(params=MACHINES)
def machine(request, tmp_path):
    membership, groups, quota = MACHINES[request.param]
    files = {f"sys/fs/cgroup/{name}": text for name, text in groups.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path, quota


@pytest.fixture(scope="module")
def cpp_quota(tmp_path_factory, pytestconfig):
    source = tmp_path_factory.mktemp("quota") / "quota.cpp"
    source.write_text(
        f'#include <cstdio>\n#include "{pytestconfig.rootpath}/cpp/src/cores.h"\n'
        'int main(int, char** words) { printf("%d", yolo_deploy::detail::cpu_quota(words[1])); }'
    )
    compile_cpp(source, "-o", program := source.with_suffix(""))
    return lambda root: int(subprocess.check_output([program, root]))


def test_the_quota_is_read(machine, cpp_quota):
    root, quota = machine
    assert min(cores.cpu_quotas(root), default=None) == quota
    assert cpp_quota(root) == (quota or 2**31 - 1)


@pytest.fixture
def quota_of_three(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setattr(cores, "cpu_quotas", lambda _: [3])


def test_onnx_runtime_takes_as_many_threads_as_the_quota(small, quota_of_three):
    with yd.Detector(small()) as detector:
        session = detector.runner._streams.model
    assert session.get_session_options().intra_op_num_threads == 3


def test_onnx_runtime_is_told_to_send_no_telemetry(monkeypatch):
    """On Windows, it ignores the environment variable."""
    calls = []
    monkeypatch.setattr("onnxruntime.disable_telemetry_events", lambda: calls.append("off"))
    sessions.onnxruntime()
    assert calls == ["off"]
