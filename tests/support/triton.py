"""A real Triton server on the loopback address, and a bare HTTP client for it.

NVIDIA's PyTriton wheel has the server and its Python back end. It needs NumPy 1, so it lives in an
environment of its own, which `make triton` creates.
"""

import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest

import yolo_deploy as yd

ENVIRONMENT = Path(__file__).parents[2] / "build" / "triton"
PYTHON = ENVIRONMENT / "bin" / "python"

needs_server = pytest.mark.skipif(
    not (ENVIRONMENT / ".ready").exists(), reason="needs a Triton server: run `make triton`"
)

_PARSE_CONFIGS = """
import json, sys
from google.protobuf import json_format, text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig
configs = [text_format.Parse(open(path).read(), ModelConfig()) for path in sys.argv[1:]]
print(json.dumps([json_format.MessageToDict(config) for config in configs]))
"""


def parse_configs(paths):
    """Parse config.pbtxt files with Triton's schema, which refuses an unknown field or value."""
    return json.loads(subprocess.check_output([PYTHON, "-c", _PARSE_CONFIGS, *paths]))


def add_gpu_models(repository, artifact, name, **options):
    """Add a package's gpu/ models to a repository, with ONNX Runtime in the engine's place."""
    folder = repository.with_name(name)
    yd.package(artifact, "triton", name=name, plugins=False, output=folder, **options)
    engine = folder / f"gpu/{name}_engine/1"
    shutil.copy(Path(__file__).with_name("triton_engine.py"), engine / "model.py")
    shutil.copy(folder / "tensorrt.onnx", engine)
    for config in folder.glob("gpu/*/config.pbtxt"):
        text = config.read_text().replace('"tensorrt"', '"python"').replace("KIND_GPU", "KIND_CPU")
        config.write_text(text.replace("count: 4", "count: 1"))
    shutil.copytree(folder / "gpu", repository, dirs_exist_ok=True)


@contextmanager
def serving(package, scratch, *options):
    """Run the package's serve.sh on its cpu repository and its own wheel, and yield the port."""
    (installed,) = ENVIRONMENT.glob("lib/python*/site-packages")
    server = installed / "pytriton" / "tritonserver"
    version = installed.parent.name.removeprefix("python")
    (backend := scratch / "backends" / "python").mkdir(parents=True)
    for part in (
        *server.glob("backends/python/*.*"),
        server / "python_backend_stubs" / version / "triton_python_backend_stub",
    ):
        (backend / part.name).symlink_to(part)
    (wheel,) = package.glob("*.whl")
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-compile"]
    # Its Python can ignore PYTHONPATH, but always looks in the current folder first.
    subprocess.run([*pip, "--target", ".", wheel.name], cwd=package, check=True)

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {
        "PATH": f"{server / 'bin'}:{PYTHON.parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(installed),
        "LD_LIBRARY_PATH": str(PYTHON.resolve().parents[1] / "lib"),  # It holds libpython.
    }
    command = [
        *(package / "serve.sh", "cpu", f"--backend-directory={backend.parent}"),
        *("--http-address=127.0.0.1", f"--http-port={port}"),
        *("--allow-grpc=false", "--allow-metrics=false", "--exit-timeout-secs=5"),
        *options,
    ]
    with (log := scratch / "server.log").open("w") as file:
        process = subprocess.Popen(
            command, env=environment, stdout=file, stderr=file, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 300
        while not _is_ready(port):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-4000:]
            time.sleep(0.1)
        yield port
    finally:
        process.terminate()  # A kill would leave its shared memory behind.
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _is_ready(port):
    with suppress(OSError):
        return call(port, "GET", "/v2/health/ready")[0] == 200
    return False


def call(port, method, path, body=None, headers=None):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "null")
    finally:
        connection.close()


def infer(port, model, images, **thresholds):
    """Return the status, and the outputs by name or the error. Each threshold is a list."""
    shape = [len(images), 1]
    content = b"".join(struct.pack("<I", len(image)) + image for image in images)
    size = {"binary_data_size": len(content)}
    inputs = [{"name": "image", "datatype": "BYTES", "shape": shape, "parameters": size}]
    for name, values in thresholds.items():
        inputs.append({"name": name, "datatype": "FP32", "shape": shape, "data": values})
    header = json.dumps({"inputs": inputs}).encode()
    headers = {"Inference-Header-Content-Length": str(len(header))}
    status, answer = call(port, "POST", f"/v2/models/{model}/infer", header + content, headers)
    if status != 200:
        return status, answer["error"]
    return status, {out["name"]: np.reshape(out["data"], out["shape"]) for out in answer["outputs"]}
