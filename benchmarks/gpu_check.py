"""Everything that needs a GPU, in under eight minutes. The results go to out/gpu-check.md."""

import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchmarks.data_subset import MODEL, copy_subset
from yolo_deploy.darknet.architectures import BUILT_IN
from yolo_deploy.darknet.weights import write_weights
from yolo_deploy.errors import UnavailableError
from yolo_deploy.gpu.device import open_device
from yolo_deploy.runtime.opening import require_device

ROOT = Path(__file__).parents[1]
REPORT = ROOT / "out/gpu-check.md"
# The tests run side by side, and the benchmarks one by one: 720 s at most, and then the peers.
TEST_SECONDS, MEMORY_SECONDS, KERNEL_SECONDS, BENCH_SECONDS = 180, 300, 15, 75
PEER_SECONDS = 240  # Each exports a model, and builds two or three engines.
COMMAND = (sys.executable, "-m", "yolo_deploy")
PYTEST = (sys.executable, "-m", "pytest", "-q", "--tb=short", "--show-capture=no")
KERNEL_TESTS = ("tests/test_kernels.py", "tests/test_decode_and_nms.py")
BACKEND_TESTS = "tests/test_gpu_backends.py"
# A sanitizer is slow, so it gets one case of each path through the kernels.
SANITIZED = "(selects and some and (4097 or 65537)) or (every_kind and float16) or resize or limit"


@dataclass(frozen=True)
class Step:
    title: str
    command: Sequence[object]
    seconds: int
    lacking: str | None = None
    """Why this machine cannot run it."""


@dataclass(frozen=True)
class Result:
    title: str
    outcome: str
    output: str = ""


def run(step: Step) -> Result:
    """Each step has its own processes, so that a crash or a hang costs that step alone."""
    if step.lacking:
        return Result(step.title, f"skipped: {step.lacking}")
    start = time.monotonic()
    with subprocess.Popen(
        [*map(str, step.command)],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=step.seconds)
            outcome = f"FAILED with status {process.returncode}" if process.returncode else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            output, outcome = process.communicate()[0], "FAILED: out of time"
    # pytest also exits with 0 when every test skipped.
    if counts := re.findall(r"^(\d+ \w+(?:, \d+ \w+)*) in [\d.]+s", output, re.MULTILINE):
        nothing_ran = outcome == "passed" and "passed" not in counts[-1]
        outcome = f"{'skipped' if nothing_ran else outcome}: {counts[-1]}"
    return Result(step.title, f"{outcome} ({time.monotonic() - start:.0f} s)", output)


def lacks(backend: str) -> str | None:
    try:
        require_device(backend, "cuda")
    except UnavailableError as error:
        return " ".join(str(error).split())
    return None


def test_steps(no_gpu: str | None) -> list[Step]:
    kernel_tests = (*PYTEST, *KERNEL_TESTS, "-m", "kernel")
    steps = [Step("Kernels against the reference", kernel_tests, TEST_SECONDS, no_gpu)]
    for title, marks, words, lacking in (
        ("The pipeline around PyTorch", "gpu", "torch and not memory", no_gpu),
        (
            "The pipeline around ONNX Runtime",
            "gpu",
            "onnxruntime and not memory",
            lacks("onnxruntime"),
        ),
        ("TensorRT engines", "tensorrt", "not memory", lacks("tensorrt")),
    ):
        command = (*PYTEST, BACKEND_TESTS, "-m", marks, "-k", words)
        steps.append(Step(title, command, TEST_SECONDS, lacking))
    files = (f"tests/test_{name}.py" for name in ("verify", "inspect_and_doctor", "pitfalls"))
    tools = (*PYTEST, *files, "-m", "tensorrt")
    steps.append(
        Step("Loading, verifying and inspecting engines", tools, TEST_SECONDS, lacks("tensorrt"))
    )
    training = (*PYTEST, "tests/test_train.py", "tests/test_qat.py", "-m", "gpu")
    missing = [name for name in ("hotcoco", "matplotlib") if not importlib.util.find_spec(name)]
    no_training = no_gpu or (f"{missing[0]} is not installed" if missing else None)
    steps.append(Step("Training", training, TEST_SECONDS, no_training))
    no_sdk = None if os.environ.get("TENSORRT_ROOT") else "TENSORRT_ROOT does not name the C++ SDK"
    cpp = (*PYTEST, "tests/test_cpp_gpu.py")
    steps.append(Step("Engines from C++", cpp, TEST_SECONDS, lacks("tensorrt") or no_sdk))
    steps.append(Step("doctor", (*COMMAND, "doctor"), TEST_SECONDS))
    search_path = os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"])
    sanitizer = shutil.which("compute-sanitizer", path=search_path)
    lacking = no_gpu or (None if sanitizer else "compute-sanitizer is not installed")
    for tool in ("memcheck", "racecheck", "synccheck"):
        options = ["--tool", tool, "--error-exitcode", 1, "--launch-timeout", 0]
        # cuda-bindings probes for functions that an older driver lacks. We check our own calls.
        options += ["--report-api-errors", "no"]
        sanitized = [sanitizer, *options, *kernel_tests, "-k", SANITIZED]
        steps.append(Step(f"compute-sanitizer {tool}", sanitized, TEST_SECONDS, lacking))
    return steps


def model_steps(no_gpu: str | None, folder: Path) -> tuple[list[Step], list[Step]]:
    """Those that prepare files beside the tests, and those that then need the GPU to themselves."""
    from yolo_deploy.models.untrained import random_weights

    data, shared = ROOT / "gpu-data", ROOT.parent / "shared/data"
    if not data.is_dir() and shared.is_dir():
        copy_subset(shared, data := folder / "data")

    @cache
    def named(model: str) -> list[object]:
        weights = data / f"models/{model}.weights"
        if not (no_gpu or weights.exists()):
            write_weights(weights := folder / f"{model}.weights", random_weights(BUILT_IN[model]()))
        return [model, "--weights", weights]

    def bench(model: str, *options: object) -> list[object]:
        command = [*COMMAND, "bench", *named(model)]
        return [*command, "--fp16", "--device", "cuda", "--seconds", 1, *options]

    def beside_peers(model: str) -> Step:
        command = [sys.executable, "-u", "-m", "benchmarks.gpu_peers", *named(model)]
        command += ["--backend", "torch" if lacks("tensorrt") else "tensorrt"]
        command += ["--images", data / "coco-val/images"] if data.is_dir() else []
        command += [] if (data / f"models/{model}.weights").exists() else ["--seeded"]
        no_peer = None if importlib.util.find_spec("torchvision") else "needs torchvision"
        return Step(f"{model} beside the peers", command, PEER_SECONDS, no_gpu or no_peer)

    title, scoring = f"Speed and AP of {MODEL}", ["--data", data / "coco-val/annotations.json"]
    if not data.is_dir():
        title, scoring = f"Speed of {MODEL} (no AP without `make gpu-data`)", []
    elif not importlib.util.find_spec("hotcoco"):
        title, scoring = f"Speed of {MODEL} (no AP without hotcoco)", []
    if not (no_int8 := no_gpu or lacks("tensorrt")) and not data.is_dir():
        no_int8 = "needs `make gpu-data`"
    engines = [folder / f"{precision}.onnx" for precision in ("fp16", "int8")]
    export = [*COMMAND, "export", data / f"models/{MODEL}.cfg"]
    precisions = (["--fp16"], ["--int8", "--calib", str(data / "coco-train")])
    exports = [
        Step(f"Export {file.stem}", [*export, *options, "-o", file], TEST_SECONDS, no_int8)
        for file, options in zip(engines, precisions, strict=True)
    ]
    side_by_side = [*COMMAND, "bench", *engines, "--backend", "tensorrt", "--seconds", 1, *scoring]
    kernels = (sys.executable, "-m", "benchmarks.gpu_kernels")
    memory = (*PYTEST, BACKEND_TESTS, "-m", "gpu", "-k", "memory")
    return exports, [
        Step("GPU memory stays flat", memory, MEMORY_SECONDS, no_gpu),
        Step("Speed of decode and NMS", kernels, KERNEL_SECONDS, no_gpu),
        Step(title, bench(MODEL, "--batch", 1, 8, 32, *scoring), BENCH_SECONDS, no_gpu),
        Step("Speed of yolov4, with random weights", bench("yolov4"), BENCH_SECONDS, no_gpu),
        Step(f"{title}, INT8 engine beside FP16", side_by_side, BENCH_SECONDS, no_int8),
        beside_peers(MODEL),
        beside_peers("yolov4"),
    ]


def write_report(machine: str, results: list[Result]) -> None:
    lines = ["# GPU check", "", machine, "", "| Step | Outcome |", "|---|---|"]
    lines += [f"| {result.title} | {result.outcome} |" for result in results]
    for result in results:
        if result.output:
            lines += ["", f"## {result.title}", "", "```", result.output.strip(), "```"]
    REPORT.parent.mkdir(exist_ok=True)
    REPORT.write_text("\n".join(lines) + "\n")


def main() -> int:
    try:
        gpu = open_device(0)
        no_gpu, machine = None, f"{gpu.name}, SM {gpu.architecture}"
    except UnavailableError as error:
        no_gpu, machine = str(error), "No GPU."
    results: list[Result] = []

    def record(result: Result) -> None:
        results.append(result)
        write_report(machine, results)
        print(f"{result.title}: {result.outcome}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        exports, solo = model_steps(no_gpu, Path(folder))
        together = [*test_steps(no_gpu), *exports]
        with ThreadPoolExecutor(len(together)) as pool:
            for result in pool.map(run, together):
                record(result)
        for step in solo:
            record(run(step))
    print(f"The results are in {REPORT.relative_to(ROOT)}.")
    return any(result.outcome.startswith("FAILED") for result in results)


if __name__ == "__main__":
    sys.exit(main())
